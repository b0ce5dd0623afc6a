"""A step from host slices, as a control loop takes it: copy in, launch, wait, copy out.

The baseline is what any launch costs: an empty kernel and `cuStreamSynchronize`. Both are timed by
the host's clock in loops inside the shim, in alternating bursts. One layer is stepped again and
again, so here L2 is warm. The target is on the difference between the medians.
"""

import functools
from collections.abc import Callable
from contextlib import ExitStack

import torch

from harness.contenders.ours import STATE_TOLERANCE, Column
from harness.delta import Problem, Shape, Subject
from harness.errors import CheckError, describe
from harness.report import Cell, Row, Table
from harness.session import Session
from harness.shim import Layer, Token, host_weights

_SHAPE = Shape("kda", 1, 32)
_TARGET_EXCESS_US = 6
_BURSTS = 10
_BURST_LENGTH = 1000
_WARM_UP_LENGTH = 50
_BASELINE = "empty launch"

_Loop = Callable[[int], torch.Tensor]


def run(session: Session) -> None:
    """Measures every column of ours beside one baseline."""
    table = Table("round-trip", "The round trip from host slices: µs, p50 / p99 / max")
    if session.columns:
        session.add(table, _SHAPE.name, functools.partial(_measure, session))


def _measure(session: Session) -> Row:
    problem = Problem(_SHAPE, 1, "cpu")
    torch.cuda.synchronize()
    loops: dict[str, _Loop] = {_BASELINE: session.columns[0].device.shim.empty_round_trips_us}
    failures = {}
    with ExitStack() as resources:
        for column in session.columns:
            try:
                loops[column.name] = _checked_loop(column, problem, resources)
            except CheckError as error:
                failures[column.name] = Cell.failure(describe(error))
        bursts: dict[str, list[torch.Tensor]] = {name: [] for name in loops}
        for name in list(loops) * _BURSTS:
            try:
                bursts[name].append(loops[name](_WARM_UP_LENGTH + _BURST_LENGTH)[_WARM_UP_LENGTH:])
            except CheckError as error:
                failures[name] = Cell.failure(describe(error))

    times = {name: _percentiles(bursts[name]) for name in loops if name not in failures}
    row = Row(_SHAPE.name, {}, f"p50 at most {_TARGET_EXCESS_US} over the empty launch")
    row.figures["samples"] = _BURSTS * _BURST_LENGTH
    for name, figures in times.items():
        cell = Cell(" / ".join(f"{time_us:.1f}" for time_us in figures.values()), dict(figures))
        if name != _BASELINE and _BASELINE in times:
            cell.figures["excess_us"] = excess_us = figures["p50_us"] - times[_BASELINE]["p50_us"]
            cell.text += f" ({excess_us:+.1f})"
            cell.met = excess_us <= _TARGET_EXCESS_US
        row.cells[name] = cell
    row.cells |= failures
    return row


def _checked_loop(column: Column, problem: Problem, resources: ExitStack) -> _Loop:
    layer = resources.enter_context(Layer(column.device, _SHAPE, host_weights(problem)[0]))
    loop = functools.partial(layer.round_trips_us, Token.of(problem, 0))

    def step() -> None:
        loop(1)

    problem.check(Subject(layer.reset, lambda _, row: layer.state(row), STATE_TOLERANCE), step)
    return loop


def _percentiles(bursts: list[torch.Tensor]) -> dict[str, float]:
    samples_us = torch.cat(bursts)
    shares = {"p50_us": 0.5, "p99_us": 0.99, "max_us": 1.0}
    return {name: float(samples_us.quantile(share)) for name, share in shares.items()}
