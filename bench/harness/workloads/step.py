"""The fused delta step on the device, in three sections.

`step` is the whole card beside the peers, with heads of 128. `sms` confines the work to a few SMs,
as on an embedded GPU, where an SM's own rate is the limit and not the memory's: it counts the bytes
of state read plus written, per measured clock and SM. `shapes` has other head sizes and no target.
"""

import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from harness import verdicts
from harness.contenders import sglang
from harness.contenders.fla import Fla
from harness.contenders.floor import Floor
from harness.contenders.ours import Column, Ours
from harness.delta import Problem, Shape
from harness.race import race
from harness.report import TIMES, Row, Table
from harness.search import Contender
from harness.session import Session
from harness.shim import Layer, host_weights

# The speed that we must reach, as a multiple of each peer's. SGLang has no GDN kernel here.
_TARGETS: Mapping[Shape, Mapping[str, float]] = {
    Shape("kda", 1, 16): {"SGLang": 2, "FLA": 2},
    Shape("kda", 1, 32): {"SGLang": 2, "FLA": 2},
    Shape("kda", 8, 32): {"SGLang": 1.2},
    Shape("kda", 64, 32): {"floor": 1 / 1.15},
    Shape("gdn", 1, 16): {"FLA": 2},
    Shape("gdn", 1, 32): {"FLA": 2},
    Shape("gdn", 8, 32): {},
    Shape("gdn", 64, 32): {"floor": 1 / 1.15},
}
_TARGET_BYTES_PER_CLOCK = 24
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


def run(session: Session) -> None:
    """A table for each section."""
    options = session.options
    titles = {
        "step": f"The step with heads of 128, batch x heads: {TIMES}",
        "sms": f"The step on {options.sms} SMs: bytes of state per clock per SM (µs, measured MHz)",
        "shapes": "The step with other heads, batch x heads x K x V: µs",
    }
    for section, shapes in _ROWS.items():
        for shape in shapes:
            measure = functools.partial(_measure, session, section, shape)
            session.add(Table(section, titles[section]), shape.name, measure)


def _measure(session: Session, section: str, shape: Shape) -> Row:
    with ExitStack() as resources:
        return _Stage(session, shape, resources).measure(section)


class _Stage:
    """One shape's data and our layers for it."""

    def __init__(self, session: Session, shape: Shape, resources: ExitStack) -> None:
        self._session, self._shape, self._resources = session, shape, resources
        self._problem = Problem(shape, session.timer.layers_for(shape.state_bytes))

    def measure(self, section: str) -> Row:
        session, layers = self._session, self._problem.layers
        result = race(self._entrants(section), layers, session.timer, session.options.replays)
        row = Row(self._shape.name, result.cells)
        row.figures = {"layers": layers, "state_bytes": self._shape.state_bytes}
        ours = [column.name for column in session.columns]
        if section == "sms":
            sm_bytes = 2 * self._shape.state_bytes / session.options.sms
            target = _TARGET_BYTES_PER_CLOCK if self._shape in _TARGETS else None  # Heads of 128.
            verdicts.judge_rate(row, result, ours, sm_bytes, target, session.timer)
        else:
            verdicts.judge_speed(row, result, ours, _TARGETS.get(self._shape, {}), session.timer)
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
        return Fla(self._problem, may_pack)

    def _ours(self, column: Column, sm_limit: int | None) -> Contender:
        layers = [
            self._resources.enter_context(Layer(column.device, self._shape, weights))
            for weights in host_weights(self._problem)
        ]
        return Ours(layers, self._problem, sm_limit)
