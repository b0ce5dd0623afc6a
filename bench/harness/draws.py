"""Recipes for random tensors, which are drawn on the generator's device only when a row runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch

from harness.matrices import Affine, Weight

Draw = Callable[[torch.Generator], torch.Tensor]
WeightDraw = Callable[[torch.Generator], Weight]

BF16, F16, F32, INDEX = torch.bfloat16, torch.float16, torch.float32, torch.int32


@dataclass(frozen=True)
class Quantised:
    """An affine format with bf16 scales and biases."""

    bits: int
    group: int = 64


Format: TypeAlias = torch.dtype | Quantised


def normal(*size: int, mean: float = 0, deviation: float = 1, dtype: torch.dtype = BF16) -> Draw:
    """Normally distributed values."""
    return lambda rng: _empty(rng, size, dtype).normal_(mean, deviation, generator=rng)


def uniform(*size: int, low: float = 0, high: float = 1, dtype: torch.dtype = BF16) -> Draw:
    """Evenly distributed values."""
    return lambda rng: _empty(rng, size, dtype).uniform_(low, high, generator=rng)


def gains(width: int) -> Draw:
    """A norm's weight."""
    return normal(width, mean=1, deviation=0.2)


def distinct(rows: int, count: int, bound: int) -> Draw:
    """`count` different indices below `bound` in each row."""
    return lambda rng: uniform(rows, bound, dtype=F32)(rng).argsort()[:, :count].to(INDEX)


def matrix(outputs: int, inputs: int, format: Format) -> WeightDraw:
    """A matrix that roughly keeps the size of its input."""
    deviation = inputs**-0.5
    if not isinstance(format, Quantised):
        return normal(outputs, inputs, deviation=deviation, dtype=format)

    def draw(rng: torch.Generator) -> Affine:
        stream = _empty(rng, (outputs, inputs * format.bits // 8), torch.uint8)
        codes = stream.random_(generator=rng).view(INDEX)
        top_code, size = (1 << format.bits) - 1, (outputs, inputs // format.group)
        scales = normal(*size, deviation=3 * deviation / top_code)(rng)
        biases = normal(*size, deviation=deviation / 10)(rng).sub(scales, alpha=top_code / 2)
        return Affine(codes, scales, biases, format.bits, format.group)

    return draw


def _empty(rng: torch.Generator, size: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(size, dtype=dtype, device=rng.device)
