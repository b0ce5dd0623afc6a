"""The floor of a linear map: a kernel that reads as many bytes as the weights have.

The search covers the block's size, the loads in flight per thread, the cache policy, and a block
for each tile or 1,024 threads for each SM. Under an SM limit it runs that many blocks.
"""

import ctypes
import math
from pathlib import Path
from typing import Protocol

import torch

from harness import nvcc
from harness.errors import CheckError
from harness.search import Axes, Replay, Settings, Variant
from harness.timing import address, current_stream

_MAX_THREADS = 1024


def build(cache: Path, architecture: int) -> nvcc.Library:
    """Compiles the reading kernels."""
    return nvcc.Library(Path(__file__).with_suffix(".cu"), cache, str(architecture))


class Load(Protocol):
    """What a walk reads. Layer `i` uses copy `i % copies` of the weights."""

    weight_bytes: int
    layers: int
    copies: int


class Reader:
    """Reads random words in place of each copy of a job's weights."""

    def __init__(self, library: nvcc.Library, instance: Load, sm_limit: int | None) -> None:
        self._library, self._layers, self._sm_limit = library, instance.layers, sm_limit
        self._vectors = instance.weight_bytes // 16
        words = torch.empty(instance.copies, 4 * self._vectors, dtype=torch.int32, device="cuda")
        self._words = words.random_()
        copy_of_layer = torch.arange(instance.layers, device="cuda") % instance.copies
        self._sums = words.sum(1, dtype=torch.int32)[copy_of_layer]

    def axes(self) -> Axes:
        """A few blocks must be large to keep their SMs busy."""
        return {
            "depth": (8, 4),
            "streaming": (True, False),
            "threads": (_MAX_THREADS,) if self._sm_limit else (256, _MAX_THREADS),
            "block_per_tile": (False,) if self._sm_limit else (True, False),
        }

    def variant(self, settings: Settings) -> Variant:
        """The kernel with these settings."""
        threads, depth = int(settings["threads"]), int(settings["depth"])
        sms = self._sm_limit or torch.cuda.get_device_properties(0).multi_processor_count
        tiles = math.ceil(self._vectors / (threads * depth))
        blocks = tiles if settings["block_per_tile"] else sms * _MAX_THREADS // threads
        warp_sums = self._words.new_empty(self._layers, blocks * threads // 32)

        def launch(layer: int) -> None:
            self._library.call(
                "read_vectors",
                current_stream(),
                *(address(self._words[layer % len(self._words)]), ctypes.c_int64(self._vectors)),
                *(address(warp_sums[layer]), blocks, threads, depth, settings["streaming"]),
            )

        def check(replay: Replay) -> dict[str, float]:
            warp_sums.zero_()
            replay()
            if not torch.equal(warp_sums.sum(1, dtype=torch.int32), self._sums):
                raise CheckError("the words that were read do not add up")
            return {}

        return Variant(launch, check)
