"""Seeded models that read a prompt: packed and loaded side by side, and each reading taken once."""

import random
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import torch

from harness import zoo
from harness.accuracy import relative_error
from harness.contenders.ours import Column
from harness.errors import CheckError
from harness.library import Pieces
from harness.prompter import Prompter
from harness.session import Session
from harness.timing import Timing

# A longer context's snapshot has hundreds of megabytes, and no row needs it.
_MOST_SNAPSHOT_TOKENS = 4096


@dataclass(frozen=True)
class Reader:
    """A model at a context, with room for pieces of so many tokens in one of the modes."""

    setup: zoo.Setup
    piece_tokens: int
    is_fast: bool
    gives_logits: bool = True
    """Or else the hidden state. Every step would write its logits to the host, and be the slower."""


@dataclass(frozen=True)
class Reading:
    """What came of one prompt."""

    time_us: float
    token: int
    result: bytes
    snapshot: bytes
    """Empty for a long context."""


def error_of(floats: bytes, expected: bytes) -> float:
    """The relative L2 error of one array of f32 against another."""
    pair = (torch.frombuffer(bytearray(it), dtype=torch.float32) for it in (floats, expected))
    return relative_error(*pair)


class Readings:
    """These readers for each of our builds. One that fails costs only the cells that need it."""

    def __init__(self, session: Session, readers: Collection[Reader]) -> None:
        """Begins to pack and to load."""
        columns, models = session.program_columns, {it.setup.model: it.setup for it in readers}
        pool = ThreadPoolExecutor(1 + len(models) + len(columns) * len(readers))
        images = {name: pool.submit(zoo.pack, session, setup) for name, setup in models.items()}
        self._prompters = {
            (column.name, reader): pool.submit(_load, column, reader, images[reader.setup.model])
            for column in columns
            for reader in readers
        }
        pool.shutdown(wait=False)
        self._readings: dict[object, Reading] = {}

    def wait(self) -> None:
        """Returns when the machine is quiet again."""
        wait(self._prompters.values())

    def prompter(self, column: Column, reader: Reader) -> Prompter:
        """Raises what went wrong in preparing it."""
        return self._prompters[column.name, reader].result()

    def read(
        self,
        column: Column,
        reader: Reader,
        sms: int | None = None,
        tokens: int | None = None,
        by_steps: bool = False,
    ) -> Reading:
        """A prompt of so many tokens, or of the whole context."""
        tokens = tokens or reader.setup.context
        key = (column.name, reader, sms, tokens, by_steps)
        if key not in self._readings:
            prompter = self.prompter(column, reader)
            prompter.set_sm_limit(sms)
            results = prompter.with_result(_prompt(prompter, tokens), by_steps)
            is_short = reader.setup.context <= _MOST_SNAPSHOT_TOKENS
            self._readings[key] = Reading(*results, prompter.snapshot() if is_short else b"")
        return self._readings[key]

    def time(
        self, column: Column, reader: Reader, sms: int | None, runs: int, tokens: int | None = None
    ) -> Timing:
        """That prompt again, without its result. With no `runs`, the time of its first reading."""
        first, prompter = self.read(column, reader, sms, tokens), self.prompter(column, reader)
        prompter.set_sm_limit(sms)
        prompt = _prompt(prompter, tokens or reader.setup.context)
        repeats = [prompter.first_token(prompt) for _ in range(runs)]
        if any(token != first.token for _, token in repeats):
            raise CheckError("the same prompt gave different tokens")
        return Timing.of([time_us for time_us, _ in repeats] or [first.time_us])

    def free(self) -> None:
        """Gives back the GPU's memory."""
        while self._prompters:
            _, loaded = self._prompters.popitem()
            if not loaded.exception():
                loaded.result().free()


def _load(column: Column, reader: Reader, image: Future[Path]) -> Prompter:
    device, pieces = column.device, Pieces(reader.piece_tokens, reader.is_fast)
    settings = (reader.setup.context, pieces, reader.gives_logits)
    return Prompter(device.shim, device.handle, image.result(), *settings)


def _prompt(prompter: Prompter, tokens: int) -> list[int]:
    return random.Random(1).choices(range(prompter.vocabulary), k=tokens)
