"""The worker process that measures one baseline runtime in its environment. oracle.runtimes.Worker starts it."""

import os
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from time import perf_counter

from oracle.worker import FACTORY_IMPORTERS, Arrays, InterpreterFactory, create_micro_interpreter, serve, set_inputs

_MIN_BATCH_SECONDS = 20e-6
_MICRO_ARENA_BYTES = 1 << 28


def _sample_seconds(invoke: Callable[[], object], seconds: float) -> list[float]:
    """Times `invoke` repeatedly for `seconds`, at least once. Short calls are batched to amortize timer overhead."""
    samples: list[float] = []
    batch_size = 1
    deadline = perf_counter() + seconds
    while not samples or perf_counter() < deadline:
        start = perf_counter()
        for _ in repeat(None, batch_size):
            invoke()
        elapsed = perf_counter() - start
        samples.append(elapsed / batch_size)
        if elapsed < _MIN_BATCH_SECONDS:
            batch_size *= 2
    return samples


def measure_latency(invoke: Callable[[], object], warmup_seconds: float, seconds: float) -> dict[str, float]:
    """Returns the median and the minimum time of `invoke` after a warm-up, under the keys of `tflrun bench --json`."""
    _sample_seconds(invoke, warmup_seconds)
    samples = _sample_seconds(invoke, seconds)
    return {"median_us": 1e6 * statistics.median(samples), "min_us": 1e6 * min(samples)}


def _time_model(
    create_interpreter: InterpreterFactory,
    path: Path,
    inputs: Arrays,
    kernels: str,
    thread_count: int,
    warmup_seconds: float,
    seconds: float,
) -> dict[str, float]:
    model = path.read_bytes()
    start = perf_counter()
    interpreter = create_interpreter(model, kernels, thread_count)
    interpreter.AllocateTensors()
    load_seconds = perf_counter() - start
    set_inputs(interpreter, inputs)
    return measure_latency(interpreter.Invoke, warmup_seconds, seconds) | {"load_us": 1e6 * load_seconds}


def _get_runtime_shapes(create_interpreter: InterpreterFactory, path: Path, inputs: Arrays) -> list[list[int]]:
    model = path.read_bytes()
    interpreter = create_interpreter(model, "reference", 1)
    interpreter.AllocateTensors()
    set_inputs(interpreter, inputs)
    interpreter.Invoke()
    return [list(map(int, interpreter.TensorSize(index, 0))) for index in range(interpreter.NumTensors(0))]


def _measure_micro_arena(path: Path) -> dict[str, int]:
    interpreter = create_micro_interpreter(path.read_bytes(), _MICRO_ARENA_BYTES)
    with tempfile.TemporaryFile("w+") as log:
        saved_stderr = os.dup(sys.stderr.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
        interpreter.print_allocations()  # the API reports the sizes only on stderr
        os.dup2(saved_stderr, sys.stderr.fileno())
        os.close(saved_stderr)
        log.seek(0)
        return {part: int(size) for part, size in re.findall(r"Arena allocation (\w+) (\d+) bytes", log.read())}


if __name__ == "__main__":
    if sys.argv[1] == "micro":
        serve(_measure_micro_arena)
    else:
        create_interpreter = FACTORY_IMPORTERS[sys.argv[1]]()
        handlers = dict[str, Callable[..., object]](time=_time_model, shapes=_get_runtime_shapes)
        serve(lambda command, *request: handlers[command](create_interpreter, *request))
