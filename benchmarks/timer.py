"""Times tflrun and the baseline runtimes in interleaved rounds."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.benchmark_model import BenchmarkModel
from oracle.runtimes import PYTHON_VARIABLES, Worker

_TIME_KEYS = "median_us", "min_us", "load_us"
_WARMUP_FRACTION = 0.25
_LONG_RUN_US = 2_000_000  # a longer invocation gets only one round


@dataclass(frozen=True)
class Engine:
    """A runtime configuration. `kernels` is an instruction set for tflrun, or default or reference for a baseline."""

    runtime: str
    kernels: str = "default"
    threads: int = 1


# Has _TIME_KEYS, the median of each round as "rounds_us", and for tflrun every key of `tflrun bench --json`.
Timing = dict[str, Any]


class Timer:
    """Owns one worker per baseline. `failures` holds the error messages, keyed by case name and runtime."""

    def __init__(self, tflrun_path: Path, work_directory: Path, round_count: int, seconds: float) -> None:
        self.failures: dict[tuple[str, str], str] = {}
        self._tflrun_path = tflrun_path
        self.work_directory = work_directory
        self._round_count = round_count
        self._seconds = seconds
        self._workers: dict[str, Worker] = {}
        os.environ.setdefault(PYTHON_VARIABLES["litert"], sys.executable)
        self.baselines = [name for name in ("litert", "tensorflow") if PYTHON_VARIABLES[name] in os.environ]
        self.has_openvino = find_spec("openvino") is not None

    def time_engines(
        self, model: BenchmarkModel, engines: Sequence[Engine], duration_factor: float = 1
    ) -> dict[Engine, Timing]:
        """Runs `engines` in interleaved rounds and returns the minimum times of each one that succeeds."""
        return self._time_interleaved({engine: (model, engine) for engine in engines}, duration_factor)

    def time_models(self, models: dict[str, BenchmarkModel], duration_factor: float) -> dict[str, Timing]:
        """Is `time_engines` for tflrun on several models."""
        return self._time_interleaved(
            {name: (model, Engine("tflrun")) for name, model in models.items()}, duration_factor
        )

    def _time_interleaved[Key](
        self, contenders: dict[Key, tuple[BenchmarkModel, Engine]], duration_factor: float
    ) -> dict[Key, Timing]:
        best: dict[Key, Timing] = {}
        active = list(contenders)
        for _ in range(self._round_count):
            for key in active[:]:
                model, engine = contenders[key]
                _show_progress(model.name)
                timing = self._time_once(model, engine, self._seconds * duration_factor)
                if isinstance(timing, str):
                    self.failures[model.name, engine.runtime] = timing
                else:
                    previous = best.get(key, timing)
                    best[key] = timing | {name: min(timing[name], previous[name]) for name in _TIME_KEYS}
                    best[key]["rounds_us"] = [*previous.get("rounds_us", []), timing["median_us"]]
                if isinstance(timing, str) or timing["median_us"] > _LONG_RUN_US:
                    active.remove(key)
            active.reverse()
        return best

    def _time_once(self, model: BenchmarkModel, engine: Engine, seconds: float) -> Timing | str:
        warmup_seconds = seconds * _WARMUP_FRACTION
        if engine.runtime != "tflrun":
            request = "time", model.path, model.inputs, engine.kernels, engine.threads, warmup_seconds, seconds
            timing: Timing | str = self._get_worker(engine.runtime).run_request(*request)
            return timing
        flags = [f"--threads={engine.threads}", "--runs=1", f"--min-time={seconds:f}"]
        flags += ["--warmup=0", f"--warmup-time={warmup_seconds:f}"]
        flags.append("--keep-inputs")  # the baselines preserve inputs too
        if engine.kernels != "default":
            flags.append(f"--isa={engine.kernels}")
        return self.run_bench(model.path, *self._save_inputs(model), *flags)

    def run_bench(self, *arguments: str | Path) -> Timing | str:
        """Returns the parsed JSON output of `tflrun bench`, or its error message."""
        process = subprocess.run([self._tflrun_path, "bench", "--json", *arguments], capture_output=True, text=True)
        if process.returncode:
            error = (
                process.stderr.strip().rpartition("\n")[2].removeprefix("tflrun: ").removeprefix(f"{arguments[0]}: ")
            )
            return error or f"exited with status {process.returncode}"
        return dict(json.loads(process.stdout))

    def profile_operators(self, model: BenchmarkModel) -> list[Timing]:
        """Returns the `operators` of `tflrun bench --profile` on one thread, or an empty list on failure."""
        flags = "--profile", "--threads=1", f"--runs={self._round_count}", f"--min-time={self._seconds:f}"
        result = self.run_bench(model.path, *self._save_inputs(model), *flags)
        return [] if isinstance(result, str) else list(result["operators"])

    def time_first_load(self, model: BenchmarkModel) -> tuple[float, float] | None:
        """Returns the minimum load times in microseconds of tflrun and LiteRT, over interleaved new processes."""
        script = Path(__file__).with_name("first_load.py")
        input_files = self._save_inputs(model)
        tflrun_times: list[float] = []
        litert_times: list[float] = []
        for _ in range(2 * self._round_count):
            result = self.run_bench(model.path, *input_files, "--threads=1", "--runs=1", "--warmup=0")
            process = subprocess.run([os.environ[PYTHON_VARIABLES["litert"]], script, model.path], capture_output=True)
            if isinstance(result, str) or process.returncode:
                return None
            tflrun_times.append(result["load_us"])
            litert_times.append(float(process.stdout))
        return min(tflrun_times), min(litert_times)

    def time_process(self, model: BenchmarkModel) -> tuple[float, int | None] | None:
        """Returns the minimum time in seconds and the peak memory in bytes of a process that runs `model` once."""
        arguments = [model.path, *self._save_inputs(model)]
        times = []
        # A child's ru_maxrss includes this Python process's memory, so use the peak that tflrun reports.
        result = self.run_bench(*arguments, "--runs=1", "--warmup=0")
        if isinstance(result, str):
            self.failures[model.name, "tflrun"] = result
            return None
        for _ in range(self._round_count):
            start = perf_counter()
            subprocess.run([self._tflrun_path, "run", *arguments], capture_output=True, check=True)
            times.append(perf_counter() - start)
        return min(times), result.get("peak_memory_bytes")

    def measure_arena(self, model: BenchmarkModel) -> int | None:
        """Returns the bytes of tflrun's arena on one thread, with inputs that are overwritten as in TFLite Micro."""
        _show_progress(model.name)
        result = self.run_bench(model.path, *self._save_inputs(model), "--threads=1", "--runs=1", "--warmup=0")
        if isinstance(result, str):
            self.failures[model.name, "tflrun"] = result
            return None
        return int(result["arena_bytes"])

    def get_runtime_shapes(self, model: BenchmarkModel) -> list[list[int]]:
        """Returns the run-time shapes of the main subgraph's tensors in LiteRT, or an empty list on failure."""
        shapes = self._get_worker("litert").run_request("shapes", model.path, model.inputs)
        return [] if isinstance(shapes, str) else list(shapes)

    def measure_micro_arena(self, model: BenchmarkModel) -> dict[str, int]:
        """Returns the total, head and tail sizes in bytes of TFLite Micro's arena, or an empty dict on failure."""
        sizes = self._get_worker("micro").run_request(model.path) if find_spec("tflite_micro") else {}
        return {} if isinstance(sizes, str) else dict(sizes)

    def _save_inputs(self, model: BenchmarkModel) -> list[Path]:
        input_files = [self.work_directory / f"input_{index}.npy" for index in range(len(model.inputs))]
        for file, values in zip(input_files, model.inputs, strict=True):
            np.save(file, values[None])
        return input_files

    def _get_worker(self, runtime: str) -> Worker:
        if runtime not in self._workers:
            if runtime == "openvino":
                self._workers[runtime] = Worker("litert", "benchmarks.openvino_baseline")
            else:
                self._workers[runtime] = Worker(runtime, "benchmarks.baseline")
        return self._workers[runtime]

    def close(self) -> None:
        """Stops the workers."""
        _show_progress("")
        for worker in self._workers.values():
            worker.close()


def _show_progress(name: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{ascii(name)[1:-1]}", end="", file=sys.stderr, flush=True)
