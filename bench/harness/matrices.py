"""Weight matrices in each format, and the kernel that PyTorch has for each."""

from dataclasses import dataclass
from typing import TypeAlias

import torch

from harness.search import Axes, Settings

PRODUCTS: Axes = {"product": ("matrix", "vector"), "blas": ("cublas", "cublaslt")}
"""The ways in which PyTorch can multiply by a matrix of floats."""

_DENSE_ROWS_AT_ONCE = 8192
_INT4_INNER_TILES = 8


@dataclass(frozen=True)
class Affine:
    """`scale * code + bias` in MLX's layout: a row's codes are one little-endian bit stream."""

    codes: torch.Tensor
    scales: torch.Tensor
    biases: torch.Tensor
    bits: int
    group: int

    @property
    def nbytes(self) -> int:
        """What a product has to read."""
        return int(self.codes.nbytes + self.scales.nbytes + self.biases.nbytes)

    def dense(self, dtype: torch.dtype) -> torch.Tensor:
        """The weights themselves."""
        outputs, groups = self.scales.shape
        dense = self.scales.new_empty(outputs, groups, self.group, dtype=dtype)
        first_bits = self.bits * torch.arange(groups * self.group, device=dense.device)
        first_bytes, shifts = first_bits // 8, (first_bits % 8).int()
        tensors = (dense, self.codes, self.scales, self.biases)
        pieces = (tensor.split(_DENSE_ROWS_AT_ONCE) for tensor in tensors)
        for piece, words, scales, biases in zip(*pieces, strict=True):
            stream = words.view(torch.uint8).int()
            byte_pairs = stream | stream.roll(-1, 1) << 8
            codes = (byte_pairs[:, first_bytes] >> shifts) & ((1 << self.bits) - 1)
            piece.copy_(codes.view_as(piece) * scales.double()[..., None] + biases[..., None])
        return dense.flatten(1)


@dataclass(frozen=True)
class Int4:
    """A 4-bit matrix as PyTorch's int4 kernel takes it."""

    packed: torch.Tensor
    scales_and_zeros: torch.Tensor
    group: int

    @staticmethod
    def of(matrix: Affine) -> "Int4":
        """That kernel wants the first code in a byte's high half, and counts codes from 8."""
        pairs = matrix.codes.view(torch.uint8)
        packed = torch._convert_weight_to_int4pack(pairs << 4 | pairs >> 4, _INT4_INNER_TILES)
        zeros = matrix.biases.add(matrix.scales, alpha=8)
        return Int4(packed, torch.stack([matrix.scales.T, zeros.T], -1), matrix.group)


Weight: TypeAlias = torch.Tensor | Affine


def for_pytorch(weight: Weight) -> torch.Tensor | Int4:
    """A peer's own copy. PyTorch has no kernel for groups of other than 4 bits: they get bf16."""
    if not isinstance(weight, Affine):
        return weight.clone()
    return Int4.of(weight) if weight.bits == 4 else weight.dense(torch.bfloat16)


def joined(matrices: list[Weight]) -> Weight:
    """The rows of matrices of one format, as one matrix."""
    first = matrices[0]
    if not isinstance(first, Affine):
        return torch.cat(matrices)
    codes, scales, biases = (
        torch.cat([getattr(matrix, part) for matrix in matrices])
        for part in ("codes", "scales", "biases")
    )
    return Affine(codes, scales, biases, first.bits, first.group)


def project(x: torch.Tensor, matrix: torch.Tensor | Int4, settings: Settings) -> torch.Tensor:
    """The linear map of each row of `x`. The settings of `PRODUCTS` are for a single row."""
    if isinstance(matrix, Int4):
        return torch._weight_int4pack_mm(x, matrix.packed, matrix.group, matrix.scales_and_zeros)
    if settings.get("product") == "vector":
        return torch.mv(matrix, x[0])[None]
    return torch.nn.functional.linear(x, matrix)
