"""Short tables for people on standard output, and every figure as JSON."""

import json
import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import printable

TIMES = "µs (median ± half the quartile range)"
_STARTED_S = time.monotonic()


def rates(sms: int) -> str:
    """The end of the title of a table of rates."""
    return f"on {sms} SMs: bytes per clock per SM (µs, measured MHz)"


@dataclass
class Cell:
    """One contender's result. `met` is None where no target applies or its peer did not run."""

    text: str
    figures: dict[str, object] = field(default_factory=dict)
    met: bool | None = None
    error: str | None = None
    note: str | None = None

    @staticmethod
    def failure(error: str) -> "Cell":
        """A contender that has no result."""
        return Cell("failed", error=error)

    def __str__(self) -> str:
        return self.text + {None: "", True: " met", False: " MISSED"}[self.met]


@dataclass
class Row:
    """The contenders' results for one piece of work."""

    name: str
    cells: dict[str, Cell]
    target: str = ""
    note: str | None = None
    figures: dict[str, object] = field(default_factory=dict)


@dataclass
class Table:
    """A section of the report, or a part of one."""

    section: str
    title: str
    rows: list[Row] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        """Whether any contender has no result."""
        return any(cell.error for row in self.rows for cell in row.cells.values())


def print_machine(machine: Mapping[str, object]) -> None:
    """Prints the card, then the rest of the set-up."""
    rest = (f"{key} {value}" for key, value in machine.items() if key != "card" and value)
    _progress("set up")
    print(printable(f"{machine['card']}: {', '.join(rest)}"), flush=True)


def print_progress(section: str, row: Row) -> None:
    """Tells standard error of a finished row, so that a run that is cut short still has a use."""
    cells = "; ".join(f"{name} {cell.error or cell.text}" for name, cell in row.cells.items())
    _progress(f"{section} {row.name}: {cells}")


def _progress(message: str) -> None:
    print(f"[{time.monotonic() - _STARTED_S:4.1f} s] {message}", file=sys.stderr)


def print_table(table: Table) -> None:
    """Prints the table, then its errors and notes."""
    names = list(dict.fromkeys(name for row in table.rows for name in row.cells))
    names.sort(key=lambda name: name.startswith("ours"))
    lines = [["", *names, "target" if any(row.target for row in table.rows) else ""]]
    for row in table.rows:
        lines.append([row.name, *(str(row.cells.get(name, "-")) for name in names), row.target])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"\n{table.title}")
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    for row in table.rows:
        if row.note:
            print(f"  {row.name}: {row.note}")
        for name, cell in row.cells.items():
            if remark := cell.error or cell.note:
                print(f"  {row.name}, {name}: {remark}")
    print(end="", flush=True)


def write_json(path: Path, machine: Mapping[str, object], tables: Sequence[Table]) -> None:
    """Writes the whole report, or leaves the old file as it was."""
    sections: dict[str, dict[str, object]] = {table.section: {} for table in tables}
    for table in tables:
        for row in table.rows:
            sections[table.section][row.name] = {
                "target": row.target or None,
                "note": row.note,
                **row.figures,
                "contenders": {
                    name: {"met": cell.met, "error": cell.error, **cell.figures}
                    for name, cell in row.cells.items()
                },
            }
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    partial.write_text(json.dumps({"machine": machine, "sections": sections}, indent=1) + "\n")
    partial.replace(path)
