"""The routers for one token, and the four stages that take a prompt through the experts."""

import torch
from torch.nn import functional

from harness.contenders import fla_kernels as fla
from harness.draws import BF16, F32, INDEX, distinct, normal, uniform
from harness.job import Formula, Job, Peer, Tensors
from harness.jobs.sizes import EXPERT_WIDTH, EXPERTS, KIMI_HIDDEN, ROUTE_SCALE, ROUTES
from harness.jobs.sizes import PROMPT_TOKENS as TOKENS

_LOGITS = {"logits": normal(1, EXPERTS, dtype=F32)}
_CHOICE = {"ids": INDEX, "weights": F32}
_IDS = distinct(TOKENS, ROUTES, EXPERTS)
_CLAMPED = {"alpha": 1.702, "up_shift": 1, "limit": 7}


def _softmax_router(t: Tensors) -> tuple[torch.Tensor, ...]:
    """Renormalising the best scores gives the softmax of their logits."""
    logits, ids = t.logits.topk(ROUTES)
    return ids, logits.softmax(-1)


def _sigmoid_router(t: Tensors) -> tuple[torch.Tensor, ...]:
    scores = t.logits.sigmoid()
    ids = (scores + t.bias).topk(ROUTES).indices
    weights = scores.gather(1, ids)
    return ids, weights / weights.sum(-1, keepdim=True) * ROUTE_SCALE


def _compact(t: Tensors) -> tuple[torch.Tensor, ...]:
    ids, order = t.ids.flatten().sort(stable=True)
    routes = torch.arange(len(order), device=order.device)
    positions = torch.empty_like(order).scatter_(0, order, routes)
    owners = order // ROUTES
    return t.x.index_select(0, owners), ids, positions, owners


def _silu(t: Tensors) -> torch.Tensor:
    return functional.silu(t.gate) * t.up


def _gelu_of_halves(t: Tensors) -> torch.Tensor:
    gate, up = t.x.chunk(2, -1)
    return functional.gelu(gate, approximate="tanh") * up


def _clamped_of_pairs(t: Tensors) -> torch.Tensor:
    limit = _CLAMPED["limit"]
    gate, up = t.x[..., ::2].clamp(max=limit), t.x[..., 1::2].clamp(-limit, limit)
    return gate * (_CLAMPED["alpha"] * gate).sigmoid() * (up + _CLAMPED["up_shift"])


def _joined(name: str, formula: Formula, numbers: dict[str, float]) -> Job:
    inputs = {"x": normal(TOKENS, ROUTES, 2 * EXPERT_WIDTH, deviation=3)}
    numbers = {"routes": ROUTES, **numbers}
    return Job(f"activate-{name}", f"activate_{name}", formula, inputs, {}, numbers, tokens=TOKENS)


def _route(t: Tensors) -> torch.Tensor:
    rows = t.rows.flatten(0, 1)
    if t.settings.get("as_bag"):
        return functional.embedding_bag(t.positions, rows, mode="sum", per_sample_weights=t.weights)
    return t.weights[:, None] @ rows.index_select(0, t.positions.flatten()).view_as(t.rows)


JOBS = [
    Job("router-softmax", "softmax_router", _softmax_router, _LOGITS, outputs=_CHOICE),
    Job(
        "router-sigmoid",
        "sigmoid_router",
        _sigmoid_router,
        _LOGITS,
        {"bias": normal(EXPERTS, deviation=0.1, dtype=F32)},
        {"scale": ROUTE_SCALE},
        _CHOICE,
    ),
    Job(
        "compact",
        "compact",
        _compact,
        {"x": normal(TOKENS, KIMI_HIDDEN), "ids": _IDS},
        numbers={"experts": EXPERTS},
        outputs={"rows": BF16, "sorted_ids": INDEX, "positions": INDEX, "owners": INDEX},
        tokens=TOKENS,
    ),
    Job(
        "expert-bias",
        "expert_bias",
        lambda t: t.bias.index_select(0, t.ids.flatten()),
        {"ids": _IDS},
        {"bias": normal(EXPERTS, EXPERT_WIDTH)},
        {"experts": EXPERTS},
        tokens=TOKENS,
    ),
    Job(
        "activate-silu",
        "activate_silu",
        _silu,
        dict.fromkeys(("gate", "up"), normal(TOKENS, ROUTES, EXPERT_WIDTH)),
        peers={
            "PyTorch": Peer(_silu),
            "FLA": Peer(lambda t: fla.swiglu(t.gate, t.up, t.settings), fla.SWIGLU),
        },
        tokens=TOKENS,
    ),
    _joined("gelu", _gelu_of_halves, {}),
    _joined("clamped", _clamped_of_pairs, _CLAMPED),
    Job(
        "route",
        "route",
        _route,
        {
            "rows": normal(TOKENS, ROUTES, KIMI_HIDDEN),
            "weights": uniform(TOKENS, ROUTES),
            "positions": lambda rng: distinct(1, *[TOKENS * ROUTES] * 2)(rng).view(TOKENS, ROUTES),
        },
        axes={"as_bag": (True, False)},
        tokens=TOKENS,
    ),
]
