"""Compares tflrun with LiteRT on language models: `python -m benchmarks.language_model MODEL...`.

A model has the signatures prefill_N and decode of litert-torch. Each runtime prefills N tokens, and then generates.
"""

import argparse
import json
import operator
import os
import re
import subprocess
import sys
import tempfile
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import ROOT, language_model_litert
from benchmarks.language_model_litert import CACHE_PREFIX, build_inputs
from benchmarks.report import TableRow, format_table

_MEGABYTE = 1e6


def _run_process(command: list[Any], thread_count: int = 1) -> tuple[str, str, float]:
    """Returns the stdout, the stderr and the peak resident memory in bytes of a command."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        environment = os.environ | {"OPENBLAS_NUM_THREADS": str(thread_count)}
        process = subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=stderr, cwd=ROOT, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise SystemExit(f"{command[0]} exited with status {process.returncode}: {stderr.read()}")
        return stdout.read(), stderr.read(), 1024 * usage.ru_maxrss


def _run_worker(thread_count: int, *arguments: Any) -> dict[str, Any]:
    stdout, _, _ = _run_process([sys.executable, "-m", language_model_litert.__name__, *arguments], thread_count)
    result: dict[str, Any] = json.loads(stdout)
    return result


def _save_inputs(path: Path, shapes: dict[str, list[int]], tokens: list[int], position: int) -> Path:
    np.savez(path, allow_pickle=False, **build_inputs(shapes, tokens, position))
    return path


def _time_tflrun(
    binary_directory: Path, model: Path, thread_count: int, token_count: int, litert: dict[str, Any]
) -> dict[str, Any]:
    """Repeats the measurements of the LiteRT worker, whose result has the prompt and the input shapes."""
    prompt, prefill_key = litert["prompt"], litert["prefill_key"]
    command = [binary_directory / "generate", f"-threads={thread_count}", f"-count={token_count}", model, *prompt]
    stdout, stderr, peak_bytes = _run_process(command)
    prefill_inputs = _save_inputs(binary_directory / "prefill.npz", litert["prefill_shapes"], prompt[:-1], 0)
    decode_inputs = _save_inputs(binary_directory / "decode.npz", litert["decode_shapes"], prompt[-1:], len(prompt) - 1)

    def bench(run_count: int, *arguments: Any) -> Any:
        flags = [f"--feedback={CACHE_PREFIX}*={CACHE_PREFIX}*", "--numerics=xnnpack", f"--threads={thread_count}"]
        flags += [f"--runs={run_count}", "--warmup=1", "--profile", "--json"]
        return json.loads(_run_process([binary_directory / "tflrun", "bench", model, *arguments, *flags])[0])

    prefill = bench(language_model_litert.PREFILL_COUNT, prefill_inputs, f"--signature={prefill_key}")
    initializer = f"--init-signature={prefill_key}", f"--init-input={prefill_inputs}"
    decode = bench(token_count, decode_inputs, "--signature=decode", *initializer)
    products = [op for op in prefill["operators"] if op["name"] == "FULLY_CONNECTED"]
    product_us = sum(operator["median_us"] for operator in products)
    return {
        "tokens": list(map(int, stdout.split())),
        "load": float(re.findall(r"load ([\d.]+) s", stderr)[0]),
        "prefill": prefill["min_us"] / 1e6,
        "token": decode["min_us"] / 1e6,
        "peak_bytes": peak_bytes,
        "limit_fraction": sum(op.get("limit_share", 0) * op["median_us"] for op in products) / product_us,
    }


def _compare(binary_directory: Path, model: Path, thread_count: int, args: argparse.Namespace) -> TableRow:
    """Alternates the runtimes, and returns the minimum of each time."""
    litert_rounds, tflrun_rounds = [], []
    for _ in range(args.rounds):
        litert_rounds.append(_run_worker(1, "generate", model, thread_count, args.tokens))
        tflrun_rounds.append(_time_tflrun(binary_directory, model, thread_count, args.tokens, litert_rounds[0]))
    row: TableRow = {"model": model.name, "threads": thread_count}
    for metric in "prefill", "token", "load":
        tflrun_seconds = min(result[metric] for result in tflrun_rounds)
        row[f"{metric}_ms"] = 1e3 * tflrun_seconds
        row[f"{metric}_speedup"] = min(result[metric] for result in litert_rounds) / tflrun_seconds
    row["peak_MB"] = min(result["peak_bytes"] for result in tflrun_rounds) / _MEGABYTE
    row["LiteRT_peak_MB"] = min(result["peak_bytes"] for result in litert_rounds) / _MEGABYTE
    row["multiply_limit_%"] = 100 * max(result["limit_fraction"] for result in tflrun_rounds)
    # A token reads nearly all of the file once.
    bytes_per_second = model.stat().st_size / min(result["token"] for result in tflrun_rounds)
    bandwidth = max(_run_worker(thread_count, "bandwidth")["bytes_per_second"] for _ in range(args.rounds))
    row["bandwidth_%"] = 100 * bytes_per_second / bandwidth
    are_equal = map(operator.eq, tflrun_rounds[0]["tokens"], litert_rounds[0]["tokens"], strict=True)
    equal_count = sum(takewhile(bool, are_equal))
    row["equal_tokens"] = f"{equal_count} of {args.tokens}"
    return row


def main() -> None:
    """Prints a Markdown table. A speedup is LiteRT's time divided by tflrun's."""
    parser = argparse.ArgumentParser(prog="benchmarks.language_model", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="thread counts (default: 1 2)")
    parser.add_argument("--rounds", type=int, default=3, help="timing rounds per runtime (default: 3)")
    parser.add_argument("--tokens", type=int, default=16, help="tokens to generate (default: 16)")
    parser.add_argument("--binaries", type=Path, metavar="DIR", help="has tflrun and generate (default: build them)")
    args = parser.parse_args()
    if min(args.rounds, args.tokens, *args.threads) < 1:
        parser.error("--rounds, --tokens and --threads must be at least 1")
    with tempfile.TemporaryDirectory() as directory:
        if args.binaries:
            for name in "tflrun", "generate":
                (Path(directory) / name).symlink_to(args.binaries.absolute() / name)
        else:
            _run_process(["go", "build", "-o", directory, "./cmd/tflrun", "./examples/generate"])
        rows = [
            _compare(Path(directory), model.absolute(), thread_count, args)
            for model in args.models
            for thread_count in args.threads
        ]
    print(*format_table(rows), sep="\n")


if __name__ == "__main__":
    main()
