"""Benchmark results and targets, and their Markdown and JSON formats."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

Cell = str | int | float | None
TableRow = dict[str, Cell]

_MAX_CELL_LENGTH = 120


@dataclass
class Target:
    """A metric and its bound, which is a maximum unless `is_minimum`. `met` is None if `value` was not measured."""

    metric: str
    value: float | None
    bound: float
    is_minimum: bool
    met: bool | None = field(init=False)

    def __post_init__(self) -> None:
        if self.value is None:
            self.met = None
        else:
            self.met = self.value >= self.bound if self.is_minimum else self.value <= self.bound


@dataclass
class Section:
    """The measurements and targets of one benchmark."""

    title: str
    cases: list[TableRow]
    targets: list[Target]

    def to_json(self) -> dict[str, Any]:
        """Returns the object that `--json` prints for this section."""
        targets = [
            {
                "what": target.metric,
                "value": target.value,
                "bound": target.bound,
                "least": target.is_minimum,
                "met": target.met,
            }
            for target in self.targets
        ]
        return {"title": self.title, "cases": self.cases, "targets": targets}


def _format_cell(cell: Cell) -> str:
    if cell is None:
        return "-"
    if isinstance(cell, str):
        return re.sub(r"([|<\[`*])", r"\\\1", repr(cell[:_MAX_CELL_LENGTH])[1:-1])  # names come from files and runtimes
    if isinstance(cell, int) or abs(cell) >= 1000:
        return f"{cell:,.0f}"
    return f"{cell:.2f}" if abs(cell) < 100 else f"{cell:.1f}"


def format_table(rows: Sequence[TableRow]) -> Iterator[str]:
    """Yields the lines of a Markdown table, padded so that its columns align in a terminal."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    text_rows = [[name.replace("_", " ") for name in columns]] + [
        [_format_cell(row.get(name)) for name in columns] for row in rows
    ]
    widths = [max(3, *map(len, column)) for column in zip(*text_rows, strict=True)]
    alignments = ["<" if any(isinstance(row.get(name), str) for row in rows) else ">" for name in columns]
    text_rows.insert(
        1, ["-" * (width - 1) + {"<": "-", ">": ":"}[align] for width, align in zip(widths, alignments, strict=True)]
    )
    for text_row in text_rows:
        cells = (f"{cell:{align}{width}}" for cell, align, width in zip(text_row, alignments, widths, strict=True))
        yield f"| {' | '.join(cells)} |"


def format_markdown(setup: TableRow, sections: dict[str, Section], failures: list[TableRow]) -> Iterator[str]:
    """Yields the lines of the full report, which ends with the targets."""
    yield from (f"- {name.replace('_', ' ')}: {_format_cell(value)}" for name, value in setup.items())
    result_labels = {True: "met", False: "MISSED", None: "not measured"}
    targets: list[TableRow] = [
        {
            "row": benchmark_name,
            "metric": target.metric,
            "measured": target.value,
            "target": f"{'at least' if target.is_minimum else 'at most'} {target.bound:g}",
            "result": result_labels[target.met],
        }
        for benchmark_name, section in sections.items()
        for target in section.targets
    ]
    tables = [(section.title, section.cases) for section in sections.values()]
    for title, rows in [*tables, ("Could not run", failures), ("Targets", targets)]:
        if rows:
            yield from ("", f"## {title}", "", *format_table(rows))
