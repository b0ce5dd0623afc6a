"""The delta step as a problem: a shape, seeded data for many layers, and the right answer.

Inputs and outputs are bf16, state is f32, and the convolution has four taps and no bias. Weights
are exact in bf16, so that every contender may store them in the type that suits it.

The check starts from zero state and takes four different tokens, enough for every tap to meet a
real input. It compares each layer's output after each token, and then the state at both ends of
the layers and of the batch. It leaves random state and inputs behind for the timing.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch

from harness.accuracy import relative_errors, worst_within

TAPS = 4
NORM_EPS = 1e-5


@dataclass(frozen=True)
class Shape:
    """One layer and its batch."""

    rule: Literal["kda", "gdn"]
    batch: int
    heads: int
    key_dim: int = 128
    value_dim: int = 128

    @property
    def name(self) -> str:
        """Rule, batch and heads, then the head's size unless it is 128: `kda-8x32x64`."""
        name = f"{self.rule}-{self.batch}x{self.heads}"
        if self.key_dim != self.value_dim:
            return f"{name}x{self.key_dim}x{self.value_dim}"
        return name if self.key_dim == 128 else f"{name}x{self.key_dim}"

    @property
    def widths(self) -> tuple[int, int, int]:
        """The channels of q, k and v."""
        return (self.heads * self.key_dim, self.heads * self.key_dim, self.heads * self.value_dim)

    @property
    def state_bytes(self) -> int:
        """The state of one layer, for the whole batch."""
        return 4 * self.batch * self.heads * self.key_dim * self.value_dim


@dataclass(frozen=True)
class Subject:
    """A contender as the check sees it. Tolerances are relative L2 errors."""

    reset: Callable[[], None]
    """Zeroes all state, the convolution's too."""
    state: Callable[[int, int], torch.Tensor]
    """The state of a layer and row, `[H, K, V]`."""
    state_tolerance: float
    output_tolerance: float = 3e-3
    """Rounding to bf16 alone gives 1.7e-3."""
    outputs: Callable[[], list[torch.Tensor]] | None = None
    """Each layer's output, if the contender cannot write to the problem's buffer."""


class Problem:
    """The tensors of all layers. The first index of each is the layer."""

    def __init__(self, shape: Shape, layers: int, device: str = "cuda") -> None:
        self.shape, self.layers = shape, layers
        generator = torch.Generator(device).manual_seed(1)

        def normal(*size: int, mean: float = 0, deviation: float = 1) -> torch.Tensor:
            values = torch.empty(layers, *size, dtype=torch.bfloat16, device=device)
            return values.normal_(mean, deviation, generator=generator)

        batch, heads, channels = shape.batch, shape.heads, sum(shape.widths)
        decays = heads * shape.key_dim if shape.rule == "kda" else heads
        self.conv_weight = normal(channels, TAPS, deviation=0.5).float()
        self.a_log = normal(heads, mean=1, deviation=0.5).float()
        self.dt_bias = normal(decays, mean=-4).float()
        self.norm_weight = normal(shape.value_dim, mean=1, deviation=0.2).float()

        row_lengths = (channels, decays, shape.widths[2], heads)
        self._tokens = [[normal(batch * n) for n in row_lengths] for _ in range(TAPS)]
        self.inputs = torch.cat([tensor.view(-1) for tensor in self._tokens[0]])
        """All of them in one piece, so that a peer needs only one copy from the host."""
        pieces = self.inputs.split([tensor.numel() for tensor in self._tokens[0]])
        self._inputs = [piece.view(layers, -1) for piece in pieces]
        # All rows of q, then of k, then of v: the one layout that every contender reads as it is.
        self.qkv, self.g, self.z, self.beta = self._inputs
        self.q, self.k, self.v = self.qkv.split([batch * width for width in shape.widths], dim=1)
        self.output = torch.empty_like(self.z)
        self._expected_outputs, self._expected_states = self._solve()

    def check(self, subject: Subject, step: Callable[[], None]) -> dict[str, float]:
        """Holds a step of all layers against the reference; returns the worst errors."""
        subject.reset()
        output_errors = []
        for token, expected in enumerate(self._expected_outputs):
            self._load(token)
            self.output.fill_(math.nan)
            step()
            output = torch.stack(subject.outputs()) if subject.outputs else self.output
            output_errors.append(relative_errors(output, expected))
        state_errors = [
            relative_errors(subject.state(layer, row).to(expected.device), expected)
            for (layer, row), expected in self._expected_states.items()
        ]
        return {
            "output_error": worst_within("output", output_errors, subject.output_tolerance),
            "state_error": worst_within("state", state_errors, subject.state_tolerance),
        }

    def _load(self, token: int) -> None:
        for buffer, values in zip(self._inputs, self._tokens[token], strict=True):
            buffer.copy_(values)

    def _solve(self) -> tuple[list[torch.Tensor], dict[tuple[int, int], torch.Tensor]]:
        """The formula in f64, over `[layer, row, head, ...]`."""
        shape, layers = self.shape, self.layers
        silu, softplus = torch.nn.functional.silu, torch.nn.functional.softplus

        def rows(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.double().reshape(layers, shape.batch, shape.heads, -1)

        def per_head(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.double().reshape(layers, 1, shape.heads, -1)

        def unit(x: torch.Tensor) -> torch.Tensor:
            return x / ((x * x).sum(-1, keepdim=True) + 1e-6).sqrt()

        filters = self.conv_weight.split(list(shape.widths), dim=1)
        history: list[list[torch.Tensor]] = []
        state = self.a_log.new_zeros(1, 1, 1, shape.key_dim, shape.value_dim).double()
        outputs = []
        for token in range(TAPS):
            self._load(token)
            history.insert(0, [rows(self.q), rows(self.k), rows(self.v)])
            q, k, v = (
                silu(sum(per_head(w[..., -1 - age]) * x[part] for age, x in enumerate(history)))
                for part, w in enumerate(filters)
            )
            q, k = unit(q)[..., None] / math.sqrt(shape.key_dim), unit(k)[..., None]
            rate = per_head(self.a_log).exp() * softplus(rows(self.g) + per_head(self.dt_bias))
            state = state * (-rate).exp()[..., None]
            update = rows(self.beta).sigmoid() * (v - (state * k).sum(-2))
            state = state + k * update[..., None, :]
            o = (state * q).sum(-2)
            o = o / ((o * o).mean(-1, keepdim=True) + NORM_EPS).sqrt()
            gate = rows(self.z).sigmoid() if shape.rule == "kda" else silu(rows(self.z))
            outputs.append(o * self.norm_weight.double()[:, None, None] * gate)
        ends = itertools.product({0, layers - 1}, {0, shape.batch - 1})
        return outputs, {end: state[end].clone() for end in ends}
