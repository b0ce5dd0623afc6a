"""What the workloads share: the card, the timer, the compiled helpers and our columns."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from harness import nvcc, timing
from harness.contenders import floor, mma, ours, reader, sglang
from harness.errors import CheckError, SetupError
from harness.options import Options
from harness.report import Row, Table
from harness.supervisor import Channel

_PACKAGES = ("torch", "triton", "fla-core", "transformers", "sglang", "apache-tvm-ffi")
_CONFINED = {"sms", "linear", "layers", "models", "prefill"}
_OF_PROGRAMS = {"linear", "layers", "ops", "models", "prefill"}


class Session:
    """One run on the first visible GPU."""

    def __init__(self, options: Options, channel: Channel) -> None:
        if not torch.cuda.is_available():
            raise SetupError("torch finds no CUDA GPU")
        self.options, self._channel = options, channel
        self.scratch = channel.scratch
        self._card = card = torch.cuda.get_device_properties(0)
        self.architecture: int = 10 * card.major + card.minor
        self.sm_count: int = card.multi_processor_count
        if _CONFINED.intersection(options.sections) and options.sms > self.sm_count:
            raise SetupError(f"--sms is {options.sms}; the card has {self.sm_count}")

        builds = {"timing": timing.build, "floor": floor.build, "reader": reader.build}
        meets_sglang = "sglang" in options.contenders and "step" in options.sections
        if meets_sglang and self.architecture >= sglang.MIN_ARCHITECTURE:
            builds["sglang"] = sglang.build
        if "floor" in options.contenders and "prefill" in options.sections:
            builds["mma"] = mma.build
        pool = ThreadPoolExecutor()
        self._builds = {
            name: pool.submit(build, options.cache, self.architecture)
            for name, build in builds.items()
        }
        pool.shutdown(wait=False)

        torch.set_grad_enabled(False)
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        # The timer comes first, so that it sees the card before any contender has touched it.
        self.timer = timing.Timer(self.library("timing"), card.L2_cache_size)
        libraries, limits = options.libraries, options.max_architectures
        self.columns: list[ours.Column] = []
        """Ours for `DeltaStep`, with each of its images."""
        self.program_columns: list[ours.Column] = []
        """Ours for programs, under the first limit on the architecture."""
        if "ours" in options.contenders:
            if set(options.sections) - _OF_PROGRAMS - {"cpu"}:
                self.columns = ours.columns(libraries, limits)
            self.program_columns = ours.open_devices(libraries, limits[0])

    def wants(self, table: Table, name: str) -> bool:
        """Whether `add` would measure this row."""
        return self._channel.wants(table, name)

    def add(self, table: Table, name: str, measure: Callable[[], Row]) -> None:
        """Measures a row if it is wanted, and ends the process if the GPU has faulted in it."""
        row = self._channel.add(table, name, measure)
        if row and row.failed:
            try:
                self.timer.launch_drift_us()
            except (RuntimeError, CheckError):
                os._exit(1)  # Cleaning up would only raise the same error again.

    def library(self, name: str) -> nvcc.Library:
        """Waits for a helper's build, and raises its error if it failed."""
        return self._builds[name].result()

    def describe(self) -> dict[str, object]:
        """What a reader needs to repeat the run."""
        return {
            "card": self._card.name,
            "architecture": self.architecture,
            "sm_count": self.sm_count,
            "l2_bytes": self._card.L2_cache_size,
            "nvcc": nvcc.release(),
            **{name: nvcc.installed_version(name) for name in _PACKAGES},
            **{column.name: str(column.library) for column in self.program_columns},
        }
