"""Short tables for people on standard output, and every figure as plain data."""

import os
import platform
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from harness.errors import describe, printable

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

    @staticmethod
    def failure(name: str, error: str) -> "Row":
        """A row in which no contender has a result."""
        return Row(name, {"all": Cell.failure(error)})

    def fill(self, name: str, measure: Callable[[], Cell]) -> None:
        """Adds a contender's cell. If it raises an error, that is its result."""
        try:
            self.cells[name] = measure()
        except Exception as error:  # noqa: BLE001 (the other contenders must still run)
            self.cells[name] = Cell.failure(describe(error))

    @property
    def failed(self) -> bool:
        """Whether any contender has no result."""
        return any(cell.error for cell in self.cells.values())


@dataclass(frozen=True)
class Table:
    """The heading of a section of the report, or of a part of one."""

    section: str
    title: str


@dataclass
class Report:
    """All that has been measured so far."""

    machine: Mapping[str, object] = field(default_factory=dict)
    tables: dict[Table, list[Row]] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        """Whether any contender has no result."""
        return any(row.failed for rows in self.tables.values() for row in rows)

    @property
    def row_count(self) -> int:
        """The rows of all tables."""
        return sum(map(len, self.tables.values()))

    def describe(self, machine: Mapping[str, object]) -> None:
        """Prints the card, then the rest of the set-up, unless they are known."""
        _progress("set up")
        if not self.machine:
            self.machine = machine
            rest = (f"{key} {value}" for key, value in machine.items() if key != "card" and value)
            print(printable(f"{machine['card']}: {', '.join(rest)}"), flush=True)

    def has(self, table: Table, name: str) -> bool:
        """Whether this row has been added."""
        return any(row.name == name for row in self.tables.get(table, ()))

    def add(self, table: Table, row: Row) -> None:
        """Keeps a row that had any contender, and tells standard error of it."""
        if row.cells:
            self.tables.setdefault(table, []).append(row)
            cells = (f"{name} {cell.error or cell.text}" for name, cell in row.cells.items())
            _progress(f"{table.section} {row.name}: {'; '.join(cells)}")

    def print_tables(self) -> None:
        """Prints each table, followed by its errors and notes."""
        for table, rows in self.tables.items():
            print(f"\n{table.title}")
            _print_rows(rows)

    def records(self) -> list[dict[str, object]]:
        """Every row, with its place and its machine."""
        cpu = {"processor": _processor(), "cores": len(os.sched_getaffinity(0))}
        return [
            {
                "section": table.section,
                "table": table.title,
                "machine": cpu if table.section == "cpu" else {**self.machine, **cpu},
                **asdict(row),
            }
            for table, rows in self.tables.items()
            for row in rows
        ]


def write_whole(path: Path, text: str) -> None:
    """Writes a file, or leaves the old one as it was."""
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def _processor() -> str:
    named = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


def _progress(message: str) -> None:
    print(f"[{time.monotonic() - _STARTED_S:4.1f} s] {message}", file=sys.stderr)


def _print_rows(rows: Sequence[Row]) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row.cells))
    names.sort(key=lambda name: name.startswith("ours"))
    lines = [["", *names, "target" if any(row.target for row in rows) else ""]]
    for row in rows:
        lines.append([row.name, *(str(row.cells.get(name, "-")) for name in names), row.target])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    for row in rows:
        if row.note:
            print(f"  {row.name}: {row.note}")
        for name, cell in row.cells.items():
            if remark := cell.error or cell.note:
                print(f"  {row.name}, {name}: {remark}")
