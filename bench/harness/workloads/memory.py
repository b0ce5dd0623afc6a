"""The memory that one slot takes beyond its two banks of state.

This is the library's own footprint, summed over device memory, pinned memory and the host arena.
It leaves out what the driver keeps for the context and the code.
"""

from functools import partial

from harness.delta import Shape
from harness.report import Cell, Row, Table
from harness.session import Session

_SHAPES = (Shape("kda", 1, 32), Shape("gdn", 1, 32))
_TARGET_BYTES = 1 << 20


def run(session: Session) -> None:
    """Asks every column of ours for its footprint."""
    table = Table("memory", "Memory for one slot beyond the two banks: KiB")
    for shape in _SHAPES:
        session.add(table, shape.name, partial(_measure, session, shape))


def _measure(session: Session, shape: Shape) -> Row:
    row = Row(shape.name, {}, f"<= {_TARGET_BYTES // 1024}")
    for column in session.columns:
        sizes = column.device.shim.footprint(shape)
        total_bytes = sizes["device_bytes"] + sizes["pinned_bytes"] + sizes["arena_bytes"]
        extra_bytes = total_bytes - sizes["state_bytes"]
        figures: dict[str, object] = {**sizes, "extra_bytes": extra_bytes}
        met = extra_bytes <= _TARGET_BYTES
        row.cells[column.name] = Cell(f"{extra_bytes / 1024:.0f}", figures, met)
    return row
