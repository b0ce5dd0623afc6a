"""A language model in the library, which reads a prompt from host memory. It needs no torch."""

import ctypes
import math
from array import array
from collections.abc import Sequence
from ctypes import byref, c_double, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

from harness.errors import CheckError
from harness.library import Library, Pieces


class _Reading(ctypes.Structure):
    _fields_ = (("time_us", c_double), ("redone", c_size_t), ("token", c_uint32))


class Prompter:
    """One slot, with caches of `capacity` tokens. Without a `gpu`, on the CPU.

    Its result is the last token's logits, or without `gives_logits` its hidden state.
    """

    def __init__(
        self,
        library: Library,
        gpu: c_void_p | None,
        image: Path,
        capacity: int,
        pieces: Pieces,
        gives_logits: bool,
    ) -> None:
        self._call, self._handle = library.call, c_void_p()
        self._call("prompter_load", gpu, bytes(image), capacity, pieces, gives_logits, self._handle)
        sizes = (c_uint64 * 4)()
        self._call("prompter_sizes", self._handle, sizes)
        self.vocabulary: int = sizes[0]
        self._width: int = sizes[1]
        self.scratch_bytes: int = sizes[2]
        self._snapshot_bytes: int = sizes[3]

    def free(self) -> None:
        """Gives its memory back."""
        self._call("prompter_free", self._handle)

    def set_sm_limit(self, sms: int | None) -> None:
        """Confines later work to this many SMs."""
        self._call("prompter_set_sm_limit", self._handle, sms or 0)

    def first_token(self, prompt: Sequence[int]) -> tuple[float, int]:
        """The microseconds from an empty slot to the first sampled token, and that token."""
        reading = self._read(prompt, False, None)
        return reading.time_us, reading.token

    def with_result(self, prompt: Sequence[int], by_steps: bool) -> tuple[float, int, bytes]:
        """The same, by prefill or token by token, and also the result in f32."""
        result = array("f", [math.nan]) * self._width
        reading = self._read(prompt, by_steps, result.buffer_info()[0])
        return reading.time_us, reading.token, result.tobytes()

    def snapshot(self) -> bytes:
        """All that the slot remembers."""
        room, length = ctypes.create_string_buffer(self._snapshot_bytes), c_size_t()
        length.value = len(room)
        self._call("prompter_snapshot", self._handle, room, length)
        return ctypes.string_at(room, length.value)

    def _read(self, prompt: Sequence[int], by_steps: bool, result: int | None) -> _Reading:
        ids, reading = (c_uint32 * len(prompt))(*prompt), _Reading()
        self._call("prompter_read", self._handle, ids, len(ids), by_steps, result, byref(reading))
        if reading.redone:
            raise CheckError(f"{reading.redone} tokens had to be taken again in the exact mode")
        return reading
