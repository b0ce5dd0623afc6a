"""Ops on rows: elementwise ones, norms, softmax and top-k."""

from collections.abc import Callable

import torch
from torch.nn import functional

from harness.contenders import fla_kernels as fla
from harness.delta import NORM_EPS
from harness.draws import BF16, F32, INDEX, gains, normal
from harness.job import Job, Peer, Tensors
from harness.jobs import sizes
from harness.jobs.sizes import HEAD_DIM, HEADS, HIDDEN, MLP

_MAMBA_WIDTH = sizes.MAMBA_HEADS * sizes.MAMBA_HEAD_DIM
_UNARY: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "tanh": torch.tanh,
    "clamp": lambda x: x.clamp(-1, 1),
    "copy": lambda x: x.clone(),
}


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """RMSNorm over the last dimension."""
    return functional.rms_norm(x, weight.shape, weight, NORM_EPS)


def l2_norm(x: torch.Tensor) -> torch.Tensor:
    """Scales the last dimension to unit length."""
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def _unary(name: str) -> Job:
    return Job(name, name, lambda t: _UNARY[name](t.x), {"x": normal(1, MLP)})


def _plain_norm(t: Tensors) -> torch.Tensor:
    return rms_norm(t.x, t.weight)


def _layer_norm(t: Tensors) -> torch.Tensor:
    return functional.layer_norm(t.x, t.weight.shape, t.weight, t.bias, NORM_EPS)


def _softmax(width: int) -> Job:
    inputs = {"x": normal(1, width, dtype=F32)}
    return Job(f"softmax-{width}", "softmax", lambda t: t.x.softmax(-1), inputs, outputs={"y": F32})


def _top(count: int, width: int) -> Job:
    inputs, outputs = {"x": normal(1, width, dtype=F32)}, {"y": F32, "ids": INDEX}
    return Job(
        f"top-{count}-of-{width}", "top_k", lambda t: t.x.topk(count), inputs, outputs=outputs
    )


def _gated_norm_gradients(t: Tensors) -> tuple[torch.Tensor, ...]:
    with torch.enable_grad():
        x, z, weight = leaves = [leaf.detach().requires_grad_() for leaf in (t.x, t.z, t.weight)]
        output = rms_norm(x, weight) * functional.silu(z)
        return tuple(torch.autograd.grad(output, leaves, t.gradient))


def _gated_norm_backward() -> Job:
    heads = normal(sizes.TRAINING_TOKENS, HEADS, HEAD_DIM)

    def forward(t: Tensors) -> None:
        t.inverse_rms = (t.x.float().square().mean(-1) + NORM_EPS).rsqrt()

    def in_fla(t: Tensors) -> tuple[torch.Tensor, ...]:
        return fla.gated_norm_backward(
            t.gradient, t.x, t.z, weight=t.weight, inverse_rms=t.inverse_rms, settings=t.settings
        )

    return Job(
        "gated-norm-backward",
        "gated_norm_backward",
        _gated_norm_gradients,
        {"x": heads, "z": heads, "gradient": heads},
        {"weight": lambda rng: gains(HEAD_DIM)(rng).float()},
        outputs={"dx": BF16, "dz": BF16, "dweight": F32},
        sums={"dweight"},
        peers={"FLA": Peer(in_fla, fla.NORM, prepare=forward)},
        tokens=sizes.TRAINING_TOKENS,
    )


JOBS = [
    Job("add", "add", lambda t: t.a + t.b, {"a": normal(1, HIDDEN), "b": normal(1, HIDDEN)}),
    Job("multiply", "multiply", lambda t: t.a * t.b, {"a": normal(1, MLP), "b": normal(1, MLP)}),
    *map(_unary, _UNARY),
    Job("convert", "copy", lambda t: t.x.float(), {"x": normal(1, HIDDEN)}, outputs={"y": F32}),
    Job(
        "rms-norm",
        "rms_norm",
        _plain_norm,
        {"x": normal(1, HIDDEN)},
        {"weight": gains(HIDDEN)},
        peers={"PyTorch": Peer(_plain_norm), "FLA": Peer(lambda t: fla.row_norm(t.x, t.weight))},
    ),
    Job(
        "norm-then-gate",
        "rms_norm",
        lambda t: rms_norm(t.x, t.weight) * functional.silu(t.z),
        {"x": normal(1, HEADS, HEAD_DIM), "z": normal(1, HEADS, HEAD_DIM)},
        {"weight": gains(HEAD_DIM)},
        peers={
            "FLA": Peer(lambda t: fla.gated_norm(t.x, t.z, t.weight, "silu", t.settings), fla.NORM)
        },
    ),
    Job(
        "gate-then-norm",
        "gate_then_norm",
        lambda t: rms_norm(t.x * functional.silu(t.z), t.weight),
        {"x": normal(1, _MAMBA_WIDTH), "z": normal(1, _MAMBA_WIDTH)},
        {"weight": gains(_MAMBA_WIDTH)},
        peers={"FLA": Peer(lambda t: fla.row_norm(t.x, t.weight, z=t.z))},
    ),
    Job(
        "l2-norm",
        "l2_norm",
        lambda t: l2_norm(t.x),
        {"x": normal(1, HEADS, HEAD_DIM)},
        numbers={"head_dim": HEAD_DIM},
        peers={"FLA": Peer(lambda t: fla.l2_norm(t.x, t.settings), fla.L2_NORM)},
    ),
    Job(
        "layer-norm",
        "layer_norm",
        _layer_norm,
        {"x": normal(1, HIDDEN)},
        {"weight": gains(HIDDEN), "bias": normal(HIDDEN)},
        peers={
            "PyTorch": Peer(_layer_norm),
            "FLA": Peer(lambda t: fla.row_norm(t.x, t.weight, bias=t.bias, is_rms_norm=False)),
        },
    ),
    _softmax(sizes.EXPERTS),
    _softmax(sizes.VOCABULARY),
    _top(sizes.ROUTES, sizes.EXPERTS),
    _top(20, sizes.VOCABULARY),
    _gated_norm_backward(),
]
