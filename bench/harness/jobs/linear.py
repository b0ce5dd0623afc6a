"""Linear maps, plain and with what can be fused into them."""

import torch
from torch.nn import functional

from harness.draws import BF16, F16, F32, Format, Quantised, distinct, gains, matrix, normal
from harness.job import Job, Peer, Tensors
from harness.jobs import sizes
from harness.jobs.rows import rms_norm
from harness.jobs.sizes import SMALL_HIDDEN, SMALL_MLP
from harness.matrices import PRODUCTS, project

# A part of a layer's experts: only the chosen ones are read, and the rest would only slow set-up.
_STACKED_EXPERTS = 12


def plain(name: str, outputs: int, format: Format, batch: int = 1) -> Job:
    """A map of Qwen3.5-0.8B's hidden state."""
    dtype = BF16 if isinstance(format, Quantised) else format
    return Job(
        name,
        "linear",
        lambda t: project(t.x, t.w, t.settings),
        {"x": normal(batch, SMALL_HIDDEN, dtype=dtype)},
        {"w": matrix(outputs, SMALL_HIDDEN, format)},
        outputs={"y": dtype},
        axes=PRODUCTS,
        batch=batch,
    )


def _norm_and_gate(t: Tensors) -> torch.Tensor:
    x = rms_norm(t.x, t.norm)
    return functional.silu(project(x, t.w, t.settings)) * project(x, t.up, t.settings)


def _chosen_experts(t: Tensors) -> torch.Tensor:
    if not t.settings.get("grouped"):
        return functional.linear(t.x, t.w.index_select(0, t.ids[0]).flatten(0, 1))
    ids, order = t.ids[0].sort()
    ends = torch.searchsorted(ids, t.experts, right=True, out_int32=True)
    rows = functional.grouped_mm(t.x.repeat(len(ids), 1), t.w.mT, offs=ends)
    return torch.empty_like(rows).index_copy_(0, order, rows)


def _number_experts(t: Tensors) -> None:
    """Once only: the graph of an earlier setting still reads the tensor."""
    if not hasattr(t, "experts"):
        t.experts = torch.arange(len(t.w), dtype=t.ids.dtype, device=t.ids.device)


_FORMATS = {
    "f32": F32,
    "bf16": BF16,
    "f16": F16,
    **{f"q{bits}": Quantised(bits) for bits in (2, 3, 4, 5, 6, 8)},
    **{f"q4g{group}": Quantised(4, group) for group in (32, 128)},
}
_X, _UP = {"x": normal(1, SMALL_HIDDEN)}, matrix(SMALL_MLP, SMALL_HIDDEN, BF16)

JOBS = [
    *(plain(f"linear-{name}", SMALL_MLP, format) for name, format in _FORMATS.items()),
    Job(
        "linear-bias",
        "linear",
        lambda t: functional.linear(t.x, t.w, t.bias),
        _X,
        {"w": _UP, "bias": normal(SMALL_MLP)},
    ),
    Job(
        "linear-norm-gate",
        "linear",
        _norm_and_gate,
        _X,
        {"norm": gains(SMALL_HIDDEN), "w": _UP, "up": _UP},
        axes=PRODUCTS,
    ),
    Job(
        "linear-residual",
        "linear",
        lambda t: functional.linear(t.x, t.w, t.residual[0]),
        {"x": normal(1, SMALL_MLP), "residual": normal(1, SMALL_HIDDEN)},
        {"w": matrix(SMALL_HIDDEN, SMALL_MLP, BF16)},
    ),
    Job(
        "linear-experts",
        "linear",
        _chosen_experts,
        {"x": normal(1, sizes.KIMI_HIDDEN), "ids": distinct(1, sizes.ROUTES, _STACKED_EXPERTS)},
        {"w": normal(_STACKED_EXPERTS, sizes.EXPERT_WIDTH, sizes.KIMI_HIDDEN, deviation=0.02)},
        {"experts": _STACKED_EXPERTS},
        peers={
            "PyTorch": Peer(_chosen_experts, {"grouped": (True, False)}, prepare=_number_experts)
        },
    ),
]
