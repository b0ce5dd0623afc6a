"""Whole models with seeded weights, beside a kernel that only reads as many bytes as a token needs.

Ours is timed by the host's clock, as a user's loop meets it: each token is copied in, stepped,
sampled greedily on the device and waited for, and is then fed back. The weights are many times
larger than L2. The floor and the peer are timed on the device, so only our launch is counted.
"""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import torch

from harness import peak
from harness.contenders import transformers
from harness.contenders.ours import Column
from harness.contenders.reader import Reader
from harness.errors import describe
from harness.race import Entrants, race
from harness.report import Cell, Row, Table, rates
from harness.session import Session
from harness.stage import FLOOR
from harness.timing import Timing, address, current_stream
from harness.verdicts import check_fairness
from harness.zoo import CONTEXT, Setup, Subject, Zoo

_SMALL, _MEDIUM, _LARGE, _KIMI = "qwen3.5-0.8b", "qwen3.5-2b", "qwen3.5-4b", "kimi-linear-48b:4"
_TARGET_BYTES_PER_CLOCK = {
    Setup(shape, format): target
    for format, target in (("q4", 18), ("q8", 24), ("bf16", 24))
    for shape in (_SMALL, _MEDIUM)
} | {Setup(_LARGE, "q4"): None}
_KIMI_TARGET_BYTES_PER_CLOCK = 16
_TARGET_SHARES = {
    Setup(_SMALL, "bf16"): 0.65,
    Setup(_MEDIUM, "bf16"): 0.8,
    Setup(_LARGE, "bf16"): 0.8,
    Setup(_SMALL, "q4"): None,
    Setup(_LARGE, "q4"): 0.65,
}
_TARGET_SPEED = 2.5
_SLOTS, _TARGET_GAIN = 4, 2
_LONG_CONTEXT, _TARGET_GROWTH = 20_480, 1.15
_TARGET_PEAK_MB = 600
# A walk of the floor reads about this much, which spreads the cost of starting its graph.
_WALK_BYTES = 3e9

_Fill = Callable[[Row], None]


@dataclass(frozen=True)
class _Plan:
    table: Table
    name: str
    target: str
    setups: tuple[Setup, ...]
    fill: _Fill
    counted_sms: int | None = None
    """The SMs on which its instructions are counted."""


@dataclass
class _Load:
    weight_bytes: int
    layers: int
    copies: int


class Models:
    """The selected rows. Their images are packed from now on, and `run` measures them."""

    def __init__(self, session: Session) -> None:
        self._session, self._wanted = session, session.options.contenders
        offered = self._offer() if session.program_columns else ()
        self._plans = [plan for plan in offered if session.wants(plan.table, plan.name)]
        self._zoo = Zoo(session, {setup for plan in self._plans for setup in plan.setups})

    def run(self) -> None:
        """Prepares all models side by side, and then times one after another."""
        if not self._plans:
            return
        counted = [(plan.setups[0], plan.counted_sms) for plan in self._plans if plan.counted_sms]
        self._zoo.prepare(counted if "ncu" in self._wanted else [], self._import_peer)
        for plan in self._plans:
            self._session.add(plan.table, plan.name, functools.partial(_measure, plan))
        self._zoo.free()

    def _offer(self) -> Iterator[_Plan]:
        few, bind = self._session.options.sms, functools.partial
        confined = [
            (setup, sms, target)
            for sms in (few, 2 * few)
            for setup, target in _TARGET_BYTES_PER_CLOCK.items()
            if sms <= self._session.sm_count
        ]
        for setup, sms, rate in (
            *confined,
            (Setup(_KIMI, "q4"), few, _KIMI_TARGET_BYTES_PER_CLOCK),
        ):
            table, name = Table("models", f"Decoding {rates(sms)}"), f"{setup.model}-{sms}sms"
            fill = bind(self._rate, setup, sms, rate)
            yield _Plan(table, name, f">= {rate}" if rate else "", (setup,), fill, sms)

        table = Table("models", "Decoding on the whole card: tokens/s (µs, share of the floor)")
        for setup, share in _TARGET_SHARES.items():
            target, fill = f">= {share:.0%}" if share else "", bind(self._share, setup, share)
            yield _Plan(table, setup.model, target, (setup,), fill)

        setup, table = Setup(_SMALL, "bf16"), Table("models", "Beside transformers: tokens/s (µs)")
        target = f">= {_TARGET_SPEED} x the faster peer"
        yield _Plan(table, f"{setup.model}-peer", target, (setup,), bind(self._peer, setup))

        table = Table("models", f"{_SLOTS} slots on {few} SMs: tokens/s (over those of one slot)")
        for one in (Setup(_SMALL, "q4"), Setup(_MEDIUM, "q4")):
            name, pair = f"{one.model}-{few}sms-slots", (one, replace(one, slots=_SLOTS))
            yield _Plan(table, name, f">= {_TARGET_GAIN}", pair, bind(self._slots, *pair, few))

        title = f"From {CONTEXT} to {_LONG_CONTEXT} tokens: growth of time over growth of bytes"
        for short in (Setup(_SMALL, "q4"), Setup(_SMALL, "bf16")):
            pair = (short, replace(short, context=_LONG_CONTEXT))
            for limit, suffix in ((None, "growth"), (few, f"{few}sms-growth")):
                name, fill = f"{short.model}-{suffix}", bind(self._growth, *pair, limit)
                yield _Plan(Table("models", title), name, f"<= {_TARGET_GROWTH}", pair, fill)

        setup, table = Setup(_SMALL, "q4"), Table("models", "Launches for a token (grid barriers)")
        yield _Plan(table, f"{setup.model}-launches", "1", (setup,), bind(self._launches, setup))
        table = Table("models", "Peak memory beyond an empty CUDA context: MB (host + device)")
        for compiles, suffix in ((False, "memory"), (True, "memory-first-start")):
            name, fill = f"{setup.model}-{suffix}", bind(self._memory, setup, compiles)
            yield _Plan(table, name, f"<= {_TARGET_PEAK_MB}", (setup,), fill)

    def _rate(self, setup: Setup, sms: int, target: int | None, row: Row) -> None:
        def cell_of(timing: Timing, clock_mhz: float) -> Cell:
            rate = token_bytes / (sms * timing.median_us * clock_mhz)
            figures = asdict(timing) | {"bytes_per_clock_per_sm": rate, "clock_mhz": clock_mhz}
            return Cell(f"{rate:.1f} ({timing.median_us:.0f}, {clock_mhz:.0f})", figures)

        def measure(column: Column) -> Cell:
            pace = self._zoo.subject(column, setup).pace(sms)
            cell = cell_of(pace.timing, pace.clock_mhz)
            if target:
                cell.met = token_bytes >= target * sms * pace.timing.median_us * pace.clock_mhz
            try:
                if "ncu" in self._wanted:
                    per_byte = self._zoo.instructions(column, setup, sms) / token_bytes
                    cell.figures["instructions_per_byte"] = per_byte
                    cell.text += f", {per_byte:.3f} instructions a byte"
            except Exception as error:  # noqa: BLE001 (the time stands without the count)
                cell.note = f"no instructions were counted: {describe(error)}"
            return cell

        row.figures = {"token_bytes": (token_bytes := self._first(setup).step_bytes), "sms": sms}
        row.figures["least"] = target
        self._fill(row, measure)
        if floor := self._floor(token_bytes, sms, row):
            row.cells[FLOOR] = cell_of(*floor)

    def _share(self, setup: Setup, target: float | None, row: Row) -> None:
        def measure(column: Column) -> Cell:
            timing = self._zoo.subject(column, setup).pace(None).timing
            cell = _speed(timing)
            if floor:
                cell.figures["share"] = share = floor[0].median_us / timing.median_us
                cell.text += f", {share:.0%}"
                cell.met = share >= target if target else None
            return cell

        row.figures = {"token_bytes": (token_bytes := self._first(setup).step_bytes)}
        row.figures["least"] = target
        if floor := self._floor(token_bytes, None, row):
            row.cells[FLOOR] = _speed(floor[0])
        self._fill(row, measure)

    def _peer(self, setup: Setup, row: Row) -> None:
        def measure(column: Column) -> Cell:
            timing = self._zoo.subject(column, setup).pace(None).timing
            cell = _speed(timing)
            if result.timings:
                peer_us = min(peer.median_us for peer in result.timings.values())
                cell.figures["speed"] = speed = peer_us / timing.median_us
                cell.text += f", {speed:.2f} x"
                # The peer that failed may be the faster one.
                is_sure = is_fair and len(result.timings) == len(peers)
                met = speed >= _TARGET_SPEED
                cell.met = None if met and not is_sure else met
            return cell

        qwen = functools.cache(lambda: transformers.Qwen(setup.context))
        peers: Entrants = {
            "transformers": lambda: transformers.Transformers(qwen(), is_tuned=False),
            "transformers, tuned": lambda: transformers.Transformers(qwen(), is_tuned=True),
        }
        session = self._session
        result = race(
            peers if "fla" in self._wanted else {}, 1, session.timer, session.options.replays
        )
        row.cells |= result.cells
        for name, timing in result.timings.items():
            row.cells[name].text = _speed(timing).text
        row.figures = {"least": _TARGET_SPEED}
        is_fair = check_fairness(row, session.timer)
        self._fill(row, measure)

    def _slots(self, one: Setup, many: Setup, sms: int, row: Row) -> None:
        def measure(column: Column) -> Cell:
            one_us, many_us = (self._median_us(column, setup, sms) for setup in (one, many))
            gain = many.slots * one_us / many_us
            figures: dict[str, object] = {"one_us": one_us, "median_us": many_us, "gain": gain}
            figures["tokens_per_s"] = tokens_per_s = many.slots * 1e6 / many_us
            return Cell(f"{tokens_per_s:.0f} ({gain:.2f})", figures, gain >= _TARGET_GAIN)

        row.figures = {"slots": many.slots, "sms": sms, "least": _TARGET_GAIN}
        self._fill(row, measure)

    def _growth(self, short: Setup, long: Setup, sms: int | None, row: Row) -> None:
        def measure(column: Column) -> Cell:
            short_us, long_us = (self._median_us(column, setup, sms) for setup in (short, long))
            growth = long_us / short_us / of_bytes
            figures: dict[str, object] = {"short_us": short_us, "long_us": long_us}
            text = f"{growth:.2f} ({short_us:.0f} to {long_us:.0f} µs, bytes x {of_bytes:.2f})"
            return Cell(text, figures | {"growth": growth}, growth <= _TARGET_GROWTH)

        of_bytes = self._first(long).step_bytes / self._first(short).step_bytes
        row.figures = {"bytes_growth": of_bytes, "sms": sms, "most": _TARGET_GROWTH}
        self._fill(row, measure)

    def _launches(self, setup: Setup, row: Row) -> None:
        def measure(column: Column) -> Cell:
            decoder = self._zoo.subject(column, setup).decoder
            zeros = torch.zeros(1024, dtype=torch.uint8, device="cuda")
            count = decoder.launches(current_stream(), address(zeros))
            figures: dict[str, object] = {"launches": count, "barriers": decoder.barriers}
            return Cell(f"{count} ({decoder.barriers})", figures, count == 1)

        self._fill(row, measure)

    def _memory(self, setup: Setup, compiles: bool, row: Row) -> None:
        """Over loading and a whole context. At a first start the driver compiles the kernels."""

        def measure(column: Column) -> Cell:
            limit, image = self._session.options.max_architectures[0], self._first(setup).image
            sizes = peak.measure(column.library, limit, image, setup.context, compiles)
            host_mb, device_mb = sizes["host_bytes"] / 1e6, sizes["device_bytes"] / 1e6
            text = f"{host_mb + device_mb:.0f} ({host_mb:.0f} + {device_mb:.0f})"
            return Cell(text, dict(sizes), host_mb + device_mb <= _TARGET_PEAK_MB)

        row.figures["most"] = _TARGET_PEAK_MB
        self._fill(row, measure)

    def _fill(self, row: Row, measure: Callable[[Column], Cell]) -> None:
        for column in self._session.program_columns:
            row.fill(column.name, functools.partial(measure, column))

    def _floor(self, token_bytes: int, sms: int | None, row: Row) -> tuple[Timing, float] | None:
        """Its time and the clock, unless it is not wanted or fails, as the row then says."""
        session, timer = self._session, self._session.timer
        if "floor" not in self._wanted:
            return None
        load = _Load(
            token_bytes, math.ceil(_WALK_BYTES / token_bytes), timer.copies_of(token_bytes)
        )
        entrants = {FLOOR: lambda: Reader(session.library("reader"), load, sms)}
        result = race(entrants, load.layers, timer, session.options.replays)
        row.cells |= result.cells
        if FLOOR not in result.timings:
            return None
        return result.timings[FLOOR], timer.clock_mhz(result.walks[FLOOR].replay)

    def _first(self, setup: Setup) -> Subject:
        return self._zoo.subject(self._session.program_columns[0], setup)

    def _median_us(self, column: Column, setup: Setup, sms: int | None) -> float:
        return self._zoo.subject(column, setup).pace(sms).timing.median_us

    def _import_peer(self) -> None:
        if "fla" in self._wanted and any(plan.name.endswith("-peer") for plan in self._plans):
            with suppress(Exception):  # Its row meets the error again, and reports it.
                transformers.modelling()


def _measure(plan: _Plan) -> Row:
    row = Row(plan.name, {}, plan.target)
    plan.fill(row)
    return row


def _speed(timing: Timing) -> Cell:
    text = f"{1e6 / timing.median_us:.0f} ({timing.median_us:.0f}±{timing.spread_us:.0f})"
    return Cell(text, asdict(timing))
