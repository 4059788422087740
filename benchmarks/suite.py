"""The speed and memory benchmarks that `--rows` selects, with their targets."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.benchmark_model import BenchmarkModel
from benchmarks.report import Section, TableRow, Target
from benchmarks.special_values import VARIANT_NAMES, make_variants
from benchmarks.timer import Engine, Timer, Timing

TFLRUN_ENGINE = Engine("tflrun")
_OPENVINO_ENGINE = Engine("openvino")
_MIN_BASELINE_US = 2  # a shorter baseline time is dominated by Python call overhead
_LARGE_MODEL_US = 1000
_TINY_DENSE_CASE = "tiny_ad_int8"
_PROCESS_CASE = "mobilenet_v2_int8"


def _collect_ratios(rows: Iterable[TableRow], column: str = "ratio") -> list[tuple[float, str]]:
    return [(ratio, str(row["case"])) for row in rows if isinstance(ratio := row.get(column), float)]


def _make_mean_target(metric: str, rows: list[TableRow], minimum: float, column: str = "ratio") -> Target:
    ratios = [ratio for ratio, _ in _collect_ratios(rows, column)]
    return Target(
        f"{metric}, geometric mean of {len(ratios)}",
        geometric_mean(ratios) if ratios else None,
        minimum,
        is_minimum=True,
    )


def _make_worst_case_target(
    metric: str, rows: list[TableRow], bound: float, is_minimum: bool = True, column: str = "ratio"
) -> Target:
    ratio, case = (min if is_minimum else max)(_collect_ratios(rows, column), default=(None, "none"))
    return Target(f"{metric}, worst: {case}", ratio, bound, is_minimum)


def _make_speedup_targets(
    metric: str, rows: list[TableRow], min_mean: float, min_worst: float, column: str = "ratio"
) -> list[Target]:
    return [
        _make_mean_target(metric, rows, min_mean, column),
        _make_worst_case_target(metric, rows, min_worst, column=column),
    ]


def _find_baseline(timings: dict[Engine, Timing]) -> Timing | None:
    """Returns the timing of the faster TFLite runtime, or None if neither ran the model."""
    baselines = [timing for engine, timing in timings.items() if engine.runtime not in ("tflrun", "openvino")]
    return min(baselines, key=lambda timing: timing["median_us"], default=None)


def _get_baseline_us(timings: dict[Engine, Timing]) -> float:
    baseline = _find_baseline(timings)
    return float(baseline["median_us"]) if baseline else 0


def _compute_paired_ratio(numerator: Timing, denominator: Timing) -> float:
    """Returns the median of the rounds' ratios, which a change in the machine's speed between rounds leaves alone."""
    return float(median(a / b for a, b in zip(numerator["rounds_us"], denominator["rounds_us"], strict=False)))


def _compute_speedup(model: BenchmarkModel, timings: dict[Engine, Timing]) -> TableRow:
    """Returns each runtime's times, and the baselines' times divided by tflrun's."""
    by_runtime = {engine.runtime: timing for engine, timing in timings.items()}
    row: TableRow = {"case": model.name, "tflrun_us": None, "ratio": None}
    for key, suffix in ("median_us", "us"), ("min_us", "min_us"):
        row |= {f"{runtime}_{suffix}": float(timing[key]) for runtime, timing in by_runtime.items()}
    # OpenVINO's Python wrapper adds tens of microseconds to each call.
    for prefix, baseline, min_baseline_us in (
        ("", _find_baseline(timings), _MIN_BASELINE_US),
        ("openvino_", by_runtime.get("openvino"), _LARGE_MODEL_US),
    ):
        if baseline and "tflrun" in by_runtime and _get_baseline_us(timings) >= min_baseline_us:
            row[f"{prefix}ratio"] = _compute_paired_ratio(baseline, by_runtime["tflrun"])
            row[f"{prefix}min_ratio"] = baseline["min_us"] / by_runtime["tflrun"]["min_us"]
    return row


def _summarize_products(operators: list[Timing]) -> TableRow:
    """Returns the percentage of the time that matrix products take, and their percentage of the peak multiply rate."""
    products = [operator for operator in operators if operator.get("limit_share")]
    product_us = sum(operator["median_us"] for operator in products)
    if not product_us:
        return {}
    # Attention exceeds the peak rate where it skips masked keys.
    peak_rate_us = sum(operator["median_us"] * min(operator["limit_share"], 1) for operator in products)
    return {
        "products_%": 100 * product_us / sum(operator["median_us"] for operator in operators),
        "of_limit_%": 100 * peak_rate_us / product_us,
    }


class BenchmarkSuite:
    """Runs benchmarks on a list of models. Single-threaded timings are cached and reused between benchmarks."""

    def __init__(self, timer: Timer, models: Sequence[BenchmarkModel]) -> None:
        self._timer = timer
        self._models = models
        self._single_threaded: dict[Path, dict[Engine, Timing]] = {}

    def _list_engines(self, tflrun_engine: Engine, kernels: str = "default") -> list[Engine]:
        """Returns `tflrun_engine` and the TFLite runtimes with as many threads."""
        return [tflrun_engine, *(Engine(name, kernels, tflrun_engine.threads) for name in self._timer.baselines)]

    def _time_single_threaded(self, model: BenchmarkModel) -> dict[Engine, Timing]:
        if model.path not in self._single_threaded:
            engines = self._list_engines(TFLRUN_ENGINE) + [_OPENVINO_ENGINE] * self._timer.has_openvino
            self._single_threaded[model.path] = self._timer.time_engines(model, engines)
        return self._single_threaded[model.path]

    def _is_large(self, model: BenchmarkModel) -> bool:
        """Returns whether XNNPACK takes over 1 ms. Models with int16 activations would inflate the geometric means."""
        return not model.has_int16_activations and _get_baseline_us(self._time_single_threaded(model)) > _LARGE_MODEL_US

    def _measure_latency(self, is_integer: bool) -> tuple[list[TableRow], list[TableRow]]:
        """Returns the single-threaded rows of all integer or float models, and of those that take over 1 ms."""
        models = [model for model in self._models if model.is_integer == is_integer]
        rows = [_compute_speedup(model, self._time_single_threaded(model)) for model in models]
        return rows, [row for model, row in zip(models, rows, strict=True) if self._is_large(model)]

    def measure_integer(self) -> Section:
        """Times the int8, uint8 and int16 models."""
        rows, large_rows = self._measure_latency(is_integer=True)
        tiny_dense_rows = [row for row in rows if row["case"] == _TINY_DENSE_CASE]
        targets = [
            *_make_speedup_targets("XNNPACK / tflrun", rows, 2.0, 1.1),
            *_make_speedup_targets("XNNPACK / tflrun over 1 ms", large_rows, 2.3, 1.6),
            *_make_speedup_targets("OpenVINO / tflrun over 1 ms", large_rows, 1.6, 1.1, "openvino_ratio"),
            _make_worst_case_target("XNNPACK / tflrun, tiny dense", tiny_dense_rows, 1.2),
        ]
        return Section("Integer models, 1 thread", rows, targets)

    def measure_float(self) -> Section:
        """Times the float, float16 and hybrid models."""
        rows, large_rows = self._measure_latency(is_integer=False)
        targets = [
            *_make_speedup_targets("XNNPACK / tflrun", rows, 1.3, 0.9),
            *_make_speedup_targets("XNNPACK / tflrun over 1 ms", large_rows, 1.6, 1.15),
            *_make_speedup_targets("OpenVINO / tflrun over 1 ms", large_rows, 1.2, 1.0, "openvino_ratio"),
        ]
        return Section("Float and hybrid models, 1 thread", rows, targets)

    def measure_multithreaded(self) -> Section:
        """Times, on two threads, the integer models whose single-threaded baseline time exceeds 1 ms."""
        engines = self._list_engines(Engine("tflrun", threads=2))
        rows = [
            _compute_speedup(model, self._timer.time_engines(model, engines))
            for model in self._models
            if model.is_integer and (os.cpu_count() or 1) > 1 and self._is_large(model)
        ]
        targets = _make_speedup_targets("XNNPACK / tflrun", rows, 2.3, 1.5)
        return Section("Integer models over 1 ms, 2 threads", rows, targets)

    def measure_transformers(self) -> Section:
        """Times, on one and two threads, the models with attention whose single-threaded baseline time exceeds 1 ms."""
        rows: list[TableRow] = []
        for model in self._models:
            if not model.has_attention or _get_baseline_us(self._time_single_threaded(model)) <= _LARGE_MODEL_US:
                continue
            single_threaded = _compute_speedup(model, self._time_single_threaded(model))
            row = {key: single_threaded.get(key) for key in ("case", "tflrun_us", "litert_us", "ratio")}
            if (os.cpu_count() or 1) > 1:
                timings = self._timer.time_engines(model, self._list_engines(Engine("tflrun", threads=2)))
                row["2_thread_ratio"] = _compute_speedup(model, timings)["ratio"]
            rows.append(row | _summarize_products(self._timer.profile_operators(model)))
        targets = [
            *_make_speedup_targets("XNNPACK / tflrun", rows, 2.0, 1.2),
            *_make_speedup_targets("XNNPACK / tflrun, 2 threads", rows, 2.0, 1.2, "2_thread_ratio"),
        ]
        return Section("Transformers over 1 ms", rows, targets)

    def measure_special_values(self) -> Section:
        """Compares tflrun's time on subnormal weights, subnormal inputs and NaN inputs with that on ordinary values."""
        rows: list[TableRow] = []
        for model in self._models:
            if model.is_integer:
                continue
            variants = make_variants(model, self._timer.work_directory)
            timings = self._timer.time_models({"ordinary": model} | variants, duration_factor=0.2)
            if ordinary := timings.get("ordinary"):
                row: TableRow = {"case": model.name, "tflrun_us": float(ordinary["median_us"])}
                for name in variants:
                    row[name] = _compute_paired_ratio(timings[name], ordinary) if name in timings else None
                rows.append(row)
        targets = [
            _make_worst_case_target(f"{name.replace('_', ' ')} / ordinary", rows, 1.5, is_minimum=False, column=name)
            for name in VARIANT_NAMES
        ]
        return Section("Time on special values, over that on ordinary values", rows, targets)

    def measure_portable(self) -> Section:
        """Compares tflrun's portable Go kernels with the baselines' reference kernels."""
        engines = self._list_engines(Engine("tflrun", "portable"), "reference")
        rows = [_compute_speedup(model, self._timer.time_engines(model, engines)) for model in self._models]
        return Section(
            "Portable against the reference kernels", rows, [_make_mean_target("reference / portable", rows, 1.0)]
        )

    def measure_load(self) -> Section:
        """Compares the cold load time in a new process. LiteRT's warm load time from memory is also reported."""
        rows: list[TableRow] = []
        for model in self._models:
            warm_timing = self._time_single_threaded(model).get(Engine("litert"))
            load_us = self._timer.time_first_load(model) if warm_timing else None
            if warm_timing and load_us:
                times = {
                    "tflrun_us": load_us[0],
                    "litert_us": load_us[1],
                    "litert_warm_us": float(warm_timing["load_us"]),
                }
                rows.append({"case": model.name, **times, "ratio": load_us[1] / load_us[0]})
        return Section("Load and prepare", rows, [_make_worst_case_target("LiteRT / tflrun", rows, 1.0)])

    def measure_process(self) -> Section:
        """Measures the time and peak memory of a process that runs a model once."""
        rows: list[TableRow] = []
        target_measurements: tuple[float | None, float | None] = None, None
        for model in self._models:
            if result := self._timer.time_process(model):
                measurements = 1e3 * result[0], result[1] and result[1] / 1e6
                rows.append({"case": model.name, "ms": measurements[0], "MB": measurements[1]})
                target_measurements = measurements if model.name == _PROCESS_CASE else target_measurements
        targets = [
            Target(f"{_PROCESS_CASE}, {unit}", measurement, bound, is_minimum=False)
            for unit, measurement, bound in zip(("ms", "MB"), target_measurements, (30, 40), strict=True)
        ]
        return Section("End-to-end process", rows, targets)

    def measure_arena(self) -> Section:
        """Compares tflrun's arena size with the peak size of live tensors and with TFLite Micro's arena size."""
        rows: list[TableRow] = []
        for model in self._models:
            if (arena_bytes := self._timer.measure_arena(model)) is not None:
                # TFLite Micro plans for the declared shapes, so its size is invalid if a tensor grows at run time.
                any_tensor_grew = model.update_shapes(self._timer.get_runtime_shapes(model))
                live_bytes = model.compute_peak_live_bytes()
                micro_sizes = {} if any_tensor_grew else self._timer.measure_micro_arena(model)
                sizes = {
                    "tflrun": arena_bytes,
                    "live": live_bytes,
                    "micro": micro_sizes.get("total"),
                    "micro_head": micro_sizes.get("head"),
                }
                ratios = {
                    f"of_{name}": arena_bytes / size if (size := sizes[name]) else None for name in ("live", "micro")
                }
                rows.append({"case": model.name, **sizes, **ratios})
        targets = [
            _make_worst_case_target("arena / live tensors", rows, 1.1, is_minimum=False, column="of_live"),
            _make_worst_case_target("arena / TFLite Micro's", rows, 1.0, is_minimum=False, column="of_micro"),
        ]
        return Section("Arena bytes", rows, targets)


BENCHMARKS: dict[str, Callable[[BenchmarkSuite], Section]] = {
    "integer": BenchmarkSuite.measure_integer,
    "threads": BenchmarkSuite.measure_multithreaded,
    "float": BenchmarkSuite.measure_float,
    "transformers": BenchmarkSuite.measure_transformers,
    "subnormal": BenchmarkSuite.measure_special_values,
    "portable": BenchmarkSuite.measure_portable,
    "load": BenchmarkSuite.measure_load,
    "process": BenchmarkSuite.measure_process,
    "arena": BenchmarkSuite.measure_arena,
}
