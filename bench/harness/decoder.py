"""A language model in the library, which decodes greedily from host memory. It needs no torch."""

import ctypes
from ctypes import byref, c_double, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

from harness import driver, snapshots
from harness.library import Library

_CAPTURE_IN_THIS_THREAD = 1
_DECODED_POSITIONS = 64


class Decoder:
    """Slots that step together, with caches of `capacity` tokens. Without a `gpu`, on the CPU."""

    def __init__(
        self, library: Library, gpu: c_void_p | None, image: Path, capacity: int, slots: int = 1
    ) -> None:
        self._call, self._handle, self.slots = library.call, c_void_p(), slots
        self._call("decoder_load", gpu, bytes(image), slots, capacity, self._handle)
        sizes = (c_uint64 * 3)()
        self._call("decoder_sizes", self._handle, sizes)
        self.needed_weight_bytes: int = sizes[0]
        self._snapshot_bytes: int = sizes[1]
        self.barriers: int = sizes[2]

    def free(self) -> None:
        """Gives its memory back."""
        self._call("decoder_free", self._handle)

    def set_sm_limit(self, sms: int | None) -> None:
        """Confines later steps to this many SMs."""
        self._call("decoder_set_sm_limit", self._handle, sms or 0)

    def decode(self, count: int) -> tuple[list[float], list[list[int]]]:
        """Takes so many steps. Gives the microseconds of each, and each slot's tokens."""
        samples_us, tokens = (c_double * count)(), (c_uint32 * (count * self.slots))()
        self._call("decoder_decode", self._handle, samples_us, count, tokens, len(tokens))
        return list(samples_us), [tokens[slot :: self.slots] for slot in range(self.slots)]

    def snapshot(self, slot: int = 0) -> bytes:
        """All that a slot remembers. Any device gives the same bytes."""
        room, length = ctypes.create_string_buffer(self._snapshot_bytes), c_size_t()
        length.value = len(room)
        self._call("decoder_snapshot", self._handle, slot, room, length)
        return ctypes.string_at(room, length.value)

    def restore(self, snapshot: bytes) -> None:
        """Makes every slot go on from there."""
        self._call("decoder_restore", self._handle, snapshot, len(snapshot))

    def make_context(self, tokens: int) -> bytes:
        """The snapshot of a sequence of this length, whose start a new decoder decodes."""
        self.decode(_DECODED_POSITIONS)
        return snapshots.stretched(self.snapshot(), tokens)

    def sms_used(self) -> int:
        """Takes a step, and counts the SMs that worked on it."""
        sms = c_size_t()
        self._call("decoder_sms_used", self._handle, sms)
        return sms.value

    def launches(self, stream: c_void_p, zeros: c_void_p) -> int:
        """Captures one token in a graph, and counts its nodes. `zeros` is 1 KiB on the device."""
        graph, nodes = c_void_p(), c_size_t()
        driver.call("cuStreamBeginCapture_v2", stream, _CAPTURE_IN_THIS_THREAD)
        try:
            self._call("decoder_enqueue", self._handle, stream, zeros)
        finally:
            driver.call("cuStreamEndCapture", stream, byref(graph))
        driver.call("cuGraphGetNodes", graph, None, byref(nodes))
        driver.call("cuGraphDestroy", graph)
        return nodes.value
