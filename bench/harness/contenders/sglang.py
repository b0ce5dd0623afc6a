"""SGLang's fused KDA step, compiled from the installed wheel with SGLang's own flags.

All 16 combinations of its settings are tried: three or four TMA stages, streaming or cached state,
dependent launch, and slot indices or none. Dependent launch lets one layer's launch overlap the end
of the layer before. The best without it is reported too and carries no target. The kernel's TMA
needs sm_90, so on an older card there is no such column.
"""

import ctypes
from pathlib import Path

import torch

from harness import nvcc
from harness.delta import NORM_EPS, TAPS, Problem, Subject
from harness.search import Axes, Settings, Variant
from harness.timing import address, current_stream

MIN_ARCHITECTURE = 90
_HEADERS = (
    nvcc.Headers("sglang", "1.0.1", "sglang/kernels/jit/csrc"),
    nvcc.Headers("sglang", "1.0.1", "sglang/kernels/jit/include"),
    nvcc.Headers("apache-tvm-ffi", "0.1.11", "tvm_ffi/include"),
)
_Layer = ctypes.c_void_p * 14


def build(cache: Path, architecture: int) -> nvcc.Library:
    """Compiles the kernel for 16 and 32 heads."""
    flags = [f"-DSGL_CUDA_ARCH={architecture}0", "--expt-relaxed-constexpr", "--use_fast_math"]
    source = Path(__file__).with_suffix(".cu")
    return nvcc.Library(source, cache, f"{architecture}a", flags, _HEADERS)


class Sglang:
    """KDA with 16 or 32 heads of 128."""

    def __init__(self, library: nvcc.Library, problem: Problem, may_overlap: bool) -> None:
        self._library, self._problem, self._may_overlap = library, problem, may_overlap
        p, shape, layers = problem, problem.shape, problem.layers
        channels = sum(shape.widths)
        conv_weight = p.conv_weight.view(layers, 3, -1, TAPS).transpose(2, 3).contiguous()
        conv_bias = conv_weight.new_zeros(layers, channels)  # The kernel always reads one.
        self._window = p.qkv.new_zeros(layers, shape.batch, TAPS - 1, channels)
        self._state = conv_weight.new_zeros(layers, shape.batch, shape.heads, 128, 128)
        # One list for all layers, as in a model.
        self._slots = torch.arange(shape.batch, dtype=torch.int32, device=p.qkv.device)
        self._tensors = (
            *(p.q, p.k, p.v, p.g, p.beta, p.z),
            *(conv_weight, conv_bias, p.a_log, p.dt_bias, p.norm_weight),
            *(self._window, self._state, p.output),
        )
        self._layers = [
            _Layer(*map(address, tensors)) for tensors in zip(*self._tensors, strict=True)
        ]

    def axes(self) -> Axes:
        """Everything that the kernel's template and arguments offer."""
        return {
            "stages": (4, 3),
            "streaming": (True, False),
            "dependent_launch": (True, False) if self._may_overlap else (False,),
            "slot_indices": (False, True),
        }

    def variant(self, settings: Settings) -> Variant:
        """The kernel with these settings."""
        stream, shape = current_stream(), self._problem.shape
        arguments = (
            address(self._slots) if settings["slot_indices"] else None,
            *(shape.batch, shape.heads, ctypes.c_float(NORM_EPS)),
            *(settings["stages"], settings["dependent_launch"], settings["streaming"]),
        )
        subject = Subject(
            self._reset, lambda layer, row: self._state[layer, row].mT, state_tolerance=1e-4
        )
        return Variant(
            lambda layer: self._library.call("kda_step", stream, self._layers[layer], *arguments),
            lambda replay: self._problem.check(subject, replay),
        )

    def _reset(self) -> None:
        self._window.zero_()
        self._state.zero_()
