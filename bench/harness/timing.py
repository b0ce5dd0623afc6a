"""How device time is measured.

A model steps each of its layers once per token, and by the next token that layer has left L2. So
a contender is captured as a CUDA graph that walks many distinct layers, each once and each with
its own weights, state and inputs. They fill L2 at least four times, save for small jobs, which
stop at 32 layers and are cold by the flush alone. A sample is the time between two events around
one replay, over the number of layers.

Before each replay, and outside the events, L2 is flushed by writing. That leaves it full of dirty
lines, as an earlier layer would: the write-backs that the replay inherits stand in for those that
it leaves unfinished. Ahead of the flush a kernel spins until the host has queued everything, and
a sample is taken again if the host was late, so no launch gap is ever timed.

Contenders take turns, in a rotating order, so that a drift in clocks or heat meets them all.

The cost of a launch is not a constant. Once about eight kernels have run on a second stream, an
H200 adds 0.35 µs to each kernel in a graph, which costs a chain of three more than it costs one. So
every contender works on one stream, and a fixed graph of tiny kernels is timed at the start and
again after each row, to show any such drift.
"""

import ctypes
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from harness import nvcc
from harness.errors import CheckError

_L2_FILLS = 4
# Starting a graph takes microseconds of its own, which must be spread over several layers.
_MIN_LAYERS = 8
_HEAD_STARTS_CLOCKS = [400_000 * 4**attempt for attempt in range(5)]
_PROBE_CLOCKS = 8_000_000
_PROBES = 3
_CANARY_KERNELS = 128
_CANARY_REPLAYS = 5


def current_stream() -> ctypes.c_void_p:
    """Torch's current stream, as C takes it."""
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)


def address(tensor: torch.Tensor) -> ctypes.c_void_p:
    """A tensor's first element, as C takes it."""
    return ctypes.c_void_p(tensor.data_ptr())


def build(cache: Path, architecture: int) -> nvcc.Library:
    """Compiles the spinning kernel."""
    return nvcc.Library(Path(__file__).with_suffix(".cu"), cache, str(architecture))


class Walk:
    """A graph that launches every layer once."""

    def __init__(self, launch: Callable[[int], object], layers: int) -> None:
        self.layers = layers
        launch(0)  # Compiling and loading kernels must happen before the capture.
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        self._graph.capture_begin()
        try:
            for layer in range(layers):
                launch(layer)
        finally:
            self._graph.capture_end()

    def replay(self) -> None:
        """Queues the graph on the current stream."""
        self._graph.replay()

    def executable(self) -> ctypes.c_void_p:
        """The graph, as the driver takes it."""
        return ctypes.c_void_p(self._graph.raw_cuda_graph_exec())


@dataclass(frozen=True)
class Timing:
    """Time per layer. The spread is half of the range between the quartiles."""

    median_us: float
    spread_us: float
    samples_us: list[float]

    @staticmethod
    def of(samples_us: list[float]) -> "Timing":
        """Summarises at least one sample."""
        ordered = sorted(samples_us)
        quarter = len(ordered) // 4
        spread_us = (ordered[-1 - quarter] - ordered[quarter]) / 2
        return Timing(statistics.median(ordered), spread_us, samples_us)


class Timer:
    """Times walks on the current stream, from a cold L2."""

    def __init__(self, library: nvcc.Library, l2_bytes: int) -> None:
        self._library = library
        self._l2_bytes = l2_bytes
        self._flush = torch.empty(_L2_FILLS * l2_bytes // 4, dtype=torch.int32, device="cuda")
        self._start = torch.cuda.Event(enable_timing=True)
        self._end = torch.cuda.Event(enable_timing=True)
        pieces = self._flush[: _CANARY_KERNELS * 1024].view(_CANARY_KERNELS, -1)
        self._canary = Walk(lambda index: pieces[index].add_(1), _CANARY_KERNELS)
        self._first_canary_us = self._canary_us()

    def layers_for(self, layer_bytes: int) -> int:
        """How many layers of this size a walk needs."""
        return max(_MIN_LAYERS, math.ceil(_L2_FILLS * self._l2_bytes / layer_bytes))

    def copies_of(self, layer_bytes: int) -> int:
        """How many of a walk's layers must differ. Those far larger than L2 can be met again."""
        if layer_bytes <= 2 * self._l2_bytes:
            return self.layers_for(max(1, layer_bytes))
        return math.ceil(_L2_FILLS * self._l2_bytes / layer_bytes)

    def time(self, walks: Sequence[Walk], replays: int) -> list[Timing]:
        """Times the walks in turns."""
        samples_us: list[list[float]] = [[] for _ in walks]
        for replay in range(replays):
            for turn in range(len(walks)):
                index = (replay + turn) % len(walks)
                samples_us[index].append(self._sample_us(walks[index]))
        return [Timing.of(samples) for samples in samples_us]

    def clock_mhz(self, load: Callable[[], object]) -> float:
        """The SMs' real clock under this load: a counted spin, timed straight after it.

        A delay can only make a spin seem slower, and a rate per clock better, so the fastest counts.
        """
        spins_us = []
        for _ in range(_PROBES):
            load()
            self._spin(_HEAD_STARTS_CLOCKS[0])
            self._start.record()
            self._spin(_PROBE_CLOCKS)
            self._end.record()
            self._end.synchronize()
            spins_us.append(self._elapsed_us())
        return _PROBE_CLOCKS / min(spins_us)

    def launch_drift_us(self) -> float:
        """How much more a launch costs now than when this timer was made."""
        return self._canary_us() - self._first_canary_us

    def _canary_us(self) -> float:
        return self.time([self._canary], _CANARY_REPLAYS)[0].median_us

    def _sample_us(self, walk: Walk) -> float:
        for head_start_clocks in _HEAD_STARTS_CLOCKS:
            self._spin(head_start_clocks)
            self._flush.fill_(1)
            self._start.record()
            walk.replay()
            self._end.record()
            host_was_late = self._start.query()
            self._end.synchronize()
            if not host_was_late:
                return self._elapsed_us() / walk.layers
        raise CheckError("the host could not queue a replay before the GPU was ready for it")

    def _spin(self, clocks: int) -> None:
        self._library.call("spin", current_stream(), ctypes.c_int64(clocks))

    def _elapsed_us(self) -> float:
        return 1000 * float(self._start.elapsed_time(self._end))
