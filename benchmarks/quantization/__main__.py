"""The command line: `python -m benchmarks.quantization --models DIRECTORY... --images DIRECTORY --cache DIRECTORY`."""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from benchmarks.quantization.datasets import CASES, Case, load_inputs
from benchmarks.quantization.litert import expand_constants, run_model

_MINMAX = "min_max_uniform_quantize"
_AI_EDGE_ALGORITHMS = (_MINMAX, "OCTAV", "MSE", "GPTQ", "DECOMPOSED_HADAMARD_ROTATION", "OSCAR")
# A baseline counts as being of equal size if it is at most this much larger than tflrun's file.
_MAX_SIZE_RATIO = 1.1


@dataclass(frozen=True)
class Measurement:
    """One quantized model. `sqnr` is the mean over the outputs, in dB."""

    sqnr: float
    size_bytes: int
    # For a face detector: the fraction of the float model's positive scores that stay positive, and the converse.
    detection_recall: float | None
    detection_precision: float | None


class Comparison:
    """Quantizes and evaluates one float model, with its data and the baselines' results cached in a directory."""

    def __init__(self, case: Case, arguments: argparse.Namespace) -> None:
        self._case = case
        self._arguments = arguments
        self._directory = arguments.cache / case.name
        self._float_path = self._directory / "float.tflite"
        if not self._float_path.exists():
            self._directory.mkdir(parents=True, exist_ok=True)
            for split in ("calibration", "test"):
                for index, values in enumerate(load_inputs(case, arguments.images, split)):
                    np.save(self._directory / f"{split}_{index}.npy", values)
            source = _find_model(case.name, arguments.models)
            test_inputs = [np.load(path) for path in self._list_inputs("test")]
            np.savez(self._directory / "expected.npz", *run_model(source, test_inputs))
            expand_constants(source, self._float_path)

    def measure_tflrun(self, recipe: str) -> Measurement | None:
        output_path = self._directory / f"{recipe}.tflrun.tflite"
        return self._measure(self._build_tflrun_command(recipe, output_path, is_calibrated=True), output_path)

    def measure_baseline(self, recipe: str, algorithm: str) -> Measurement | None:
        """Returns None if the baseline cannot quantize the model, or LiteRT cannot run the result."""
        output_path = self._directory / f"{recipe}.{algorithm}.tflite"
        cache_path = output_path.with_suffix(".json")
        if not cache_path.exists():
            measurement = self._measure(self._build_baseline_command(recipe, algorithm, output_path), output_path)
            cache_path.write_text(json.dumps(measurement and asdict(measurement)))
        fields = json.loads(cache_path.read_text())
        return Measurement(**fields) if fields else None

    def time_quantizers(self, recipe: str, *, is_calibrated: bool) -> tuple[float, float]:
        """Returns the CPU seconds of tflrun and of ai-edge-quantizer's fastest algorithm for the same data."""
        output_path = self._directory / "timed.tflite"
        algorithm = "GPTQ" if is_calibrated and not recipe.startswith("static") else _MINMAX
        return (
            _run_quantizer(self._build_tflrun_command(recipe, output_path, is_calibrated=is_calibrated)),
            _run_quantizer(self._build_baseline_command(recipe, algorithm, output_path)),
        )

    def _build_tflrun_command(self, recipe: str, output_path: Path, *, is_calibrated: bool) -> list[str | Path]:
        command = [self._arguments.tflrun, "quantize", self._float_path, "--recipe", recipe, "--threads", "1"]
        command += ["-o", output_path]
        if is_calibrated:
            command += ["--no-quality-check", "--calibrate", *self._list_inputs("calibration")]
        return command

    def _build_baseline_command(self, recipe: str, algorithm: str, output_path: Path) -> list[str | Path]:
        python = self._arguments.tensorflow_python if algorithm == "tensorflow" else sys.executable
        command = [python, "-P", Path(__file__).with_name("baseline.py"), algorithm, recipe]
        return [*command, self._float_path, output_path, *self._list_inputs("calibration")]

    def _list_inputs(self, split: str) -> list[Path]:
        return sorted(self._directory.glob(f"{split}_*.npy"))

    def _measure(self, command: list[str | Path], output_path: Path) -> Measurement | None:
        try:
            _run_quantizer(command)
            actual = run_model(output_path, [np.load(path, mmap_mode="r") for path in self._list_inputs("test")])
        except RuntimeError as error:
            print(f"{output_path}: {error}", file=sys.stderr)
            return None
        expected = list(np.load(self._directory / "expected.npz").values())
        sqnr = float(np.mean([_compute_sqnr(*pair) for pair in zip(expected, actual, strict=True)]))
        recall = precision = None
        if expected[-1].ndim == 4 and expected[-1].shape[-1] == 1:
            retained_count = np.sum((actual[-1] > 0) & (expected[-1] > 0))
            recall, precision = (float(retained_count / max(np.sum(x[-1] > 0), 1)) for x in (expected, actual))
        return Measurement(sqnr, output_path.stat().st_size, recall, precision)


def _run_quantizer(command: list[str | Path]) -> float:
    """Runs a command on one thread, and returns its CPU seconds."""
    start_seconds = _get_child_cpu_seconds()
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if process.returncode != 0:
        raise RuntimeError(process.stderr.strip().rpartition("\n")[2])
    return _get_child_cpu_seconds() - start_seconds


def _compute_sqnr(expected: np.ndarray, actual: np.ndarray) -> float:
    signal = np.square(expected, dtype=np.float64).sum()
    return float(10 * np.log10(signal / np.square(expected - actual, dtype=np.float64).sum()))


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _find_model(name: str, directories: list[Path]) -> Path:
    for directory in directories:
        for path in (directory / f"{name}.tflite", directory / name / "model.tflite"):
            if path.exists():
                return path
    raise FileNotFoundError(f"no directory of --models has {name}.tflite or {name}/model.tflite")


def _list_algorithms(case: Case, recipe: str) -> tuple[str, ...]:
    # GPTQ, Hadamard rotation and OSCAR apply only to FULLY_CONNECTED, which most image models lack.
    has_fully_connected = case.name in ("tiny_resnet_float", "tiny_vww_float", "minilm_float")
    algorithms = _AI_EDGE_ALGORITHMS if has_fully_connected else _AI_EDGE_ALGORITHMS[:3]
    if not recipe.startswith("static"):
        return algorithms
    # MSE clips at a fixed multiple of the root mean square, which only loses accuracy with 8 bits.
    return ("tensorflow", *(algorithm for algorithm in algorithms if algorithm != "MSE"))


def _format_quality(measurement: Measurement | None) -> str:
    if measurement is None:
        return "none"
    if measurement.detection_recall is None:
        return f"{measurement.sqnr:.1f}"
    return f"{measurement.sqnr:.1f} ({measurement.detection_recall:.0%}, {measurement.detection_precision:.0%})"


def _print_times(rows: list[tuple[Case, str]], arguments: argparse.Namespace) -> None:
    print("| Model | Recipe | With data | Without data |")
    print("|---|---|--:|--:|")
    for case, recipe in rows:
        comparison = Comparison(case, arguments)
        modes = (True,) if recipe.startswith("static") else (True, False)
        cells = ["{:.2f} / {:.2f}".format(*comparison.time_quantizers(recipe, is_calibrated=mode)) for mode in modes]
        print(f"| {case.name} | `{recipe}` | {cells[0]} | {''.join(cells[1:])} |", flush=True)


def _compare_recipe(comparison: Comparison, case: Case, recipe: str) -> float | None:
    """Prints one table row, and returns tflrun's gain over the best baseline in dB."""
    results = {
        algorithm: comparison.measure_baseline(recipe, algorithm) for algorithm in _list_algorithms(case, recipe)
    }
    candidate = comparison.measure_tflrun(recipe)
    if candidate is None:
        return None
    max_bytes = _MAX_SIZE_RATIO * candidate.size_bytes
    baselines = {name: result for name, result in results.items() if result and result.size_bytes <= max_bytes}
    best = max(baselines.values(), key=lambda result: result.sqnr)
    algorithm = max(baselines.keys() - {"tensorflow"}, key=lambda name: (baselines[name].sqnr, name))
    gain = candidate.sqnr - best.sqnr
    cells = [
        case.name,
        f"`{recipe}`",
        _format_quality(baselines.get("tensorflow")),
        f"{_format_quality(baselines[algorithm])} {'min/max' if algorithm == _MINMAX else algorithm}",
        _format_quality(candidate),
        f"{gain:+.1f}",
        f"{candidate.size_bytes / best.size_bytes:.2f}",
    ]
    print("| " + " | ".join(cells) + " |", flush=True)
    return gain


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks.quantization", description="Compare quantizers by output SQNR.")
    add = parser.add_argument
    add("--models", nargs="+", type=Path, required=True, help="directories with NAME.tflite or NAME/model.tflite")
    add("--images", type=Path, required=True, help="directory with {cifar,imagenet}/{calibration,test}")
    add("--cache", type=Path, required=True, help="directory for preprocessed inputs and the baselines' results")
    add("--tflrun", default="tflrun", help="the binary (default: from PATH)")
    add("--tensorflow-python", default=sys.executable, help="a Python interpreter that has TensorFlow")
    add("--only", default="", metavar="REGEX", help='compare only the rows whose "MODEL RECIPE" matches')
    add("--time", action="store_true", help="compare the CPU seconds of tflrun and ai-edge-quantizer instead")
    arguments = parser.parse_args()
    rows = [(case, recipe) for case in CASES for recipe in case.recipes]
    rows = [(case, recipe) for case, recipe in rows if re.search(arguments.only, f"{case.name} {recipe}")]
    if arguments.time:
        _print_times(rows, arguments)
        return
    print("| Model | Recipe | TensorFlow | ai-edge-quantizer | tflrun | Gain | Size ratio |")
    print("|---|---|--:|--:|--:|--:|--:|")
    gains = [_compare_recipe(Comparison(case, arguments), case, recipe) for case, recipe in rows]
    measured = [gain for gain in gains if gain is not None]
    if len(measured) < len(gains) or not gains:
        sys.exit(f"tflrun quantized {len(measured)} of {len(gains)} models")
    print(f"\nGain: mean {np.mean(measured):.1f} dB, minimum {min(measured):.1f} dB")


if __name__ == "__main__":
    main()
