"""Rows as Markdown. Whatever comes from a machine or a file goes through `text`."""

import html
import re
from collections.abc import Callable, Mapping, Sequence

from harness.errors import printable
from harness.page.figures import Entry

NOT_MEASURED = "Not measured yet."
_NAMED_PLACES = 3

Column = Callable[[Entry], str]


def text(value: object) -> str:
    """One line in which nothing is markup, even inside a table."""
    return re.sub(r"([\\`*_\[\]|~#$])", r"\\\1", html.escape(printable(value), quote=False))


def marked(entry: Entry, cell: str, shown: str) -> str:
    """In bold if the cell has missed its target."""
    return f"**{shown}**" if shown and entry.cells.get(cell, {}).get("met") is False else shown


def figure(
    cell: str, name: str, shape: str | Callable[[float], str], is_judged: bool = True
) -> Column:
    """A column of one contender's figure, in a format or through a function."""

    def show(entry: Entry) -> str:
        value = entry.get(cell, name)
        if value is None:
            has_failed = any("error" in entry.cells.get(it, {}) for it in (cell, "all"))
            return "failed" if has_failed else ""
        shown = format(value, shape) if isinstance(shape, str) else shape(value)
        return marked(entry, cell, shown) if is_judged else shown

    return show


def of_row(name: str, shape: str, scale: float = 1) -> Column:
    """A column of a figure that belongs to no contender."""
    return lambda it: format(it.figures[name] * scale, shape) if name in it.figures else ""


def grid(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """A table of cells that are Markdown already."""
    rows = ["| " + " | ".join(line) + " |" for line in (header, *lines)]
    rows.insert(1, "|---" * len(header) + "|")
    return "\n".join(rows) if lines else NOT_MEASURED


def table(entries: Sequence[Entry], columns: Mapping[str, Column]) -> str:
    """A line for each row, and then their errors and notes. Mixed machines get a column."""
    if len({hardware(entry) for entry in entries}) > 1:
        columns = {**columns, "Machine": hardware}
    lines = [[column(entry) for column in columns.values()] for entry in entries]
    return grid(list(columns), lines) + remarks(entries)


def hardware(entry: Entry) -> str:
    """The card, or else the processor."""
    return text(entry.machine.get("card") or entry.machine.get("processor", ""))


def remarks(entries: Sequence[Entry]) -> str:
    """A list of errors and notes, each once with the rows that have it."""
    places: dict[str, list[str]] = {}
    for entry in entries:
        if entry.note:
            places.setdefault(entry.note, []).append(entry.name)
        for name, cell in entry.cells.items():
            if remark := cell.get("error") or cell.get("note"):
                places.setdefault(remark, []).append(f"{entry.name} ({name})")
    items = [f"\n- For {_some(where)}: {text(what)}" for what, where in places.items()]
    return "\n" + "".join(items) if items else ""


def _some(places: Sequence[str]) -> str:
    rest = len(places) - _NAMED_PLACES
    return text(", ".join(places[:_NAMED_PLACES])) + (f" and {rest} more" if rest > 0 else "")
