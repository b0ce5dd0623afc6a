"""Whole models with seeded weights: packed, loaded and held to the CPU's bits, all side by side.

Packing needs only the CPU, so it begins at once, behind the workloads that the device times. All
else waits for `prepare`, which returns when the machine is quiet again.
"""

import os
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import instructions, snapshots
from harness.contenders.ours import Column
from harness.decoder import Decoder
from harness.errors import CheckError
from harness.session import Session
from harness.timing import Timing

CONTEXT = 2048
_BITS = {"q4": 4, "q8": 8, "bf16": 16}
_CHECKED_TOKENS, _TIMED_TOKENS = 2, 48
# For the steps that count the SMs and load the card while its clock is read.
_SPARE_TOKENS = 8
_BACKGROUND_NICENESS = 10


@dataclass(frozen=True)
class Setup:
    """A seeded shape in a format, with so many slots at a context of so many tokens."""

    shape: str
    format: str
    context: int = CONTEXT
    slots: int = 1

    @property
    def model(self) -> str:
        """Such as `qwen3.5-0.8b-q4`. It names the image."""
        return f"{self.shape.replace(':', '-')}-{self.format}"


@dataclass(frozen=True)
class Pace:
    """A step's time by the host's clock, and the SMs' clock under that load."""

    timing: Timing
    clock_mhz: float


class Subject:
    """One build's decoder of a setup, and what the CPU makes of its next tokens."""

    def __init__(self, session: Session, column: Column, setup: Setup, image: Path) -> None:
        self._timer, self.image = session.timer, image
        library, capacity = column.device.shim, setup.context + _SPARE_TOKENS
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(Decoder, library, None, image, capacity)
            self.decoder = Decoder(library, column.device.handle, image, capacity, setup.slots)
            self._start = self.decoder.make_context(setup.context - _CHECKED_TOKENS - _TIMED_TOKENS)
            cpu = loading.result()
        try:
            self._expected = self._take_checked_tokens(cpu)[0]
        finally:
            cpu.free()
        slot_bytes = snapshots.moved_bytes(self._start, setup.context)
        self.step_bytes = self.decoder.needed_weight_bytes + setup.slots * slot_bytes
        self._paces: dict[int | None, Pace] = {}

    def pace(self, sms: int | None) -> Pace:
        """Checks, and then times the steps that complete the context. Each limit is timed once."""
        if sms not in self._paces:
            self.decoder.set_sm_limit(sms)
            if any(slot != self._expected for slot in self._take_checked_tokens(self.decoder)):
                raise CheckError("the tokens, states or caches differ from the CPU's")
            timing = Timing.of(self.decoder.decode(_TIMED_TOKENS)[0])
            clock_mhz = self._timer.clock_mhz(lambda: self.decoder.decode(1))
            if sms and (used := self.decoder.sms_used()) != sms:
                raise CheckError(f"the token ran on {used} SMs, not on {sms}")
            self._paces[sms] = Pace(timing, clock_mhz)
        return self._paces[sms]

    def _take_checked_tokens(self, decoder: Decoder) -> list[tuple[list[int], bytes]]:
        decoder.restore(self._start)
        _, tokens = decoder.decode(_CHECKED_TOKENS)
        return [(tokens[slot], decoder.snapshot(slot)) for slot in range(decoder.slots)]


class Zoo:
    """These setups for each of our builds. One that fails costs only the rows that need it."""

    def __init__(self, session: Session, setups: Collection[Setup]) -> None:
        self._session, self._setups = session, setups
        self._subjects: dict[tuple[str, Setup], Future[Subject]] = {}
        self._counts: dict[str, Future[dict[instructions.Token, int]]] = {}
        models = {setup.model: setup for setup in setups}
        pool = ThreadPoolExecutor(max(1, len(models)), initializer=_yield_to_others)
        self._images = {name: pool.submit(pack, session, setup) for name, setup in models.items()}
        pool.shutdown(wait=False)

    def prepare(
        self, counted: Collection[tuple[Setup, int]], meanwhile: Callable[[], None]
    ) -> None:
        """Loads all, and counts these tokens' instructions. `meanwhile` must not use the GPU."""
        session, columns = self._session, self._session.program_columns

        def load(column: Column, setup: Setup) -> Subject:
            return Subject(session, column, setup, self._images[setup.model].result())

        def count(column: Column) -> dict[instructions.Token, int]:
            tokens = [(str(self._images[setup.model].result()), sms) for setup, sms in counted]
            limit = session.options.max_architectures[0]
            return instructions.count(column.library, limit, CONTEXT, tokens)

        with ThreadPoolExecutor(len(columns) * (len(self._setups) + 1)) as pool:
            for column in columns:
                for setup in self._setups:
                    self._subjects[column.name, setup] = pool.submit(load, column, setup)
                if counted:
                    self._counts[column.name] = pool.submit(count, column)
            meanwhile()

    def subject(self, column: Column, setup: Setup) -> Subject:
        """Raises what went wrong in preparing it."""
        return self._subjects[column.name, setup].result()

    def instructions(self, column: Column, setup: Setup, sms: int) -> int:
        """Those of one token. Raises the reason if they could not be counted."""
        return self._counts[column.name].result()[str(self.subject(column, setup).image), sms]

    def free(self) -> None:
        """Gives back the GPU's memory."""
        while self._subjects:
            _, loaded = self._subjects.popitem()
            if not loaded.exception():
                loaded.result().decoder.free()


def pack(session: Session, setup: Setup) -> Path:
    """The setup's image, which lasts for the run."""
    image = session.scratch / f"{setup.model}.dstep"
    if not image.exists():  # An earlier section or process of this run may have packed it.
        library = session.program_columns[0].device.shim
        library.pack(f"seeded:{setup.shape}", image, _BITS[setup.format])
    return image


def _yield_to_others() -> None:
    """On Linux this holds for the calling thread, and for those that it starts."""
    niceness = max(_BACKGROUND_NICENESS, os.nice(0))
    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), niceness)
