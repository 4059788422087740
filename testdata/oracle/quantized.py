"""Generates cases from float models by quantizing them with ai-edge-quantizer."""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_quantizer import quantizer, recipe

from oracle.builder import Array, get_operator_names, get_type_name
from oracle.case import Case
from oracle.model_generator import get_type_range
from oracle.report import Report
from oracle.runtimes import Runtimes

# The model-independent recipes of ai-edge-quantizer, keyed by the suffix of the case name.
_RECIPES = {
    "static_a8w8": "static_wi8_ai8",
    "static_a16w8": "static_wi8_ai16",
    "weightonly_w8": "weight_only_wi8_afp32",
    "weightonly_w4": "weight_only_wi4_afp32",
    "hybrid_legacy_w8": "dynamic_legacy_wi8_afp32",
    **{
        f"hybrid_w{bits}{granularity}": f"dynamic_wi{bits}{granularity}_afp32"
        for bits in (8, 4, 2)
        for granularity in ("c", "b32", "b64", "c_hr")
    },
}
_POSITIVE_INPUT_OPERATORS = {"SQRT", "RSQRT", "LOG", "DIV"}


def generate_input(model: Any, tensor: Any, seed: int) -> Array:
    """Returns random values for input `tensor`. A float model and its quantized version get equivalent values."""
    rng = np.random.default_rng(seed)
    tensor_type = get_type_name(tensor.type)
    shape = () if tensor.shape is None else tuple(tensor.shape)
    quantization = tensor.quantization
    is_quantized = quantization is not None and quantization.scale is not None and len(quantization.scale) > 0
    if not is_quantized and not tensor_type.startswith("float"):
        return np.asarray(rng.integers(0, 2, shape), tensor_type)  # 0 and 1 are valid indices for most tensors
    needs_positive_input = _POSITIVE_INPUT_OPERATORS & set(get_operator_names(model))
    float_values = rng.uniform(0.25, 4, shape) if needs_positive_input else rng.normal(size=shape)
    if is_quantized:
        float_values = np.clip(
            np.round(float_values / quantization.scale[0]) + quantization.zeroPoint[0], *get_type_range(tensor_type)
        )
    return np.asarray(float_values, tensor_type)


def generate_calibration_data(model: Any) -> dict[str | None, list[dict[str, Array]]]:
    """Returns one seeded calibration sample for each signature."""
    data: dict[str | None, list[dict[str, Array]]] = {}
    for signature in model.signatureDefs or ():
        graph = model.subgraphs[signature.subgraphIndex]
        input_indices = list(graph.inputs)
        sample = {
            entry.name.decode(): generate_input(
                model, graph.tensors[entry.tensorIndex], input_indices.index(entry.tensorIndex)
            )
            for entry in signature.inputs
        }
        data[signature.signatureKey.decode()] = [sample]
    return data


def quantize(original: bytes, rules: Any, data: Any = None) -> bytes:
    """Applies the recipe `rules`. `data` holds calibration samples by signature key, by default one seeded sample."""
    model_quantizer = quantizer.Quantizer(bytearray(original), rules)
    calibration = None
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):  # progress bars
        if model_quantizer.need_calibration:
            data = data or generate_calibration_data(schema.ModelT.InitFromPackedBuf(original))
            calibration = model_quantizer.calibrate(data, num_threads=1)
        return bytes(
            model_quantizer.quantize(
                calibration, enable_progress_bar=False, enable_progress_report=False
            ).quantized_model
        )


def _get_tensor_types(model_bytes: bytes) -> list[int]:
    return [tensor.type for graph in schema.ModelT.InitFromPackedBuf(model_bytes).subgraphs for tensor in graph.tensors]


def _apply_recipes(path: Path) -> dict[str, bytes]:
    """Returns the model at `path` and each distinct quantized version of it, keyed by variant."""
    original = path.read_bytes()
    models = {"original": original}
    failures = {}
    for variant, recipe_name in _RECIPES.items():
        try:
            model = quantize(original, getattr(recipe, recipe_name)())
        except (ValueError, RuntimeError) as error:
            failures[variant] = " ".join(str(error).split())
            continue
        if _get_tensor_types(model) != _get_tensor_types(original) and model not in models.values():
            models[variant] = model
    if failures:
        print(f"{path.stem}: the quantizer rejects {' '.join(failures)}: {next(iter(failures.values()))[:120]}")
    return models


def write_quantized_cases(runtimes: Runtimes, report: Report, model_directory: Path, output_directory: Path) -> None:
    """Writes a case for each model in `model_directory` and for each of its quantized versions."""
    for path in sorted(model_directory.glob("*.tflite")):
        for variant, model_bytes in _apply_recipes(path).items():
            model = schema.ModelT.InitFromPackedBuf(model_bytes)
            name = f"{path.stem}_{variant}"
            main_graph = model.subgraphs[0]
            inputs = [
                generate_input(model, main_graph.tensors[index], seed)[None]
                for seed, index in enumerate(main_graph.inputs)
            ]
            results = runtimes.run_profiles(model_bytes, inputs)
            report.add_results(name, results)
            if results.outputs:
                Case(name, model_bytes, inputs, results.outputs).write(output_directory)
