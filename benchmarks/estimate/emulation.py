"""Runs tflrun and LiteRT under QEMU, and collects the basic blocks that one invocation executes."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks import ROOT
from benchmarks.benchmark_model import BenchmarkModel
from benchmarks.estimate.cores import Core

_SOURCE_DIRECTORY = Path(__file__).parent
# Go's scheduler runs every 10 ms of the host's clock, so its count depends on the speed of the emulation. An invocation
# calls the runtime only for memmove, memclr and memequal.
_GO_SCHEDULER = re.compile(r"(internal/)?runtime[./](?!mem)|gogo$")


@dataclass(frozen=True)
class Block:
    """A translation block: instructions up to a branch, a page boundary or QEMU's size limit. `symbol` may be empty."""

    execution_count: int
    address: int
    symbol: str
    words: tuple[int, ...]


def run_tool(*command: str | Path, stdin: str = "", **environment: str) -> str:
    """Runs `command` in the repository and returns its output, or exits with its error messages."""
    try:
        result = subprocess.run(
            command, input=stdin, capture_output=True, text=True, cwd=ROOT, env=os.environ | environment
        )
    except FileNotFoundError:
        raise SystemExit(f"{command[0]} is not installed; see docs/arm64.md") from None
    if result.returncode:
        raise SystemExit(f"{command[0]} failed with status {result.returncode}:\n{result.stderr[-2000:]}")
    return result.stdout


class Emulator:
    """Builds the plugin and the guest program on first use, in `work_directory`."""

    def __init__(self, work_directory: Path) -> None:
        self._work_directory = work_directory

    @cached_property
    def _plugin(self) -> Path:
        path = self._work_directory / "block_counts.so"
        run_tool("gcc", "-std=c23", "-O2", "-shared", "-fPIC", _SOURCE_DIRECTORY / "block_counts.c", "-o", path)
        return path

    @cached_property
    def _tflrun_guest(self) -> Path:
        path = self._work_directory / "guest"
        run_tool("go", "build", "-o", path, _SOURCE_DIRECTORY / "guest", GOOS="linux", GOARCH="arm64")
        return path

    def run_tflrun(self, core: Core, models: Sequence[BenchmarkModel]) -> list[list[Block]]:
        """Returns the blocks of each model."""
        options = ("-L", self._create_root(core, "tflrun"), "-E", "GOMAXPROCS=1,GODEBUG=asyncpreemptoff=1")
        results = self._run_guest(core, models, self._tflrun_guest, *options)
        return [[block for block in blocks if not _GO_SCHEDULER.match(block.symbol)] for blocks in results]

    def run_litert(self, core: Core, models: Sequence[BenchmarkModel], sysroot: Path) -> list[list[Block]]:
        """Returns the blocks of each model. `sysroot` holds an ARM64 Python with LiteRT's wheel."""
        overlay = self._create_root(core, "litert")
        for name in ("lib", "usr"):
            (overlay / name).symlink_to(sysroot.resolve() / name)
        return self._run_guest(
            core,
            models,
            overlay / "usr/bin/python3.11",
            *("-L", overlay, "-E", f"PYTHONPATH={ROOT / 'testdata'}"),
            arguments=[_SOURCE_DIRECTORY / "litert_guest.py"],
        )

    def _create_root(self, core: Core, runtime: str) -> Path:
        """Returns a directory for QEMU's -L. Its proc/cpuinfo replaces the host's, which QEMU 7.2 shows otherwise."""
        root = self._work_directory / f"{runtime}_{core.name}"
        (root / "proc").mkdir(parents=True)
        (root / "proc/cpuinfo").write_text(_format_cpuinfo(core))
        return root

    def _run_guest(
        self,
        core: Core,
        models: Sequence[BenchmarkModel],
        program: Path,
        *qemu_options: str | Path,
        arguments: Sequence[Path] = (),
    ) -> list[list[Block]]:
        directories = [self._write_case(model) for model in models]
        counts_path = self._work_directory / "counts.jsonl"
        plugin = f"{self._plugin},output={counts_path}"
        run_tool(
            "qemu-aarch64", "-cpu", core.qemu_cpu, "-plugin", plugin, *qemu_options, program, *arguments, *directories
        )
        return [
            [Block(count, address, symbol, tuple(words)) for count, address, symbol, words in json.loads(line)]
            for line in counts_path.read_text().splitlines()
        ]

    def _write_case(self, model: BenchmarkModel) -> Path:
        directory = self._work_directory / "cases" / model.name
        if not directory.exists():
            directory.mkdir(parents=True)
            (directory / "model.tflite").symlink_to(model.path.resolve())
            for index, values in enumerate(model.inputs):
                np.save(directory / f"input_{index:04}.npy", values)
        return directory


def _format_cpuinfo(core: Core) -> str:
    fields = {
        "Features": core.features,
        "CPU implementer": "0x41",
        "CPU architecture": "8",
        "CPU variant": "0x1",
        "CPU part": f"{core.part_number:#x}",
        "CPU revision": "1",
    }
    description = "".join(f"{name}\t: {value}\n" for name, value in fields.items())
    return "".join(f"processor\t: {index}\n{description}\n" for index in range(os.cpu_count() or 1))
