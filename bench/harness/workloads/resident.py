"""The resident mode and the flight recorder, from host memory to host memory.

The peer is FLA's step with its best settings, in a CUDA graph between one copy in from pinned memory
and one copy out, and then a synchronise. Ours also copies to and from the caller's own slices. All
are timed by the host's clock in loops inside the shim, in alternating bursts, with a warm L2. The
device's own time is that of a step in a graph of many, over device buffers. The load is that of
`deltastep latency --load`: steps of a batch of 8, from another thread and stream.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from ctypes import c_void_p

import torch

from harness.contenders.fla import Fla
from harness.contenders.ours import STATE_TOLERANCE, Column, Ours
from harness.delta import Problem, Shape, Subject
from harness.errors import CheckError
from harness.report import Cell, Row, Table
from harness.search import Search
from harness.session import Session
from harness.shim import Device, Layer, Token, host_weights
from harness.timing import Walk, current_stream

_SHAPE = Shape("kda", 1, 32)
_LOAD = Shape("kda", 8, 32)
_SEARCHED_LAYERS = 8
_CHAINED_STEPS = 256
_RECORDED_STEPS = 1000
_BURSTS, _BURST_LENGTH, _WARM_UP_LENGTH = 20, 1500, 50
_SHARES = {"p50_us": 0.5, "p99_us": 0.99, "p999_us": 0.999, "max_us": 1.0}
_TARGET = "resident: p50 <= device + 5, p50 and p99 <= FLA / 2; recorder: p50 + 5% at most"

_Loop = Callable[[int], torch.Tensor]


def run(session: Session) -> None:
    """A row alone, and one under the load, for our first column."""
    table = Table("resident", "Round trips, 32 heads of 128: µs, p50 / p99 / p99.9 / max")
    for name in ("alone", "loaded") if session.columns else ():
        session.add(table, name, functools.partial(_measure, session, name))


def _measure(session: Session, name: str) -> Row:
    column, row = session.columns[0], Row(name, {})
    with ExitStack() as resources:
        loops = {"FLA": _fla(session, column)} if "fla" in session.options.contenders else {}
        for mode in ("launched", "resident"):
            for label, steps in ((mode, 0), (f"{mode}, recorded", _RECORDED_STEPS)):
                loops[label] = _ours(column, mode == "resident", steps, resources)
        device_us = _device_us(session, column)
        bursts: dict[str, list[torch.Tensor]] = {label: [] for label in loops}
        with _load(column) if name == "loaded" else nullcontext():
            for label in list(loops) * _BURSTS:
                samples_us = loops[label](_WARM_UP_LENGTH + _BURST_LENGTH)
                bursts[label].append(samples_us[_WARM_UP_LENGTH:])

    times = {
        label: {key: float(torch.cat(samples).quantile(share)) for key, share in _SHARES.items()}
        for label, samples in bursts.items()
    }
    for label, figures in times.items():
        row.cells[label] = Cell(" / ".join(f"{us:.1f}" for us in figures.values()), dict(figures))
    row.cells["device"] = Cell(f"{device_us:.1f}", {"p50_us": device_us})
    if name == "alone":
        _judge(row, times, device_us)
    return row


def _judge(row: Row, times: dict[str, dict[str, float]], device_us: float) -> None:
    row.target, ours = _TARGET, times["resident"]
    if "FLA" in times:
        beats_peer = all(2 * ours[key] <= times["FLA"][key] for key in ("p50_us", "p99_us"))
        row.cells["FLA"].met = beats_peer
    row.cells["device"].met = ours["p50_us"] <= device_us + 5
    for mode in ("launched", "resident"):
        recorded = f"{mode}, recorded"
        row.cells[recorded].met = times[recorded]["p50_us"] < 1.05 * times[mode]["p50_us"]


def _ours(column: Column, is_resident: bool, recorded_steps: int, resources: ExitStack) -> _Loop:
    problem = Problem(_SHAPE, 1, "cpu")
    layer = Layer(column.device, _SHAPE, host_weights(problem)[0], recorded_steps)
    resources.enter_context(layer)
    token = Token.of(problem, 0)

    def loop(count: int) -> torch.Tensor:
        return layer.round_trips_us(token, count, is_resident)

    def step() -> None:
        loop(1)

    problem.check(Subject(layer.reset, lambda _, row: layer.state(row), STATE_TOLERANCE), step)
    return loop


def _fla(session: Session, column: Column) -> _Loop:
    searched = Fla(Problem(_SHAPE, _SEARCHED_LAYERS), may_pack=True)
    search = Search(searched, _SEARCHED_LAYERS, session.timer)
    if search.best is None:
        raise CheckError(f"FLA does not run: {search.trials[0].error}")
    problem = Problem(_SHAPE, 1)
    fla = Fla(problem, may_pack=True)
    variant = fla.variant(search.best.settings)
    inputs, output = problem.inputs.cpu().pin_memory(), problem.output.cpu().pin_memory()

    def launch(layer: int) -> None:
        problem.inputs.copy_(inputs, non_blocking=True)
        variant.launch(layer)
        output.copy_(fla.outputs[layer].view_as(output), non_blocking=True)

    walk = Walk(launch, 1)

    def loop(count: int) -> torch.Tensor:
        return column.device.shim.graph_round_trips_us(walk.executable(), current_stream(), count)

    def step() -> None:
        inputs.copy_(problem.inputs)
        problem.inputs.zero_()
        loop(1)
        if not torch.equal(output.view(-1), fla.outputs[0].cpu().view(-1)):
            raise CheckError("FLA's output has not reached the host")

    variant.check(step)
    return loop


def _device_us(session: Session, column: Column) -> float:
    problem = Problem(_SHAPE, 1)
    with Layer(column.device, _SHAPE, host_weights(problem)[0]) as layer:
        variant = Ours([layer], problem, None).variant({})
        walk = Walk(lambda _: variant.launch(0), _CHAINED_STEPS)
        return session.timer.time([walk], session.options.replays)[0].median_us


@contextmanager
def _load(column: Column) -> Iterator[None]:
    problem, stream, is_over = Problem(_LOAD, 1, "cpu"), torch.cuda.Stream(), threading.Event()
    device = Device(column.device.shim, 0, c_void_p(stream.cuda_stream))
    with Layer(device, _LOAD, host_weights(problem)[0]) as layer, ThreadPoolExecutor() as pool:

        def compete() -> None:
            while not is_over.is_set():
                layer.round_trips_us(Token.of(problem, 0), 2000)

        competing = pool.submit(compete)
        try:
            yield
        finally:
            is_over.set()
            competing.result()
