"""Checks `tflrun quantize` against the TFLite runtimes and against ai-edge-quantizer, the baseline.

Run as `python -m oracle.quantizer_check TFLRUN MODEL...`. MODEL is a .tflite file, a case, or a directory of either.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from oracle.builder import Array, get_type_name
from oracle.case import Case, read_arrays
from oracle.known_bugs import find_buggy_engines
from oracle.model_generator import get_type_range
from oracle.quantized import generate_input
from oracle.quantizer_baseline import VARIANTS, read_quantized_weights, try_baseline_quantizer
from oracle.runtimes import Runtimes

_MAX_SQNR_LOSS_DB = 0.5
_MAX_SQNR_DB = 100.0  # above this, the error is float rounding
_MICRO_MODELS = re.compile(r"tiny_\w+_float")  # MLPerf Tiny


@dataclass
class _FloatModel:
    """A float model with the input samples for calibration and evaluation."""

    name: str
    path: Path
    inputs: list[Array]


def _parse_main_graph(model_bytes: bytes) -> Any:
    return schema.ModelT.InitFromPackedBuf(model_bytes).subgraphs[0]


def _find_float_models(path: Path, sample_count: int) -> Iterator[_FloatModel]:
    if (path / "model.tflite").exists():
        inputs = read_arrays(path, "input")
        yield _FloatModel(path.name, path / "model.tflite", inputs)
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            yield from _find_float_models(child, sample_count)
    elif path.suffix == ".tflite":
        model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
        tensors = [model.subgraphs[0].tensors[index] for index in model.subgraphs[0].inputs]
        inputs = [
            np.stack(
                [generate_input(model, tensor, 1000 * position + sample_index) for sample_index in range(sample_count)]
            )
            for position, tensor in enumerate(tensors)
        ]
        yield _FloatModel(path.stem, path, inputs)


def _get_quantization_params(tensor: Any) -> tuple[float, int] | None:
    quantization = tensor.quantization
    if (
        quantization is None
        or quantization.scale is None
        or not len(quantization.scale)
        or get_type_name(tensor.type).startswith("float")
    ):
        return None
    return float(quantization.scale[0]), int(quantization.zeroPoint[0])


def _quantize_inputs(model_bytes: bytes, inputs: list[Array]) -> list[Array]:
    graph = _parse_main_graph(model_bytes)
    quantized_inputs = []
    for index, values in zip(graph.inputs, inputs, strict=True):
        tensor_type = get_type_name(graph.tensors[index].type)
        params = _get_quantization_params(graph.tensors[index])
        if params and values.dtype.kind == "f":
            values = np.clip(np.rint(values / params[0]) + params[1], *get_type_range(tensor_type)).astype(tensor_type)
        quantized_inputs.append(values)
    return quantized_inputs


def _dequantize_outputs(model_bytes: bytes, outputs: list[Array]) -> list[Array]:
    graph = _parse_main_graph(model_bytes)
    params = [_get_quantization_params(graph.tensors[index]) or (1.0, 0) for index in graph.outputs]
    return [
        (values.real.astype(np.float64) - zero_point) * scale
        for values, (scale, zero_point) in zip(outputs, params, strict=True)
    ]


def _compute_sqnr(expected: list[Array], actual: list[Array]) -> float:
    if [values.shape for values in expected] != [values.shape for values in actual]:
        return -np.inf
    signal, approximation = (np.concatenate([values.ravel() for values in arrays]) for arrays in (expected, actual))
    finite = np.isfinite(signal)
    noise_power = np.sum((signal[finite] - approximation[finite]) ** 2)
    if noise_power == 0:
        return _MAX_SQNR_DB
    return min(float(10 * np.log10(np.sum(signal[finite] ** 2) / noise_power)), _MAX_SQNR_DB)


class _Checker:
    def __init__(self, runtimes: Runtimes, args: argparse.Namespace, directory: Path) -> None:
        self.runtimes = runtimes
        self.args = args
        self.work_directory = directory
        self.result_count = self.failure_count = 0

    def _run_tflrun(self, *args: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run([self.args.tflrun, *map(str, args)], capture_output=True, text=True, check=False)

    def _run_dequantized(self, model: bytes, inputs: list[Array]) -> list[Array] | str:
        outputs = self.runtimes.run("litert/default", model, _quantize_inputs(model, inputs))
        return outputs if isinstance(outputs, str) else _dequantize_outputs(model, outputs)

    def check_model(self, float_model: _FloatModel) -> None:
        """Prints a line for each variant that applies to a model."""
        expected = self._run_dequantized(float_model.path.read_bytes(), float_model.inputs)
        if isinstance(expected, str) or not float_model.inputs:
            print(f"skip {float_model.name}: LiteRT does not run the float model on these inputs")
            return
        files = [self.work_directory / f"input_{index}.npy" for index in range(len(float_model.inputs))]
        for file, values in zip(files, float_model.inputs, strict=True):
            np.save(file, values)
        for variant, (_, flags) in VARIANTS.items():
            if not re.search(self.args.only, variant):
                continue
            output_path = self.work_directory / "out.tflite"
            calibration_flags = ["--calibrate", *files] if variant.startswith("static") else []
            calibration_flags += ["--ranges", self.args.ranges] if calibration_flags else []
            flags = [*flags, "--algorithm", "minmax", "--no-quality-check"]
            process = self._run_tflrun(
                "quantize", float_model.path, "--json", "-o", output_path, *flags, *calibration_flags
            )
            if "does not divide" in process.stderr:
                continue
            if process.returncode:
                self._report_result(float_model, variant, [process.stderr.strip()], "")
                continue
            summary = json.loads(process.stdout)
            if summary["quantized"] or variant.startswith("static"):
                self._check_result(float_model, variant, output_path.read_bytes(), summary, expected)

    def _check_result(
        self, float_model: _FloatModel, variant: str, candidate: bytes, summary: Any, expected: list[Array]
    ) -> None:
        actual = self._run_dequantized(candidate, float_model.inputs)
        if isinstance(actual, str):
            self._report_result(float_model, variant, [f"LiteRT rejects the quantized model: {actual}"], "")
            return
        errors = self._verify_with_runtimes(float_model, variant, candidate)
        sqnr = _compute_sqnr(expected, actual)
        metrics = f"{summary['quantized']}/{len(summary['layers'])} operators, {sqnr:.2f} dB"
        if self.args.no_baseline:
            self._report_result(float_model, variant, errors, metrics)
            return
        baseline = try_baseline_quantizer(float_model.path.read_bytes(), variant, float_model.inputs)
        if not isinstance(baseline, str) and read_quantized_weights(candidate) and not read_quantized_weights(baseline):
            baseline = "no weights were quantized"
        baseline_outputs = (
            baseline if isinstance(baseline, str) else self._run_dequantized(baseline, float_model.inputs)
        )
        if isinstance(baseline_outputs, str):
            metrics += f"; baseline has no result ({baseline_outputs[:60]})"
        else:
            baseline_sqnr = _compute_sqnr(expected, baseline_outputs)
            metrics += f", baseline {baseline_sqnr:.2f} dB"
            if sqnr < baseline_sqnr - _MAX_SQNR_LOSS_DB:
                errors.append(f"SQNR is more than {_MAX_SQNR_LOSS_DB} dB below the baseline")
        if not isinstance(baseline, str):
            errors += _compare_weights(candidate, baseline, summary)
        self._report_result(float_model, variant, errors, metrics)

    def _verify_with_runtimes(self, float_model: _FloatModel, variant: str, model: bytes) -> list[str]:
        """Runs `model` in the TFLite runtimes, checks their outputs with `tflrun verify`, and returns the errors."""
        inputs = _quantize_inputs(model, float_model.inputs)
        errors = []
        outputs = {}
        engines = {"xnnpack": "litert/default", "litert": "litert/reference"}
        if variant == "static_wi8_ai8" and _MICRO_MODELS.fullmatch(float_model.name):
            engines["tflm"] = "micro/reference"
        buggy_engines = find_buggy_engines(model)
        if buggy_engines & {"litert", "litert/default"}:
            errors.append("the quantized model triggers a known LiteRT bug")
        for profile, engine in engines.items():
            if engine not in buggy_engines:
                result = self.runtimes.run(engine, model, inputs)
                if not isinstance(result, str):
                    outputs[profile] = result
                elif not isinstance(self.runtimes.run(engine, float_model.path.read_bytes(), float_model.inputs), str):
                    errors.append(f"{engine} rejects the quantized model, but not the float model: {result}")
                elif profile == "tflm":
                    errors.append(f"{engine} rejects the quantized model: {result}")
        name = f"{float_model.name}_{variant}"
        parent = self.args.keep or self.work_directory
        Case(name, model, inputs, outputs).write(parent)
        verify_process = self._run_tflrun("verify", parent / name)
        if verify_process.returncode:
            errors.append(
                "tflrun verify failed: " + " ".join((verify_process.stdout + verify_process.stderr).split())[:300]
            )
        return errors

    def _report_result(self, float_model: _FloatModel, variant: str, errors: list[str], metrics: str) -> None:
        self.result_count += 1
        self.failure_count += bool(errors)
        print("FAIL" if errors else "ok  ", f"{float_model.name} {variant}:", "; ".join([metrics, *errors]), flush=True)


def _compare_weights(candidate: bytes, baseline: bytes, summary: Any) -> list[str]:
    """Returns the errors in weights that both models quantize, except the differences listed in docs/quantize.md."""
    candidate_weights = read_quantized_weights(candidate)
    errors = []
    layers = {(layer["subgraph"], layer["name"]): layer for layer in summary["layers"]}
    for key, (baseline_scales, baseline_values) in read_quantized_weights(baseline).items():
        layer = layers.get(key)
        if key not in candidate_weights or layer is None:
            if layer is None or layer["form"] != "float":
                errors.append(f"{key[1]} has no quantized weights")
            continue
        if layer["form"] == "static" and layer["operator"] == "BATCH_MATMUL":
            continue
        scales, values = candidate_weights[key]
        if layer["form"] == "dynamic" and layer["operator"] == "DEPTHWISE_CONV_2D" and baseline_scales.size == 1:
            baseline_values = baseline_values.reshape(-1, scales.size).T
            baseline_scales = np.repeat(baseline_scales, scales.size)
        if scales.shape != baseline_scales.shape:
            errors.append(f"{key[1]} has {scales.size} scales, not {baseline_scales.size}")
            continue
        exempt = (scales > baseline_scales) & ("raised" in layer.get("note", "") or baseline_scales == 0)
        if np.any((scales != baseline_scales) & ~exempt) or np.any((values != baseline_values)[~exempt]):
            errors.append(f"the weights of {key[1]} differ")
    return errors


def _has_float_tensors(path: Path) -> bool:
    return any(get_type_name(tensor.type) == "float32" for tensor in _parse_main_graph(path.read_bytes()).tensors)


def main() -> None:
    """Exits with status 1 if any check fails."""
    parser = argparse.ArgumentParser(prog="oracle.quantizer_check", description=__doc__)
    parser.add_argument("tflrun", metavar="TFLRUN", help="the binary to check")
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--only", default="", metavar="REGEX", help="check only these recipes")
    parser.add_argument("--steps", type=int, default=16, help="number of random samples for a model that is not a case")
    parser.add_argument("--ranges", default="best", help="value of tflrun's --ranges flag")
    parser.add_argument("--no-baseline", action="store_true", help="skip the comparison with ai-edge-quantizer")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep each result as a case")
    args = parser.parse_args()
    with closing(Runtimes()) as runtimes, tempfile.TemporaryDirectory() as directory, np.errstate(all="ignore"):
        checker = _Checker(runtimes, args, Path(directory))
        for path in args.models:
            for float_model in _find_float_models(path, args.steps):
                if _has_float_tensors(float_model.path):
                    checker.check_model(float_model)
    print(f"{checker.failure_count} of {checker.result_count} results fail")
    sys.exit(1 if checker.failure_count or not checker.result_count else 0)


if __name__ == "__main__":
    main()
