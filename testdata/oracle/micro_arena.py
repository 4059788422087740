"""Measures the arena of the TFLite Micro wheel for the operator cases and for other cases.

Usage: `python -m oracle.micro_arena [CASE_DIRECTORY...] > micro_arena.csv`.
Each model that the wheel allocates gets a row.
"""

import bisect
import importlib
import os
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

_runtime = importlib.import_module("tflite_micro.python.tflite_micro.runtime")

_ALIGNMENT_BYTES = 16
_MAX_ARENA_BYTES = 1 << 24
_MAX_PLANNER_BYTES = 1 << 14


def _allocate(model: bytes, arena_bytes: int) -> str | None:
    """Returns the wheel's allocation report, or None on failure. A child process contains the crashes."""
    with tempfile.TemporaryFile() as log:
        if os.fork() == 0:
            os.dup2(log.fileno(), sys.stderr.fileno())
            try:
                _runtime.Interpreter.from_bytes(model, arena_size=arena_bytes).print_allocations()
                os._exit(0)
            finally:
                os._exit(1)
        if os.wait()[1] != 0:
            return None
        log.seek(0)
        return log.read().decode()


def _find_min_arena_bytes(model: bytes, total_bytes: int) -> int:
    """Returns the smallest aligned arena size, from `total_bytes` up, with which AllocateTensors succeeds."""
    first_size = total_bytes + -total_bytes % _ALIGNMENT_BYTES
    if _allocate(model, first_size):
        return first_size
    sizes = range(first_size, first_size + _MAX_PLANNER_BYTES, _ALIGNMENT_BYTES)
    return sizes[bisect.bisect_left(sizes, True, key=lambda size: _allocate(model, size) is not None)]


def _read_models(case_directories: list[str]) -> Iterator[tuple[str, bytes]]:
    for path in sorted((Path(__file__).parent.parent / "ops").glob("*.zip")):
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if name.endswith("/model.tflite") and f"{Path(name).parent}/tflm/output_0.npy" in archive.namelist():
                    yield Path(name).parent.name, archive.read(name)
    for directory in map(Path, case_directories):
        yield directory.name, (directory / "model.tflite").read_bytes()


def main() -> None:
    """Prints the table."""
    print("case,model_crc32,head_bytes,total_bytes,min_arena_bytes", flush=True)
    for name, model in _read_models(sys.argv[1:]):
        if report := _allocate(model, _MAX_ARENA_BYTES):
            sizes = {key: int(value) for key, value in re.findall(r"Arena allocation (\w+) (\d+)", report)}
            min_arena_bytes = _find_min_arena_bytes(model, sizes["total"])
            print(f"{name},{zlib.crc32(model):08x},{sizes['head']},{sizes['total']},{min_arena_bytes}", flush=True)


if __name__ == "__main__":
    main()
