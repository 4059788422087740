"""Measures how much of the best single-layer gain the first advice of `tflrun compare` achieves.

The model is quantized once for each operator with weights, which stays in float, and once with the first advice.
Each result's gain is its mean output SQNR on the test data minus that of the default result. `--operators N` tries only
the N operators that `compare` ranks highest on the test data.
"""

import argparse
import json
import math
import shlex
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_WEIGHTED_OPERATORS = (
    "EMBEDDING_LOOKUP",
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "TRANSPOSE_CONV",
    "FULLY_CONNECTED",
    "BATCH_MATMUL",
)


@dataclass
class Experiment:
    """Quantizes and runs one float model in a temporary directory."""

    args: argparse.Namespace
    directory: Path

    def run_tflrun(self, *arguments: str | Path) -> Any:
        """Returns the JSON document of a command, which gets the flags for reading the inputs."""
        command = [self.args.tflrun, *arguments, *shlex.split(self.args.input_flags), "--json"]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    def quantize_model(self, flags: list[str]) -> Any:
        """Writes `quantized.tflite`, and returns the summary."""
        options = ["--recipe", self.args.recipe, "--calibrate", *self.args.calibration, "--no-quality-check", *flags]
        return self.run_tflrun("quantize", self.args.model, "-o", self.directory / "quantized.tflite", *options)

    def compute_outputs(self, model: Path) -> list[Any]:
        """Returns the dequantized outputs on the test data."""
        document = self.run_tflrun("run", model, *self.args.test, "--dequantize", "-o", self.directory / "outputs")
        return [np.load(path).astype(np.float64) for path in document["files"]]

    def compute_sqnr(self, expected_outputs: list[Any]) -> float:
        """Returns the mean SQNR of the outputs of `quantized.tflite`, in dB."""
        pairs = zip(expected_outputs, self.compute_outputs(self.directory / "quantized.tflite"), strict=True)
        return statistics.mean(float(10 * np.log10(np.sum(a**2) / np.sum((a - b) ** 2))) for a, b in pairs)

    def rank_tensors(self, inputs: list[Path]) -> list[Any]:
        """Returns the inputs and layers that `compare` ranks for `quantized.tflite`, the worst first."""
        report = self.run_tflrun("compare", self.directory / "quantized.tflite", *inputs, "--float", self.args.model)
        ranked = [tensor for tensor in report["inputs"] + report["layers"] if "rank" in tensor]
        return sorted(ranked, key=lambda tensor: tensor["rank"])


def main() -> None:
    """Prints the gains of the first advice and of the best single operator."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("tflrun", "model"):
        parser.add_argument(name, type=Path)
    for name in ("calibration", "test"):
        parser.add_argument(
            name, type=lambda text: [Path(path) for path in text.split(",")], help="one path per input, with commas"
        )
    parser.add_argument("--recipe", default="static_wi8_ai8")
    parser.add_argument("--operators", type=int, metavar="N", help="the number of operators to try (default: all)")
    parser.add_argument("--input-flags", default="", help="flags for reading the data, such as '--mean 0 --std 1'")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        experiment = Experiment(args, Path(directory))
        expected = experiment.compute_outputs(args.model)
        layers = experiment.quantize_model([])["layers"]
        default_sqnr = experiment.compute_sqnr(expected)
        fix = next(tensor["fix"] for tensor in experiment.rank_tensors(args.calibration) if "fix" in tensor)
        layers = [layer for layer in layers if layer["operator"] in _WEIGHTED_OPERATORS and layer["form"] != "float"]
        if args.operators:
            ranks = {tensor["name"]: tensor["rank"] for tensor in experiment.rank_tensors(args.test)}
            layers = sorted(layers, key=lambda layer: ranks.get(layer["name"], math.inf))[: args.operators]

        def measure_gain(flags: list[str]) -> float:
            experiment.quantize_model(flags)
            return experiment.compute_sqnr(expected) - default_sqnr

        advice_gain = measure_gain(shlex.split(fix["flags"]))
        gains = {layer["index"]: measure_gain(["--skip", str(layer["index"])]) for layer in layers}
    best_index = max(gains, key=gains.__getitem__)
    print(
        f"{args.model} {args.recipe}: {default_sqnr:.1f} dB; {fix['flags']} costs {fix['cost_bytes']} bytes"
        f" and gains {advice_gain:.2f} dB, estimated {fix.get('gain_db', math.nan):.2f} dB;"
        f" the best of {len(gains)} operators, {best_index}, gains {gains[best_index]:.2f} dB,"
        f" and the worst {min(gains.values()):.2f} dB"
    )


if __name__ == "__main__":
    main()
