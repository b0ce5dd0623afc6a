"""The page's figures: the latest of each row, with its machine, one to a line of JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from harness.options import SECTIONS

Run = Mapping[str, Any]
"""What `--out` writes."""
Values = dict[str, Any]

_DIGITS = 5


@dataclass
class Entry:
    """A row. Each cell has its numbers beside any `met`, `error` and `note`."""

    section: str
    name: str
    machine: Values
    cells: dict[str, Values]
    figures: Values = field(default_factory=dict)
    note: str = ""
    table: str = ""
    """This, the target and each cell's `text` are kept where the page prints them as they are."""
    target: str = ""

    @staticmethod
    def of(record: Mapping[str, Any]) -> "Entry":
        """Leaves out the samples, the searches, and the paths of our libraries."""
        is_verbatim = record["section"] == "cpu"
        kept = ("met", "error", "note", *(["text"] if is_verbatim else []))
        cells = {
            name: _numbers(cell["figures"]) | {k: cell[k] for k in kept if cell[k] is not None}
            for name, cell in record["cells"].items()
        }
        machine = {k: v for k, v in record["machine"].items() if v and not k.startswith("ours")}
        figures, note = _numbers(record["figures"]), record["note"] or ""
        words = (record["table"], record["target"]) if is_verbatim else ()
        return Entry(record["section"], record["name"], machine, cells, figures, note, *words)

    def get(self, cell: str, figure: str) -> float | None:
        """One contender's figure, if it has one."""
        value: float | None = self.cells.get(cell, {}).get(figure)
        return value


@dataclass
class Figures:
    """All rows, by section."""

    entries: list[Entry]

    @staticmethod
    def parse(text: str) -> "Figures":
        """The inverse of `text`."""
        stored = json.loads(text)
        rows = (row | {"machine": stored["machines"][row["machine"]]} for row in stored["rows"])
        return Figures([Entry(**row) for row in rows])

    def text(self) -> str:
        """Each machine stands once, and rows name it by its number."""
        machines = self.machines()
        rows = [
            {key: value for key, value in asdict(entry).items() if value}
            | {"machine": machines.index(entry.machine)}
            for entry in self.entries
        ]

        def lines(items: list[Values]) -> str:
            return ",\n".join(json.dumps(item, separators=(",", ":")) for item in items)

        return f'{{"machines":[\n{lines(machines)}\n],"rows":[\n{lines(rows)}\n]}}\n'

    def merge(self, run: Run) -> None:
        """Replaces the rows that a run has. A section that it measured whole loses its others."""
        entries = [Entry.of(record) for record in run["rows"]]
        whole = {entry.section for entry in entries}.intersection(run["whole_sections"])
        kept = (entry for entry in self.entries if entry.section not in whole)
        # A later value takes the place of an earlier one, so rows keep their order.
        merged = {(it.section, it.table, it.name): it for it in (*kept, *entries)}
        self.entries = sorted(merged.values(), key=lambda entry: SECTIONS.index(entry.section))

    def machines(self) -> list[Values]:
        """Each once, in the order of the rows."""
        distinct = {repr(sorted(entry.machine.items())): entry.machine for entry in self.entries}
        return list(distinct.values())

    def rows(self, section: str, *globs: str, without: str = "") -> list[Entry]:
        """Those of a section whose names match any of these, or all."""
        return [
            entry
            for entry in self.entries
            if entry.section == section
            and any(fnmatchcase(entry.name, glob) for glob in globs or ["*"])
            and not fnmatchcase(entry.name, without)
        ]

    def row(self, section: str, name: str) -> Entry:
        """One that was not measured has no cells."""
        return next(iter(self.rows(section, name)), Entry(section, name, {}, {}))


def _numbers(figures: Mapping[str, object]) -> Values:
    return {
        name: float(f"{value:.{_DIGITS}g}") if isinstance(value, float) else value
        for name, value in figures.items()
        if isinstance(value, int | float)
    }
