"""Runs one row: each contender's search, then all the winners side by side."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass

from harness.errors import describe
from harness.report import Cell
from harness.search import Contender, Search
from harness.timing import Timer, Timing, Walk

Entrants = Mapping[str, Callable[[], Contender]]


@dataclass(frozen=True)
class Race:
    """A cell for every entrant, and a walk and its timing for those that passed their check."""

    cells: dict[str, Cell]
    walks: dict[str, Walk]
    timings: dict[str, Timing]
    searches: dict[str, Search]
    """These own the buffers that the walks use."""


def race(entrants: Entrants, layers: int, timer: Timer, replays: int) -> Race:
    """Measures the entrants. One that fails, even to set itself up, costs only its own cell."""
    cells, searches, walks = {}, {}, {}
    for name, set_up in entrants.items():
        try:
            search = searches[name] = Search(set_up(), layers, timer)
        except Exception as error:  # noqa: BLE001 (a peer may raise anything)
            cells[name] = Cell.failure(describe(error))
            continue
        cell = cells[name] = Cell("")
        errors = [trial.error for trial in search.trials if trial.error]
        if search.best and search.walk:
            walks[name] = search.walk
            cell.figures = {"settings": search.best.settings, "checks": search.best.checks}
            if errors:
                cell.note = f"{len(errors)} of {len(search.trials)} settings failed: {errors[0]}"
        else:
            cell = cells[name] = Cell.failure(errors[0])
        cell.figures["trials"] = [asdict(trial) for trial in search.trials]

    timings = dict(zip(walks, timer.time(list(walks.values()), replays), strict=True))
    for name, timing in timings.items():
        cells[name].text = f"{timing.median_us:.2f}±{timing.spread_us:.2f}"
        cells[name].figures |= asdict(timing)
    return Race(cells, walks, timings, searches)
