"""The worker of benchmarks.language_model. It prints LiteRT's measurements, or the memory bandwidth, as JSON."""

import json
import math
import re
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

CACHE_PREFIX = "kv_cache_"
PREFILL_COUNT = 3


def build_inputs(shapes: dict[str, list[int]], tokens: list[int], position: int) -> dict[str, np.ndarray]:
    """Returns the inputs of a signature, other than the cache, for `tokens` that start at `position`."""
    positions = position + np.arange(len(tokens), dtype=np.int32)
    inputs: dict[str, np.ndarray] = {
        "tokens": np.array(tokens, np.int32).reshape(shapes["tokens"]),
        "input_pos": positions,
    }
    if "mask" in shapes:
        is_visible = np.arange(shapes["mask"][-1]) <= positions[:, None]
        inputs["mask"] = np.where(is_visible, 0, -np.inf).astype(np.float32).reshape(shapes["mask"])
    return inputs


def _read_status_bytes(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _time_call(function: Callable[[], object]) -> float:
    start = perf_counter()
    function()
    return perf_counter() - start


class _Signature:
    """Runs a signature. Only the invocation is timed, not the copies of the cache into and out of it."""

    def __init__(self, interpreter: Interpreter, key: str) -> None:
        runner = interpreter.get_signature_runner(key)
        self._wrapper, self._subgraph = interpreter._interpreter, runner._subgraph_index
        self._wrapper.AllocateTensors(self._subgraph)
        self._inputs, self._outputs = runner.get_input_details(), runner.get_output_details()
        self.shapes = {name: detail["shape"].tolist() for name, detail in self._inputs.items()}

    def get_output(self, name: str) -> np.ndarray:
        """Returns an output without copying it."""
        output: np.ndarray = self._wrapper.tensor(self._wrapper, self._outputs[name]["index"], self._subgraph)
        return output

    def run(self, tokens: list[int], position: int, previous: _Signature | None) -> float:
        """Takes the cache from the outputs of `previous`, or zeros it, and returns the seconds of the invocation."""
        values = build_inputs(self.shapes, tokens, position)
        for name, detail in self._inputs.items():
            tensor = self._wrapper.tensor(self._wrapper, detail["index"], self._subgraph)
            tensor[...] = values[name] if name in values else previous.get_output(name) if previous else 0
        return _time_call(lambda: self._wrapper.Invoke(self._subgraph))


def _generate(path: str, thread_count: int, token_count: int) -> dict[str, Any]:
    baseline_bytes, start = _read_status_bytes("VmRSS"), perf_counter()
    interpreter = Interpreter(model_path=path, num_threads=thread_count)
    prefill_key = next(key for key in interpreter.get_signature_list() if key.startswith("prefill"))
    prefill, decode = _Signature(interpreter, prefill_key), _Signature(interpreter, "decode")
    load_seconds = perf_counter() - start
    prompt = np.random.default_rng(0).integers(100, 1000, math.prod(prefill.shapes["tokens"]) + 1).tolist()
    prefill_seconds = [prefill.run(prompt[:-1], 0, None) for _ in range(PREFILL_COUNT)]
    tokens, token_seconds = prompt[-1:], []
    for index in range(token_count):
        token_seconds.append(decode.run(tokens[-1:], len(prompt) - 1 + index, decode if index else prefill))
        tokens.append(int(decode.get_output("logits").argmax()))
    return {
        "prompt": prompt,
        "tokens": tokens[1:],
        "prefill_key": prefill_key,
        "prefill_shapes": prefill.shapes,
        "decode_shapes": decode.shapes,
        "load": load_seconds,
        "prefill": min(prefill_seconds),
        "token": min(token_seconds),
        "peak_bytes": _read_status_bytes("VmHWM") - baseline_bytes,
    }


def _measure_bandwidth() -> dict[str, float]:
    """Times a BLAS matrix-vector product, which reads several rows at once, on a matrix that exceeds the caches."""
    matrix, vector = np.ones((2048, 32768), np.float32), np.ones(32768, np.float32)
    return {"bytes_per_second": matrix.nbytes / min(_time_call(lambda: matrix @ vector) for _ in range(8))}


if __name__ == "__main__":
    if sys.argv[1] == "bandwidth":
        print(json.dumps(_measure_bandwidth()))
    else:
        print(json.dumps(_generate(sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))))
