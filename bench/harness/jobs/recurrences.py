"""The Mamba-2 step and the rho recurrence.

FLA has neither as a kernel. A sequence of rho has two peers: PyTorch in chunks, and FLA's recurrent
kernels for a scan and for gated linear attention, which together can express it. Their backward
passes are timed alone, over the activations that a forward pass has saved.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch.nn import functional

from harness.contenders import fla_kernels as fla
from harness.draws import BF16, F32, normal, uniform
from harness.job import Job, Peer, Tensors
from harness.jobs.sizes import MAMBA_HEAD_DIM, MAMBA_HEADS, MAMBA_STATE, TRAINING_TOKENS

_HEADS, _LATENT, _VALUES = 4, 128, 128
_CHUNK = 64
_EPS = 1e-6

_Rho = Callable[[Tensors], tuple[torch.Tensor, ...]]
"""Returns the contexts as `[token, head, value]`, and the new `rho` and `rho_norm`."""


def _mamba2(t: Tensors) -> torch.Tensor:
    step = functional.softplus(t.dt[0] + t.dt_bias)[:, None]
    t.state.mul_((step * t.rate).exp()[..., None]).addcmul_((step * t.x[0])[..., None], t.b)
    y = t.state @ t.c[0].to(t.state.dtype)
    return torch.addcmul(y, t.d[:, None], t.x[0], out=torch.empty_like(t.x[0]))


def _keep_rate(t: Tensors) -> None:
    t.rate = -t.a_log.exp()[:, None]


def _mamba2_formula(t: Tensors) -> torch.Tensor:
    _keep_rate(t)
    return _mamba2(t)


def _shares(q: torch.Tensor) -> torch.Tensor:
    return q / (q.sum(-1, keepdim=True) + _EPS)


def _rho_token(t: Tensors) -> torch.Tensor:
    q = t.q[0].to(t.rho.dtype)
    context = (_shares(q) / (t.rho_norm + _EPS))[:, None] @ t.rho
    t.rho.mul_(t.decay[..., None]).addcmul_(q[..., None], t.v)
    torch.addcmul(q, t.decay, t.rho_norm, out=t.rho_norm)
    return context.to(t.q.dtype)


def _rho_by_token(t: Tensors) -> tuple[torch.Tensor, ...]:
    rho, norm, contexts = t.rho, t.rho_norm, []
    for q, share, v in zip(t.q, _shares(t.q), t.v, strict=True):
        contexts.append((share / (norm + _EPS))[:, None] @ rho)
        rho, norm = t.decay[..., None] * rho + q[..., None] * v, t.decay * norm + q
    return torch.stack(contexts), rho, norm


def _rho_in_chunks(t: Tensors) -> tuple[torch.Tensor, ...]:
    """Indices: chunk, reading token, writing token (s), head, latent and value (e)."""
    q, v = t.q.float().unflatten(0, (-1, _CHUNK)), t.v.float().unflatten(0, (-1, _CHUNK))
    times = torch.arange(_CHUNK + 1, device=q.device)[:, None, None]
    ages = times[:, None] - 1 - times[:-1]
    kept = t.decay ** ages.clamp(min=0) * (ages >= 0)
    powers = t.decay**times
    written = q * kept[-1]
    rhos, norms = [t.rho], [t.rho_norm]
    for values, mass in zip(
        torch.einsum("cshl,cse->chle", written, v), written.sum(1), strict=True
    ):
        rhos.append(values.addcmul(rhos[-1], powers[-1][..., None]))
        norms.append(mass.addcmul(norms[-1], powers[-1]))
    rho, norm = rhos.pop(), norms.pop()
    writes = kept[:-1] * q[:, None]
    reads = _shares(q) / (writes.sum(2).addcmul(torch.stack(norms)[:, None], powers[:-1]) + _EPS)
    inside = torch.einsum("ctsh,cse->cthe", (reads[:, :, None] * writes).sum(-1), v)
    before = torch.einsum("cthl,chle->cthe", reads * powers[:-1], torch.stack(rhos))
    return (inside + before).flatten(0, 1).to(t.q.dtype), rho, norm


def _rho_in_fla(t: Tensors) -> tuple[torch.Tensor, ...]:
    """FLA's kernels read after they write, so each token reads on behalf of the next."""
    q = t.q.float()
    log_decays = t.decay.log().expand_as(q).contiguous()
    flat = (1, len(q), -1)
    norms = fla.scan(q.view(flat), log_decays.view(flat), t.rho_norm.view(1, -1), t.settings)
    norms = norms.view_as(q)
    shares = _shares(q)
    operands = (shares.roll(-1, 0) / (norms + _EPS), q, t.v[:, None].expand(-1, _HEADS, -1))
    later, rho = fla.linear_attention(
        *(x[None] for x in (*operands, log_decays)), state=t.rho[None]
    )
    first = (shares[0] / (t.rho_norm + _EPS))[:, None] @ t.rho
    return torch.cat([first.transpose(0, 1), later[0, :-1]]).to(t.q.dtype), rho[0], norms[-1]


def _advance(rho: _Rho, t: Tensors) -> torch.Tensor:
    contexts, *states = rho(t)
    torch._foreach_copy_([t.rho, t.rho_norm], states)
    return contexts


def _forward(rho: _Rho, t: Tensors) -> None:
    """From zero state."""
    t.leaves = {name: getattr(t, name).detach().requires_grad_() for name in ("q", "v", "decay")}
    zeros = t.decay.new_zeros
    states = {"rho": zeros(_HEADS, _LATENT, _VALUES), "rho_norm": zeros(_HEADS, _LATENT)}
    with torch.enable_grad():
        t.contexts = rho(Tensors(**{**vars(t), **t.leaves, **states}))[0].view_as(t.gradient)


def _backward(t: Tensors) -> tuple[torch.Tensor, ...]:
    leaves = list(t.leaves.values())
    return tuple(torch.autograd.grad(t.contexts, leaves, t.gradient, retain_graph=True))


def _rho_gradients(t: Tensors) -> tuple[torch.Tensor, ...]:
    _forward(_rho_by_token, t)
    return _backward(t)


def _rho_job(name: str, tokens: int) -> Job:
    inputs = {"q": uniform(tokens, _HEADS, _LATENT, low=0.1), "v": normal(tokens, _VALUES)}
    return Job(
        name,
        "rho",
        _rho_token,
        inputs,
        {"decay": uniform(_HEADS, _LATENT, low=0.9, high=0.999, dtype=F32)},
        {"heads": _HEADS},
        states={"rho": ((_HEADS, _LATENT, _VALUES), F32), "rho_norm": ((_HEADS, _LATENT), F32)},
        tokens=tokens,
    )


_TOKEN, _SEQUENCE = _rho_job("rho-token", 1), _rho_job("rho-sequence", TRAINING_TOKENS)

JOBS = [
    Job(
        "mamba2",
        "mamba2",
        _mamba2_formula,
        {
            "x": normal(1, MAMBA_HEADS, MAMBA_HEAD_DIM),
            "b": normal(1, MAMBA_STATE),
            "c": normal(1, MAMBA_STATE),
            "dt": normal(1, MAMBA_HEADS),
        },
        {
            "a_log": normal(MAMBA_HEADS, mean=1, deviation=0.5, dtype=F32),
            "dt_bias": normal(MAMBA_HEADS, mean=-3, dtype=F32),
            "d": normal(MAMBA_HEADS, dtype=F32),
        },
        states={"state": ((MAMBA_HEADS, MAMBA_HEAD_DIM, MAMBA_STATE), F32)},
        peers={"PyTorch": Peer(_mamba2, prepare=_keep_rate)},
    ),
    _TOKEN,
    replace(
        _SEQUENCE,
        formula=partial(_advance, _rho_by_token),
        peers={
            "PyTorch": Peer(partial(_advance, _rho_in_chunks)),
            "FLA": Peer(partial(_advance, _rho_in_fla), fla.SCAN),
        },
    ),
    replace(
        _SEQUENCE,
        name="rho-backward",
        recipe="rho_backward",
        formula=_rho_gradients,
        inputs={**_SEQUENCE.inputs, "gradient": normal(TRAINING_TOKENS, _HEADS, _VALUES)},
        outputs={"dq": BF16, "dv": BF16, "ddecay": F32},
        sums={"ddecay"},
        states={},
        peers={
            "PyTorch": Peer(_backward, prepare=partial(_forward, _rho_in_chunks)),
            "FLA": Peer(_backward, fla.SCAN, prepare=partial(_forward, _rho_in_fla)),
        },
    ),
]
