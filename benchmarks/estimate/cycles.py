"""Weights basic blocks by their cycles in llvm-mca's model of a core."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from benchmarks.estimate.cores import Core
from benchmarks.estimate.emulation import Block, run_tool

_ITERATION_COUNT = 16
# A block with a smaller fraction of its model's instructions is not simulated, and counts one cycle per instruction.
_MIN_SIMULATED_FRACTION = 1e-5
# In a stripped library, executed blocks that are at most this far apart count as one function.
_MAX_FUNCTION_GAP_BYTES = 64

Words = tuple[int, ...]


@dataclass
class Cost:
    """The cost of one invocation, or of one function's part in it."""

    instruction_count: int = 0
    cycle_count: float = 0


Profile = dict[str, Cost]  # by function name


def sum_costs(profile: Profile) -> Cost:
    """Returns the cost of all functions."""
    costs = profile.values()
    return Cost(sum(cost.instruction_count for cost in costs), sum(cost.cycle_count for cost in costs))


def disassemble(words: Collection[int]) -> dict[int, str]:
    """Returns the GNU syntax of each instruction word."""
    listing = "".join(" ".join(map(hex, word.to_bytes(4, "little"))) + "\n" for word in words)
    output = run_tool("llvm-mc-19", "--disassemble", "-triple=aarch64", "-mattr=+all", stdin=listing)
    lines = [line.split("//")[0].strip() for line in output.splitlines()]
    return dict(zip(words, (line for line in lines if line and not line.startswith(".")), strict=True))


def simulate_blocks(core: Core, blocks: Collection[Words]) -> dict[Words, float]:
    """Returns the cycles of each block when it repeats, with all data in the L1 cache and all branches predicted."""
    syntax = disassemble({word for words in blocks for word in words})
    for word, text in syntax.items():
        # llvm-mca charges 100 cycles for a call, but the callee's blocks are counted separately.
        syntax[word] = re.sub(r"^bl(r?)\b", r"b\1", text)

    def count_cycles(iteration_count: int) -> list[int]:
        regions = (
            "\n".join(["# LLVM-MCA-BEGIN", *map(syntax.__getitem__, words), "# LLVM-MCA-END\n"]) for words in blocks
        )
        report = run_tool(
            "llvm-mca-19",
            *("-mtriple=aarch64", f"-mcpu={core.mca_cpu}", f"-iterations={iteration_count}"),
            *("-instruction-info=false", "-resource-pressure=false"),
            "-skip-unsupported-instructions=lack-sched",  # some models lack the atomic instructions
            stdin="".join(regions),
        )
        return [int(count) for count in re.findall(r"Total Cycles: +(\d+)", report)]

    # The difference between two runs excludes the cycles that fill and drain the pipeline.
    runs = zip(blocks, count_cycles(_ITERATION_COUNT // 2), count_cycles(_ITERATION_COUNT), strict=True)
    return {words: (long_run - short_run) / (_ITERATION_COUNT // 2) for words, short_run, long_run in runs}


def compute_profiles(core: Core, models: Sequence[Sequence[Block]]) -> list[Profile]:
    """Returns the profile of each model, given its executed blocks."""
    models = [_join_split_blocks(blocks) for blocks in models]
    hot_blocks = [set(_find_hot_blocks(blocks)) for blocks in models]
    block_cycles = simulate_blocks(core, set[Words]().union(*hot_blocks))
    profiles = []
    for blocks, hot in zip(models, hot_blocks, strict=True):
        profile = defaultdict[str, Cost](Cost)
        for function, block in _name_functions(blocks):
            cycle_count = block_cycles[block.words] if block.words in hot else len(block.words)
            profile[function].instruction_count += block.execution_count * len(block.words)
            profile[function].cycle_count += block.execution_count * cycle_count
        profiles.append(dict(profile))
    return profiles


def _is_branch(word: int) -> bool:
    """Reports whether an instruction belongs to A64's group of branches, exceptions and system instructions."""
    return word >> 26 & 0b111 == 0b101


def _join_split_blocks(blocks: Sequence[Block]) -> list[Block]:
    """Extends each block to its branch. Where QEMU splits one depends on the addresses, and so would the estimate."""
    by_address: dict[int, Block] = {}
    counts = Counter[int]()
    for block in blocks:
        by_address[block.address] = block
        counts[block.address] += block.execution_count
    joined = []
    for address, block in sorted(by_address.items()):
        count, words = counts[address], block.words
        while not _is_branch(words[-1]) and counts[next_address := address + 4 * len(words)] >= count > 0:
            counts[next_address] -= count
            words += by_address[next_address].words
        if count > 0:
            joined.append(replace(block, execution_count=count, words=words))
    return joined


def _find_hot_blocks(blocks: Sequence[Block]) -> Iterator[Words]:
    threshold = _MIN_SIMULATED_FRACTION * sum(block.execution_count * len(block.words) for block in blocks)
    return (block.words for block in blocks if block.execution_count * len(block.words) >= threshold)


def _name_functions(blocks: Sequence[Block]) -> Iterator[tuple[str, Block]]:
    """Pairs each block with its symbol, or else with the start address of the contiguous code that contains it."""
    start = end = 0
    for block in sorted(blocks, key=lambda block: block.address):
        if block.address > end + _MAX_FUNCTION_GAP_BYTES:
            start = block.address
        end = max(end, block.address + 4 * len(block.words))
        yield re.sub(r"^[\w./]*/|\.abi0$", "", block.symbol) or f"code at {start:#x}", block
