"""Finds a contender's fastest settings for one row.

Every setting that is tried is first captured and checked; one that fails is recorded and left out,
and the run goes on. A small space is searched whole. A large one is searched an axis at a time,
twice over. The search's own samples only choose: the reported time is measured afresh, so it does
not gain from being the least of many.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from harness.errors import describe
from harness.timing import Timer, Walk

Setting = bool | int | str
Settings = Mapping[str, Setting]
Axes = Mapping[str, Sequence[Setting]]
Replay = Callable[[], None]

_WHOLE_SEARCH_LIMIT = 16
_PASSES = 2
_REPLAYS = 5


@dataclass(frozen=True)
class Variant:
    """A contender under one choice of settings."""

    launch: Callable[[int], None]
    """Queues the layer with this index on the current stream."""
    check: Callable[[Replay], Mapping[str, float]]
    """Given a replay of all layers, returns what it verified or raises `CheckError`."""


class Contender(Protocol):
    """One implementation, set up for one row."""

    def axes(self) -> Axes:
        """Each setting's values, the likeliest first."""

    def variant(self, settings: Settings) -> Variant:
        """The implementation with one value from each axis."""


@dataclass
class Trial:
    """What became of one choice of settings."""

    settings: Settings
    median_us: float | None = None
    checks: Mapping[str, float] = field(default_factory=dict)
    error: str | None = None


class Search:
    """A finished search. `best` and its `walk` are None if every trial failed."""

    def __init__(self, contender: Contender, layers: int, timer: Timer) -> None:
        self.trials: list[Trial] = []
        self.best: Trial | None = None
        self.walk: Walk | None = None
        self._best_us = math.inf
        self._contender, self._layers, self._timer = contender, layers, timer

        axes = contender.axes()
        if math.prod(map(len, axes.values())) <= _WHOLE_SEARCH_LIMIT:
            for choice in itertools.product(*axes.values()):
                self._try(dict(zip(axes, choice, strict=True)))
            return
        likeliest = {name: values[0] for name, values in axes.items()}
        for name in list(axes) * _PASSES:
            for value in axes[name]:
                self._try({**(self.best.settings if self.best else likeliest), name: value})

    def _try(self, settings: Settings) -> None:
        if any(trial.settings == settings for trial in self.trials):
            return
        trial = Trial(settings)
        self.trials.append(trial)
        try:
            variant = self._contender.variant(settings)
            walk = Walk(variant.launch, self._layers)
            trial.checks = variant.check(walk.replay)
            trial.median_us = self._timer.time([walk], _REPLAYS)[0].median_us
        except Exception as error:  # noqa: BLE001 (a peer may raise anything)
            trial.error = describe(error)
            return
        if trial.median_us < self._best_us:
            self.best, self.walk, self._best_us = trial, walk, trial.median_us
