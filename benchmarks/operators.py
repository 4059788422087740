"""Times single-operator models from the oracle's generator functions against LiteRT's default interpreter."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.benchmark_model import BenchmarkModel
from benchmarks.report import Section, TableRow, Target
from benchmarks.suite import TFLRUN_ENGINE
from benchmarks.timer import Engine, Timer
from oracle.builder import Array, Graph, Shape, Tensor, serialize
from oracle.case import Case
from oracle.generate import select_operators
from oracle.model_generator import GENERATORS, ModelGenerator

_BASELINE_ENGINE = Engine("litert")
_DURATION_FACTOR = 0.1
# A case counts as slower only if it exceeds the baseline's time by the sum of these tolerances.
_RELATIVE_TOLERANCE = 0.05
_ABSOLUTE_TOLERANCE_US = 0.05

# Variants with these tags differ from the others only in an edge case, an index type or a storage format.
_EXCLUDED_TAGS = {
    "empty",
    "none",
    "dynamic",
    "index16",
    "index64",
    "flat",
    "wide",
    "moving",
    "option",
    "nobias",
    "growing",
    "apart",
    "sparse",
}
_EXCLUDED_OPERATORS = {"DENSIFY", "GRAPH"}
_MAX_ELEMENT_COUNT = 1 << 20
# Pairs of a shape and a multiplier for the other dimensions. The first pair whose tensors fit the limit is used.
_SIZES = {
    "small": [((1, 8, 8, 16), 1)],
    "large": [((1, 56, 56, 64), size_factor) for size_factor in (8, 4, 2)] + [((1, 14, 14, 64), 2), ((1, 8, 8, 32), 1)],
}
# The sizes of these operators are exponents, or are limited by the need for distinct scores.
_UNSCALED_OPERATORS = ("RFFT2D", "TFLite_Detection_PostProcess")


class _TooLargeError(Exception):
    """A tensor would exceed _MAX_ELEMENT_COUNT."""


class _FixedSizeGenerator(ModelGenerator):
    """Generates tensors of a fixed size. With seed 0 it also selects the most likely options and the last axis."""

    def __init__(self, operator: str, variant: str, seed: int, shape: Shape, size_factor: int) -> None:
        self._use_defaults = seed == 0
        self._shape = shape
        self._size_factor = size_factor
        super().__init__(operator, variant, seed, large=True)

    def sample_bool(self, probability: float = 0.5) -> bool:
        return probability > 1 / 3 if self._use_defaults else super().sample_bool(probability)

    def choose[T](self, *choices: T) -> T:
        if self._use_defaults:
            return max(choices, key=lambda choice: sum(choice is other for other in choices))
        return super().choose(*choices)

    def sample_axis(self, rank: int) -> int:
        return -1 if self._use_defaults else super().sample_axis(rank)

    def sample_size(self, small_max: int, large_max: int, minimum: int = 1) -> int:
        if self.operator in _UNSCALED_OPERATORS:
            return large_max if self._size_factor > 1 else small_max
        # Dimensions of at most 4 are batch sizes, block sizes and scale factors.
        return max(minimum, small_max if large_max <= 4 else large_max * self._size_factor)

    def sample_channel_count(self, small_max: int = 9) -> int:
        has_weight_matrix = self.operator in ("FULLY_CONNECTED", "EMBEDDING_LOOKUP")
        return self._shape[-1] * (self._size_factor if has_weight_matrix else 1)

    def sample_shape(self, min_rank: int = 0, max_rank: int = 6) -> Shape:
        rank = max(min_rank, min(max_rank, len(self._shape)))
        sizes = (1,) * (rank - len(self._shape)) + self._shape
        merged_axis_count = len(sizes) - rank + 1
        return (math.prod(sizes[:merged_axis_count]), *sizes[merged_axis_count:])

    def sample_values(self, shape: Shape, type_name: str, bounds: tuple[float, float] | None = None) -> Array:
        if math.prod(shape) > _MAX_ELEMENT_COUNT:
            raise _TooLargeError
        return super().sample_values(shape, type_name, bounds)


def _generate_model(operator: str, variant: str, seed: int, size: str) -> ModelGenerator | None:
    for shape, size_factor in _SIZES[size]:
        gen = _FixedSizeGenerator(operator, variant, seed, shape, size_factor)
        try:
            GENERATORS[operator][variant](gen)
        except _TooLargeError:
            continue
        if all(math.prod(tensor.shape) <= 4 * _MAX_ELEMENT_COUNT for tensor in gen.graph.get_outputs()):
            return gen
    return None


def _write_model(name: str, graphs: list[Graph], directory: Path) -> BenchmarkModel:
    inputs = [tensor.input_data[:1] for tensor in graphs[0].get_inputs() if tensor.input_data is not None]
    Case(name, serialize(*graphs), inputs, {}).write(directory)
    return BenchmarkModel(name, directory / name / "model.tflite")


def write_empty_model(directory: Path) -> BenchmarkModel:
    """Writes a model without operators."""
    tensor = Tensor((1,), "float32")
    return _write_model("empty", [Graph(inputs=[tensor], outputs=[tensor])], directory)


def _generate_models(name_pattern: re.Pattern[str], seed: int, directory: Path) -> Iterator[tuple[BenchmarkModel, str]]:
    for operator in select_operators([]):
        # Only TFLite Micro implements the Signal operators.
        if operator in _EXCLUDED_OPERATORS or operator.startswith("Signal"):
            continue
        for variant in GENERATORS[operator]:
            if _EXCLUDED_TAGS.intersection(variant.split("_")):
                continue
            for size in _SIZES:
                name = f"{operator}_{variant}_{size}"
                if name_pattern.search(name) and (gen := _generate_model(operator, variant, seed, size)):
                    tensor_groups = gen.graph.get_inputs()[:2], gen.graph.get_outputs()[:1]
                    shapes = (
                        " ".join("x".join(map(str, tensor.shape)) or "scalar" for tensor in tensors)
                        for tensors in tensor_groups
                    )
                    yield _write_model(name, [gen.graph, *gen.subgraphs], directory), " to ".join(shapes)


def time_operators(timer: Timer, name_pattern: re.Pattern[str], seed: int, directory: Path) -> Section:
    """Lists the cases that are slower than in LiteRT, after subtracting each runtime's time for an empty model."""
    engines = [TFLRUN_ENGINE, _BASELINE_ENGINE]
    empty_model = write_empty_model(directory)
    overheads = dict.fromkeys(engines, math.inf)

    def update_overheads() -> None:
        """Keeps the minimum overheads so far, so that one slow outlier is not subtracted from every case."""
        timings = timer.time_engines(empty_model, engines)
        for engine in engines:
            overheads[engine] = min(overheads[engine], timings[engine]["median_us"])

    def measure_net_times(model: BenchmarkModel, duration_factor: float) -> list[float]:
        timings = timer.time_engines(model, engines, duration_factor)
        return [max(0.0, timings[engine]["median_us"] - overheads[engine]) for engine in engines if engine in timings]

    def is_slower(times: list[float]) -> bool:
        return len(times) == len(engines) and times[0] > times[1] * (1 + _RELATIVE_TOLERANCE) + _ABSOLUTE_TOLERANCE_US

    update_overheads()
    measured_count = 0
    slower_cases: list[tuple[float, str, str, float, float]] = []
    for model, shapes in _generate_models(name_pattern, seed, directory):
        times = measure_net_times(model, _DURATION_FACTOR)
        measured_count += len(times) == len(engines)
        if not is_slower(times):
            continue
        update_overheads()
        times = measure_net_times(model, 2 * _DURATION_FACTOR)  # Measure again to reject outliers.
        if is_slower(times):
            slower_cases.append((times[1] / times[0], model.name, shapes, times[0], times[1]))
    rows: list[TableRow] = [
        {"case": name, "shapes": shapes, "tflrun_us": tflrun_us, "litert_us": litert_us, "ratio": ratio}
        for ratio, name, shapes, tflrun_us, litert_us in sorted(slower_cases)
    ]
    title = (
        "Operators slower than in LiteRT, excluding {:.2f} us per call for tflrun and {:.2f} us for LiteRT from Python"
    )
    target = Target(
        f"cases slower than LiteRT, of {measured_count}", len(rows) if measured_count else None, 0, is_minimum=False
    )
    return Section(title.format(*overheads.values()), rows, [target])
