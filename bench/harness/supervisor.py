"""Measures in a child process, so that no row can take the later ones with it.

A kernel that faults spoils its process's CUDA context for good, and one that hangs never gives the
thread back. Either way the row is marked as failed, and a new child goes on with the next.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from harness.errors import SetupError, describe
from harness.options import Options
from harness.report import Report, Row, Table


@dataclass(frozen=True)
class _Begun:
    table: Table
    name: str


class Channel:
    """The child's line to its parent."""

    def __init__(self, pipe: Connection, options: Options, earlier: Report, scratch: Path) -> None:
        self._pipe, self._options, self._earlier = pipe, options, earlier
        self.scratch = scratch
        """A folder that the parent removes, however its children end."""

    def describe(self, machine: Mapping[str, object]) -> None:
        """Reports the set-up."""
        self._pipe.send(machine)

    def wants(self, table: Table, name: str) -> bool:
        """Whether a row is selected, and no earlier child has tried it."""
        return self._options.selects(table.section, name) and not self._earlier.has(table, name)

    def add(self, table: Table, name: str, measure: Callable[[], Row]) -> Row | None:
        """Measures and reports a row, if it is wanted."""
        if not self.wants(table, name):
            return None
        self._pipe.send(_Begun(table, name))
        try:
            row = measure()
        except Exception as error:  # noqa: BLE001 (the other rows must still run)
            row = Row.failure(name, describe(error))
        self._pipe.send(row)
        return row


Work = Callable[[Options, Channel], None]


def supervise(work: Work, options: Options, report: Report) -> None:
    """Fills the report. `work` is a function of a module, since a new interpreter has to find it."""
    # A forked process cannot use CUDA.
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(prefix="deltastep-bench-") as scratch:
        while True:
            pipe, childs_end = context.Pipe(duplex=False)
            arguments = (work, childs_end, options, report, Path(scratch))
            child = context.Process(target=_serve, args=arguments)
            child.start()
            childs_end.close()
            try:
                if _listen(pipe, options.row_limit_s, report):
                    child.join(options.row_limit_s)  # A profiler writes its results at the exit.
                    return
            finally:
                child.kill()
                child.join()


def _serve(work: Work, pipe: Connection, options: Options, earlier: Report, scratch: Path) -> None:
    try:
        work(options, Channel(pipe, options, earlier, scratch))
        pipe.send(None)
    except (SetupError, ModuleNotFoundError, OSError) as error:
        pipe.send(SetupError(describe(error)))
    except KeyboardInterrupt:
        os._exit(1)  # The parent has it too, and reports it.


def _listen(pipe: Connection, limit_s: int, report: Report) -> bool:
    """Follows one child, and says whether it came to the end."""
    begun: _Begun | None = None
    rows_before = report.row_count
    try:
        while pipe.poll(limit_s):
            match pipe.recv():
                case None:
                    return True
                case SetupError() as error:
                    raise error
                case _Begun() as next_row:
                    begun = next_row
                case Row() as row if begun:
                    report.add(begun.table, row)
                    begun = None
                case machine:
                    report.describe(machine)
        cause = f"gave no answer in {limit_s} s (see --row-limit-s)"
    except EOFError:
        cause = "crashed"
    error_text = f"the measuring process {cause}"
    if begun:
        report.add(begun.table, Row.failure(begun.name, error_text))
    if report.row_count == rows_before:
        raise SetupError(f"{error_text} before it began a row")  # So would the next.
    return False
