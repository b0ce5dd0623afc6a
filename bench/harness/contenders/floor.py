"""The floor: a kernel that reads the state and writes it, and computes nothing.

It is an ordinary launch, so it pays the gap between two kernels in full. The search covers the
block's size, the loads in flight per thread, the cache policy, and writing in place or to a second
bank. Under an SM limit it runs that many blocks.
"""

import ctypes
import math
from pathlib import Path

import torch

from harness import nvcc
from harness.errors import CheckError
from harness.search import Axes, Replay, Settings, Variant
from harness.timing import current_stream

_POLICIES = ("plain", "streaming", "streaming loads", "bypass L1")


def build(cache: Path, architecture: int) -> nvcc.Library:
    """Compiles the copying kernels."""
    return nvcc.Library(Path(__file__).with_suffix(".cu"), cache, str(architecture))


class Floor:
    """Copies `layer_bytes` for each layer."""

    def __init__(
        self, library: nvcc.Library, layers: int, layer_bytes: int, sm_limit: int | None
    ) -> None:
        self._library, self._layer_bytes, self._sm_limit = library, layer_bytes, sm_limit
        self._state = torch.randn(layers, layer_bytes // 4, device="cuda")
        self._bank = torch.empty_like(self._state)

    def axes(self) -> Axes:
        """A few blocks must be large and deep to keep their SMs busy; many need not be."""
        return {
            "depth": (8, 4) if self._sm_limit else (2, 1, 4, 8),
            "threads": (1024,) if self._sm_limit else (256, 128, 512, 1024),
            "policy": _POLICIES,
            "in_place": (True, False),
        }

    def variant(self, settings: Settings) -> Variant:
        """The copy with these settings."""
        stream, size = current_stream(), ctypes.c_int64(self._layer_bytes)
        policy = _POLICIES.index(str(settings["policy"]))
        launch_shape = (settings["threads"], settings["depth"], policy, self._sm_limit or 0)

        def copy(layer: int, destination: torch.Tensor) -> None:
            source, target = (
                ctypes.c_void_p(tensor.data_ptr() + layer * self._layer_bytes)
                for tensor in (self._state, destination)
            )
            self._library.call("copy_state", stream, source, target, size, *launch_shape)

        def check(replay: Replay) -> dict[str, float]:
            self._bank.fill_(math.nan)
            replay()
            checked = slice(None)
            if settings["in_place"]:
                # A copy onto itself leaves no trace, so the same launch is aimed at the bank.
                copy(0, self._bank)
                checked = slice(1)
            if not torch.equal(self._bank[checked], self._state[checked]):
                raise CheckError("the copy differs from the state")
            return {}

        destination = self._state if settings["in_place"] else self._bank
        return Variant(lambda layer: copy(layer, destination), check)
