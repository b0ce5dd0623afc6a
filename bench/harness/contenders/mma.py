"""The limit of the tensor cores: a kernel that only issues `mma.sync`, from f16 into f32 sums.

It runs one block on each of a few SMs. The search covers the warps, and the independent tiles that
each has in flight.
"""

from pathlib import Path

import torch

from harness import nvcc
from harness.errors import CheckError
from harness.search import Axes, Replay, Settings, Variant
from harness.timing import address, current_stream

_M, _N, _K = 16, 8, 16
# About a millisecond, and few enough for every sum to stay exact in f32.
_INSTRUCTIONS_PER_SM = 1 << 20
FLOPS_PER_SM = 2 * _M * _N * _K * _INSTRUCTIONS_PER_SM
"""Those of one launch."""


def build(cache: Path, architecture: int) -> nvcc.Library:
    """Compiles the multiplying kernels."""
    return nvcc.Library(Path(__file__).with_suffix(".cu"), cache, str(architecture))


class Mma:
    """Multiplies ones on so many SMs."""

    def __init__(self, library: nvcc.Library, sms: int) -> None:
        self._library, self._sms = library, sms

    def axes(self) -> Axes:
        """An SM has four tensor cores, so it needs at least four warps."""
        return {"warps": (8, 4, 16), "chains": (8, 4, 16)}

    def variant(self, settings: Settings) -> Variant:
        """The kernel with these settings."""
        warps, chains = int(settings["warps"]), int(settings["chains"])
        rounds = _INSTRUCTIONS_PER_SM // (warps * chains)
        totals = torch.empty(self._sms, 32 * warps, device="cuda")
        sm_ids = torch.empty(self._sms, dtype=torch.int32, device="cuda")

        def launch(layer: int) -> None:
            places, sizes = (address(totals), address(sm_ids)), (self._sms, warps, chains, rounds)
            self._library.call("multiply", current_stream(), *places, *sizes)

        def check(replay: Replay) -> dict[str, float]:
            totals.zero_()
            replay()
            if 2 * float(totals.double().sum()) != self._sms * FLOPS_PER_SM:
                raise CheckError("the products do not add up")
            if (used := len(set(sm_ids.tolist()))) != self._sms:
                raise CheckError(f"the kernel ran on {used} SMs, not on {self._sms}")
            return {"sms_used": used}

        return Variant(launch, check)
