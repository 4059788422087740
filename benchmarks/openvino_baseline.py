"""The worker process that measures OpenVINO, in LiteRT's environment. oracle.runtimes.Worker starts it."""

from functools import lru_cache, partial
from pathlib import Path
from time import perf_counter
from typing import Any

import openvino

from benchmarks.baseline import measure_latency
from oracle.worker import Arrays, serve


@lru_cache(maxsize=1)  # compiling takes longer than a round
def _compile_model(path: Path, shapes: tuple[tuple[int, ...], ...], thread_count: int) -> tuple[Any, float]:
    """Returns an inference request for the model, and the load time in seconds."""
    start = perf_counter()
    core = openvino.Core()
    model = core.read_model(path)
    if model.is_dynamic():
        model.reshape({index: list(shape) for index, shape in enumerate(shapes)})
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": thread_count,
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 or float16 on CPUs that have it
    }
    return core.compile_model(model, "CPU", config).create_infer_request(), perf_counter() - start


def _time_model(
    _command: str, path: Path, inputs: Arrays, _kernels: str, thread_count: int, warmup_seconds: float, seconds: float
) -> dict[str, float]:
    request, load_seconds = _compile_model(path, tuple(values.shape for values in inputs), thread_count)
    request.infer(inputs)  # copies the inputs into the request
    invoke = partial(request.infer, share_outputs=True)
    return measure_latency(invoke, warmup_seconds, seconds) | {"load_us": 1e6 * load_seconds}


if __name__ == "__main__":
    serve(_time_model)
