"""A whole model with seeded weights, beside a kernel that only reads as many bytes as a token moves.

Ours is timed by the host's clock, as a user's loop meets it: each token is copied in, stepped,
sampled greedily on the device and waited for, and is then fed back. The weights are many times
larger than L2. The floor is timed on the device, so the share of it has our launch counted against us.
"""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from harness import peak
from harness.contenders.ours import Column
from harness.contenders.reader import Reader
from harness.decoder import Decoder
from harness.errors import CheckError, describe
from harness.race import race
from harness.report import Cell, Row, Table
from harness.session import Session
from harness.stage import FLOOR
from harness.timing import Timing

_SHAPE = "qwen3.5-0.8b"
_BITS = {"bf16": 16, "q4": 4}
_CONTEXTS = (128, 2048)
_TIMED_TOKENS = 48
_TARGET_SHARES = {"bf16": 0.5}
_TARGET_PEAKS_MB = {"q4": 600}


@dataclass
class _Load:
    weight_bytes: int
    layers: int
    copies: int


def run(session: Session) -> None:
    """Tables of speeds on the whole card and on a few SMs, of launches, and of memory."""
    if not session.program_columns:
        return
    sms, unit = session.options.sms, "tokens/s (µs a token, share of the floor's speed)"
    whole = Table("models", f"Decoding, by format and context: {unit}")
    confined = Table("models", f"Decoding on {sms} SMs: {unit}")
    launches = Table("models", "Launches for a token (grid barriers)")
    memory = Table("models", "Peak memory beyond an empty CUDA context: MB (host + device)")
    for label, bits in _BITS.items():
        name = f"{_SHAPE}-{label}"
        with _Subject(session, bits) as subject:
            for context in _CONTEXTS:
                row, target = f"{name}-{context}", _TARGET_SHARES.get(label)
                subject.add(whole, row, partial(subject.speed, context, None, target))
                subject.add(confined, f"{row}-sms", partial(subject.speed, context, sms, None))
            subject.add(launches, f"{name}-launches", subject.launches)
            if target_mb := _TARGET_PEAKS_MB.get(label):
                subject.add(memory, f"{name}-memory", partial(subject.memory, target_mb, False))
                row = f"{name}-memory-first-start"
                subject.add(memory, row, partial(subject.memory, target_mb, True))


class _Subject(ExitStack):
    """The model at one width. Nothing is set up until a row needs it, and leaving `with` frees it."""

    def __init__(self, session: Session, bits: int) -> None:
        super().__init__()
        self._session, self._bits = session, bits
        self._decoders: dict[str, Decoder] = {}

    def add(self, table: Table, name: str, fill: Callable[[Row], None]) -> None:
        """Adds a row, if it is selected."""

        def measure() -> Row:
            row = Row(name, {})
            fill(row)
            return row

        self._session.add(table, name, measure)

    def speed(self, context: int, sms: int | None, target: float | None, row: Row) -> None:
        """The last tokens before the context is complete."""
        token_bytes = self._decoder(self._session.program_columns[0]).token_bytes(context)
        floor_us = self._floor_us(token_bytes, sms, row)
        row.figures["token_bytes"] = token_bytes
        row.target = f">= {target:.0%}" if target else ""

        def measure(_: Column, decoder: Decoder) -> Cell:
            samples_us, token = decoder.time_us(context, _TIMED_TOKENS, sms)
            if sms and token != decoder.time_us(context, _TIMED_TOKENS, None)[1]:
                raise CheckError(f"on {sms} SMs it decodes another token than on all")
            timing = Timing.of(samples_us)
            share = floor_us / timing.median_us if floor_us else None
            met = share >= target if share and target else None
            return Cell(_rate(timing, share), asdict(timing) | {"share": share}, met)

        self._fill(row, measure)

    def launches(self, row: Row) -> None:
        """Counted in a captured graph."""
        row.target = "1"

        def measure(_: Column, decoder: Decoder) -> Cell:
            count, barriers = decoder.launches(), decoder.barriers
            figures: dict[str, object] = {"launches": count, "barriers": barriers}
            return Cell(f"{count} ({barriers})", figures, count == 1)

        self._fill(row, measure)

    def memory(self, target_mb: int, compiles: bool, row: Row) -> None:
        """Over loading and the longest context. At a first start the driver compiles the kernels."""
        row.target = f"<= {target_mb}"
        limit = self._session.options.max_architectures[0]

        def measure(column: Column, decoder: Decoder) -> Cell:
            sizes = peak.measure(column.library, limit, decoder.image, max(_CONTEXTS), compiles)
            host_mb, device_mb = sizes["host_bytes"] / 1e6, sizes["device_bytes"] / 1e6
            text = f"{host_mb + device_mb:.0f} ({host_mb:.0f} + {device_mb:.0f})"
            return Cell(text, dict(sizes), host_mb + device_mb <= target_mb)

        self._fill(row, measure)

    def _fill(self, row: Row, measure: Callable[[Column, Decoder], Cell]) -> None:
        for column in self._session.program_columns:
            try:
                row.cells[column.name] = measure(column, self._decoder(column))
            except CheckError as error:
                row.cells[column.name] = Cell.failure(describe(error))

    def _floor_us(self, token_bytes: int, sms: int | None, row: Row) -> float | None:
        session, timer = self._session, self._session.timer
        if "floor" not in session.options.contenders:
            return None
        load = _Load(token_bytes, timer.layers_for(token_bytes), timer.copies_of(token_bytes))
        entrants = {FLOOR: lambda: Reader(session.library("reader"), load, sms)}
        result = race(entrants, load.layers, timer, session.options.replays)
        row.cells |= result.cells
        if FLOOR not in result.timings:
            return None
        row.cells[FLOOR].text = _rate(result.timings[FLOOR], None)
        return result.timings[FLOOR].median_us

    def _decoder(self, column: Column) -> Decoder:
        if column.name not in self._decoders:
            image = Path(self.enter_context(tempfile.TemporaryDirectory())) / "model.dstep"
            decoder = Decoder(column.device, f"seeded:{_SHAPE}", self._bits, max(_CONTEXTS), image)
            self.callback(decoder.free)
            self._decoders[column.name] = decoder
        return self._decoders[column.name]


def _rate(timing: Timing, share: float | None) -> str:
    of_floor = f", {share:.0%}" if share else ""
    return f"{1e6 / timing.median_us:.0f} ({timing.median_us:.0f}±{timing.spread_us:.0f}{of_floor})"
