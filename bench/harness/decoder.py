"""A language model in the shim, which decodes greedily from host memory."""

from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

import torch

from harness import driver
from harness.shim import Device
from harness.timing import address, current_stream

_CAPTURE_IN_THIS_THREAD = 1


class Decoder:
    """Packs a source into the file `image`, holds it to the CPU's bits, and loads it."""

    def __init__(self, device: Device, source: str, bits: int, context: int, image: Path) -> None:
        self._call, self._handle, self.image = device.shim.call, c_void_p(), image
        weights_bytes, sizes = c_uint64(), (c_uint64 * 3)()
        self._call("pack", source.encode(), bits, context, bytes(image), weights_bytes)
        self._call("image_check", device.handle, bytes(image))
        self._call("decoder_new", device.handle, bytes(image), self._handle)
        self._call("decoder_sizes", self._handle, sizes)
        banks_bytes, cache_bytes, barriers = sizes
        self.barriers: int = barriers
        self._fixed_bytes: int = weights_bytes.value + banks_bytes
        self._position_bytes: int = cache_bytes // context

    def free(self) -> None:
        """Gives its memory back."""
        self._call("decoder_free", self._handle)

    def token_bytes(self, context: int) -> int:
        """What a token must move: the weights, the state in and out, and the cache so far."""
        return self._fixed_bytes + context * self._position_bytes

    def time_us(self, context: int, count: int, sms: int | None) -> tuple[list[float], int]:
        """Times the `count` tokens that complete a context, and gives the one that follows."""
        samples_us, token = torch.empty(count, dtype=torch.float64), c_uint32()
        self._call("decoder_restart", self._handle, context - count)
        self._call("decoder_time", self._handle, sms or 0, count, address(samples_us), token)
        return samples_us.tolist(), token.value

    def launches(self) -> int:
        """Captures one token in a graph, and counts its nodes."""
        words = torch.zeros(1024, dtype=torch.uint8, device="cuda")
        stream, graph, nodes = current_stream(), c_void_p(), c_size_t()
        driver.call("cuStreamBeginCapture_v2", stream, _CAPTURE_IN_THIS_THREAD)
        try:
            self._call("decoder_enqueue", self._handle, stream, address(words))
        finally:
            driver.call("cuStreamEndCapture", stream, byref(graph))
        driver.call("cuGraphGetNodes", graph, None, byref(nodes))
        driver.call("cuGraphDestroy", graph)
        return nodes.value
