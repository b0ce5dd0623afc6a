"""A job: the work of one program, described once for the f64 reference, the peers and deltastep.

`Instance` draws a job's data and works out the right answer. Every layer of a walk has the same
values, so that one answer serves them all, but keeps them in memory of its own. A job with state
is checked over four different tokens from zero state, so a wrong state shows in later outputs.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch

from harness.accuracy import relative_errors, worst_within
from harness.draws import BF16, Draw, WeightDraw
from harness.errors import CheckError
from harness.matrices import Affine, Weight
from harness.search import Axes, Replay
from harness.timing import Timer

Tensors = SimpleNamespace
"""One layer's inputs, weights and states, each under its name, and a peer's `settings`."""
Formula = Callable[[Tensors], Any]
"""Returns the output, or a tuple of them, and updates the states in place."""

_CHECKED_TOKENS = 4
# Enough to spread the cost of starting a graph. Each layer is read once, so few are still cold.
_MAX_LAYERS = 32
_ALIGNMENT = 256


@dataclass(frozen=True)
class Peer:
    """One way to do a job in PyTorch or FLA."""

    run: Formula
    axes: Axes = field(default_factory=dict)
    rearrange: Callable[[Mapping[str, Weight]], Mapping[str, Weight]] = dict
    """Makes the weights that it wants out of the job's."""
    prepare: Callable[[Tensors], None] | None = None
    """Work that is not timed, such as the forward pass ahead of a backward one."""


@dataclass(frozen=True)
class Job:
    """Every input has a row for each token of each slot, as its first index."""

    name: str
    recipe: str
    """What `bench/src/recipes` calls this program."""
    formula: Formula
    inputs: Mapping[str, Draw]
    weights: Mapping[str, WeightDraw] = field(default_factory=dict)
    numbers: Mapping[str, float] = field(default_factory=dict)
    """What the recipe cannot tell from the tensors' sizes."""
    outputs: Mapping[str, torch.dtype] = field(default_factory=lambda: {"y": BF16})
    sums: Collection[str] = ()
    """The outputs that have one row for each slot, not for each token."""
    states: Mapping[str, tuple[tuple[int, ...], torch.dtype]] = field(default_factory=dict)
    """Sizes and types as the formula and the peers keep them. Ours are all f32."""
    peers: Mapping[str, Peer] = field(default_factory=dict)
    """If there are none, the formula is the peer too, in the tensors' own types."""
    axes: Axes = field(default_factory=dict)
    """The formula's settings, where it is the peer. The reference has none of them set."""
    batch: int = 1
    tokens: int = 1

    def all_peers(self) -> Mapping[str, Peer]:
        """Each peer under the name of its column."""
        return self.peers or {"PyTorch": Peer(self.formula, self.axes)}


class Instance:
    """A job's data for a walk, and the outputs that it must give."""

    def __init__(self, job: Job, timer: Timer, device: str = "cuda") -> None:
        self.job, self._device = job, device
        rng = torch.Generator(device).manual_seed(1)
        self.weights = {name: draw(rng) for name, draw in job.weights.items()}
        self._tokens = [
            {name: draw(rng) for name, draw in job.inputs.items()}
            for _ in range(_CHECKED_TOKENS if job.states else 1)
        ]
        self.weight_bytes: int = sum(weight.nbytes for weight in self.weights.values())
        self.state_bytes = sum(
            math.prod(size) * kind.itemsize for size, kind in job.states.values()
        )
        layer_bytes = self.weight_bytes + self.state_bytes
        self.layers = min(_MAX_LAYERS, timer.layers_for(max(1, layer_bytes)))
        self.copies = self.layers if job.states else min(self.layers, timer.copies_of(layer_bytes))
        """Layer `i` uses copy `i % copies` of the weights."""
        self.inputs = {name: self.for_each_layer(x) for name, x in self._tokens[0].items()}
        self.expected = self._solve()

    def for_each_layer(self, tensor: torch.Tensor) -> torch.Tensor:
        """Aligned copies of a tensor, with the layer as the first index."""
        length = tensor.numel()
        padded = tensor.new_empty(self.layers, -(-length // _ALIGNMENT) * _ALIGNMENT)
        return padded[:, :length].unflatten(1, tensor.shape).copy_(tensor)

    def zero_states(self, dtype: torch.dtype | None = None) -> dict[str, torch.Tensor]:
        """One layer's states."""
        return {
            name: torch.zeros(size, dtype=dtype or own_dtype, device=self._device)
            for name, (size, own_dtype) in self.job.states.items()
        }

    def check(
        self, replay: Replay, outputs: Sequence[Sequence[torch.Tensor]], tolerance: float
    ) -> dict[str, float]:
        """Holds `outputs[output][layer]` against the reference. The states must be zero."""
        errors = []
        for token, answers in zip(self._tokens, self.expected, strict=True):
            if self.job.states:
                for name, values in token.items():
                    self.inputs[name].copy_(values)
            for output in (output for layers in outputs for output in layers):
                output.fill_(math.nan if output.is_floating_point() else -1)
            replay()
            for layers, answer in zip(outputs, answers, strict=True):
                actual = torch.stack(list(layers)).flatten(1)
                expected = answer.flatten().expand_as(actual)
                if answer.is_floating_point() and answer.any():
                    errors.append(relative_errors(actual, expected))
                elif (actual != expected).any():
                    raise CheckError("indices, or an output that is exactly zero, are wrong")
        return {"output_error": worst_within("output", errors, tolerance)}

    def _solve(self) -> list[tuple[torch.Tensor, ...]]:
        tensors = Tensors(settings={}, **_in_f64(self.weights), **self.zero_states(torch.float64))
        answers = []
        for token in self._tokens:
            vars(tensors).update(_in_f64(token))
            answers.append(as_tuple(self.job.formula(tensors)))
        return answers


def as_tuple(result: Any) -> tuple[torch.Tensor, ...]:
    """A formula's outputs."""
    return tuple(result) if isinstance(result, tuple) else (result,)


def _in_f64(tensors: Mapping[str, Weight]) -> dict[str, torch.Tensor]:
    def widen(tensor: Weight) -> torch.Tensor:
        if isinstance(tensor, Affine):
            return tensor.dense(torch.float64)
        return tensor.double() if tensor.is_floating_point() else tensor

    return {name: widen(tensor) for name, tensor in tensors.items()}
