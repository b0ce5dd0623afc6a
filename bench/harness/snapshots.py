"""A snapshot's parts, and a long context without decoding it: one whose attention caches repeat.

The work of a token follows the caches' length and not their values, and 20,000 tokens take long to
decode. `docs/formats.md` describes the bytes.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from harness.errors import CheckError

_HEADER_BYTES, _CRC_AT, _CHECKED_FROM = 64, 12, 16
_SECTION = struct.Struct("<8I")
_STEP, _SAMPLER, _CACHES = 1, 6, (7, 8)
_ELEMENT_BYTES = (4, 2, 2)


@dataclass(frozen=True)
class _Section:
    shape: tuple[int, ...]
    positions: int
    """Zero for a state."""
    elements: bytes


def _sections(snapshot: bytes) -> Iterator[_Section]:
    start = _HEADER_BYTES
    while start < len(snapshot):
        *shape, positions = _SECTION.unpack_from(snapshot, start)
        kind, dtype, heads, first, second, key_heads, taps = shape
        if kind == _STEP:
            channels = 2 * key_heads * first + heads * second
            count = heads * first * second + channels * max(0, taps - 1)
        elif kind == _SAMPLER:
            count = heads * first * second
        elif kind in _CACHES:
            count = positions * heads * (first + second)
        else:
            raise CheckError(f"the benchmark cannot read a snapshot's section of kind {kind}")
        start += _SECTION.size
        end = start + count * _ELEMENT_BYTES[dtype]
        yield _Section(tuple(shape), positions, snapshot[start:end])
        start = end


def moved_bytes(snapshot: bytes, context: int) -> int:
    """What one token must move of a slot: its states in and out, and caches of this length."""
    return sum(
        len(it.elements) // it.positions * context if it.positions else 2 * len(it.elements)
        for it in _sections(snapshot)
    )


def contents(snapshot: bytes) -> bytes:
    """Its states and caches, without the count of steps, in which a piece is one."""
    return snapshot[_HEADER_BYTES:]


def recurrent_states(snapshot: bytes) -> bytes:
    """The f32 `[H, K, V]` of every fused step, without the convolutions' windows."""
    steps = (it for it in _sections(snapshot) if it.shape[0] == _STEP)
    return b"".join(it.elements[: 4 * math.prod(it.shape[2:5])] for it in steps)


def stretched(snapshot: bytes, context: int) -> bytes:
    """The same states, with each cache repeated until it has this length."""
    pieces = [snapshot[:_HEADER_BYTES]]
    for section in _sections(snapshot):
        if section.positions:
            repeats, rest = divmod(context, section.positions)
            last = section.elements[: len(section.elements) // section.positions * rest]
            pieces += [_SECTION.pack(*section.shape, context), *[section.elements] * repeats, last]
        else:
            pieces += [_SECTION.pack(*section.shape, 0), section.elements]
    whole = bytearray().join(pieces)
    struct.pack_into("<Q", whole, _CHECKED_FROM, len(whole))
    struct.pack_into("<I", whole, _CRC_AT, zlib.crc32(memoryview(whole)[_CHECKED_FROM:]))
    return bytes(whole)
