"""The fused delta step on the device, in three sections.

`step` is the whole card beside the peers, with heads of 128. `sms` confines the work to a few SMs,
as on an embedded GPU, where an SM's own rate is the limit and not the memory's: it counts the bytes
of state read plus written, per measured clock and SM. `shapes` has other head sizes and no target.

If launches have become slower during the run (see `timing`), a row of `step` says so and no target
in it is called met. `sms` comes last, because it measures the clock from a second stream.
"""

import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from harness.contenders import sglang
from harness.contenders.floor import Floor
from harness.contenders.ours import Column, Ours
from harness.delta import Problem, Shape
from harness.race import Race, race
from harness.report import Row, Table, print_progress
from harness.search import Contender
from harness.session import Session
from harness.shim import Layer, host_weights

# The speed that we must reach, as a multiple of each peer's. SGLang has no GDN kernel here.
_TARGETS: Mapping[Shape, Mapping[str, float]] = {
    Shape("kda", 1, 16): {"SGLang": 1.5, "FLA": 2},
    Shape("kda", 1, 32): {"SGLang": 1.5, "FLA": 2},
    Shape("kda", 8, 32): {"SGLang": 1.2},
    Shape("kda", 64, 32): {"floor": 1 / 1.15},
    Shape("gdn", 1, 16): {"FLA": 2},
    Shape("gdn", 1, 32): {"FLA": 2},
    Shape("gdn", 8, 32): {},
    Shape("gdn", 64, 32): {"floor": 1 / 1.15},
}
_TARGET_BYTES_PER_CLOCK = 24
_MAX_LAUNCH_DRIFT_US = 0.15
_ROWS = {
    "step": list(_TARGETS),
    "shapes": [
        Shape("kda", 1, 32, 64, 64),
        Shape("kda", 8, 32, 64, 64),
        Shape("gdn", 1, 16, 96, 192),
        Shape("gdn", 8, 16, 96, 192),
        Shape("gdn", 1, 8, 256, 512),
        Shape("gdn", 8, 8, 256, 512),
    ],
    "sms": [
        Shape("kda", 1, 16),
        Shape("kda", 1, 32),
        Shape("kda", 8, 32),
        Shape("kda", 1, 32, 64, 64),
        Shape("kda", 8, 32, 64, 64),
        Shape("gdn", 8, 16, 96, 192),
    ],
}


def run(session: Session) -> list[Table]:
    """A table for each section."""
    options = session.options
    titles = {
        "step": "The step with heads of 128, batch x heads: µs (median ± half the quartile range)",
        "sms": f"The step on {options.sms} SMs: bytes of state per clock per SM (µs, measured MHz)",
        "shapes": "The step with other heads, batch x heads x K x V: µs",
    }
    tables = {section: Table(section, titles[section]) for section in _ROWS}
    for section, shapes in _ROWS.items():
        for shape in (shape for shape in shapes if options.selects(section, shape.name)):
            with ExitStack() as resources:
                if (row := _Stage(session, shape, resources).measure(section)).cells:
                    tables[section].rows.append(row)
                    print_progress(section, row)
    return list(tables.values())


class _Stage:
    """One shape's data and our layers for it."""

    def __init__(self, session: Session, shape: Shape, resources: ExitStack) -> None:
        self._session, self._shape, self._resources = session, shape, resources
        self._problem = Problem(shape, session.timer.layers_for(shape.state_bytes))

    def measure(self, section: str) -> Row:
        session, layers = self._session, self._problem.layers
        result = race(self._entrants(section), layers, session.timer, session.options.replays)
        row = Row(self._shape.name, result.cells)
        drift_us = session.timer.launch_drift_us()
        row.figures = {
            "layers": layers,
            "state_bytes": self._shape.state_bytes,
            "launch_drift_us": drift_us,
        }
        if section == "step":
            self._judge_speed(row, result)
            if drift_us > _MAX_LAUNCH_DRIFT_US:
                # A slowed peer makes its target easier: a miss still counts, but a win does not.
                row.note = (
                    f"not fair to the peers: each launch is {drift_us:.2f} µs slower than at first"
                )
                for cell in row.cells.values():
                    cell.met = None if cell.met else cell.met
        elif section == "sms":
            self._judge_rate(row, result)
        return row

    def _entrants(self, section: str) -> dict[str, Callable[[], Contender]]:
        session, problem, wanted = self._session, self._problem, self._session.options.contenders
        sm_limit = session.options.sms if section == "sms" else None
        entrants: dict[str, Callable[[], Contender]] = {}
        if "floor" in wanted:
            entrants["floor"] = lambda: Floor(
                session.library("floor"), problem.layers, self._shape.state_bytes, sm_limit
            )
        sglang_runs = self._shape.rule == "kda" and session.architecture >= sglang.MIN_ARCHITECTURE
        if section == "step" and "sglang" in wanted and sglang_runs:
            entrants["SGLang"] = functools.partial(self._sglang, may_overlap=True)
            entrants["SGLang, no PDL"] = functools.partial(self._sglang, may_overlap=False)
        if section == "step" and "fla" in wanted:
            entrants["FLA"] = functools.partial(self._fla, may_pack=True)
            entrants["FLA, 3 convs"] = functools.partial(self._fla, may_pack=False)
        for column in session.columns:
            entrants[column.name] = functools.partial(self._ours, column, sm_limit)
        return entrants

    def _sglang(self, may_overlap: bool) -> Contender:
        return sglang.Sglang(self._session.library("sglang"), self._problem, may_overlap)

    def _fla(self, may_pack: bool) -> Contender:
        from harness.contenders.fla import Fla  # Takes seconds, so only if it is wanted.

        return Fla(self._problem, may_pack)

    def _ours(self, column: Column, sm_limit: int | None) -> Contender:
        layers = [
            self._resources.enter_context(Layer(column.device, self._shape, weights))
            for weights in host_weights(self._problem)
        ]
        return Ours(layers, self._problem, sm_limit)

    def _judge_speed(self, row: Row, result: Race) -> None:
        targets = _TARGETS[self._shape]
        row.target = ", ".join(
            f"{peer}/{speed:g}" if speed >= 1 else f"{peer}*{1 / speed:g}"
            for peer, speed in targets.items()
        )
        if not targets or not targets.keys() <= result.timings.keys():
            return
        limit_us = min(result.timings[peer].median_us / speed for peer, speed in targets.items())
        row.target = f"<= {limit_us:.2f} ({row.target})"
        row.figures["limit_us"] = limit_us
        for column in self._session.columns:
            if timing := result.timings.get(column.name):
                row.cells[column.name].met = timing.median_us <= limit_us

    def _judge_rate(self, row: Row, result: Race) -> None:
        has_target = self._shape in _TARGETS  # It is set for heads of 128.
        row.target = f">= {_TARGET_BYTES_PER_CLOCK}" if has_target else ""
        for name, timing in result.timings.items():
            clock_mhz = self._session.timer.clock_mhz(result.walks[name], timing)
            sm_clocks = timing.median_us * clock_mhz * self._session.options.sms
            rate = 2 * self._shape.state_bytes / sm_clocks
            cell = row.cells[name]
            cell.text = f"{rate:.1f} ({cell.text}, {clock_mhz:.0f})"
            cell.figures |= {"bytes_per_clock_per_sm": rate, "clock_mhz": clock_mhz}
            if has_target and name != "floor":
                cell.met = rate >= _TARGET_BYTES_PER_CLOCK
