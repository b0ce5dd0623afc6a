"""The delta step over many tokens of one slot: seeded data for some layers, and the right answer.

Types and weights are as in `delta`. The state and the convolution's window start from zero.
"""

import math
from functools import cached_property

import torch
from torch.nn.functional import pad, silu, softplus

from harness.accuracy import relative_errors, worst_within
from harness.delta import NORM_EPS, TAPS, Shape

_L2_EPS = 1e-6
# Around a given decay its logit still varies a little, so that no sum of them is exact by luck.
_DECAY_JITTER = 0.05


class Sequence:
    """Inputs are `[layer, token, head, ...]`. A `decay` is that of every token and channel."""

    def __init__(
        self,
        shape: Shape,
        tokens: int,
        layers: int,
        decay: float | None = None,
        device: str = "cuda",
    ) -> None:
        self.shape, self.tokens, self.layers = shape, tokens, layers
        generator = torch.Generator(device).manual_seed(1)

        def normal(*size: int, mean: float = 0, deviation: float = 1) -> torch.Tensor:
            values = torch.empty(layers, *size, dtype=torch.bfloat16, device=device)
            return values.normal_(mean, deviation, generator=generator)

        heads, key_dim, value_dim = shape.heads, shape.key_dim, shape.value_dim
        decays = (heads, key_dim) if shape.rule == "kda" else (heads,)
        self.conv_weight = normal(sum(shape.widths), TAPS, deviation=0.5)
        self.a_log = normal(heads, mean=1, deviation=0.5).float()
        self.dt_bias = normal(math.prod(decays), mean=-4).float()
        self.norm_weight = normal(value_dim, mean=1, deviation=0.2)
        self.q, self.k = (normal(tokens, heads, key_dim) for _ in range(2))
        self.v, self.z = (normal(tokens, heads, value_dim) for _ in range(2))
        self.g = normal(tokens, *decays, deviation=1 if decay is None else _DECAY_JITTER)
        self.beta = normal(tokens, heads)
        if decay is not None:
            self.a_log.zero_()
            self.dt_bias.fill_(math.log(1 / decay - 1))

    def inputs(self, layer: int) -> list[torch.Tensor]:
        """q, k, v, g, beta and z."""
        return [it[layer] for it in (self.q, self.k, self.v, self.g, self.beta, self.z)]

    def host_weights(self, layer: int) -> tuple[torch.Tensor, ...]:
        """In the order that `Layer` takes them."""
        weights = (self.conv_weight, self.a_log, self.dt_bias, self.norm_weight)
        return tuple(it[layer].float().cpu() for it in weights)

    def convolved(self) -> list[torch.Tensor]:
        """q, k and v after the convolution and its SiLU, in f64."""
        filters, parts = self.conv_weight.double().split(list(self.shape.widths), dim=1), []
        for x, weight in zip((self.q, self.k, self.v), filters, strict=True):
            padded = pad(x.flatten(2), (0, 0, TAPS - 1, 0))
            taps = (padded[:, i : i + self.tokens] * weight[:, None, :, i] for i in range(TAPS))
            parts.append(silu(sum(taps)).view(x.shape))
        return parts

    def rule_inputs(self) -> list[torch.Tensor]:
        """Unit q and k, v, the logarithm of the decay, and beta after its sigmoid, in f64."""
        q, k, v = self.convolved()
        q, k = (x / (x.square().sum(-1, keepdim=True) + _L2_EPS).sqrt() for x in (q, k))
        per_head = (self.layers, 1, self.shape.heads, -1)
        logits = self.g.double().view(*self.beta.shape, -1) + self.dt_bias.view(per_head)
        rate = self.a_log.double().view(per_head).exp() * softplus(logits, threshold=50)
        return [q, k, v, -rate.view(self.g.shape), self.beta.double().sigmoid()]

    def normalised(self, o: torch.Tensor) -> torch.Tensor:
        """The gated norm of the rule's outputs, in f64."""
        o, z = o.double().view(self.z.shape), self.z.double()
        o = o / (o.square().mean(-1, keepdim=True) + NORM_EPS).sqrt()
        gate = z.sigmoid() if self.shape.rule == "kda" else silu(z)
        return o * self.norm_weight[:, None, None] * gate

    @cached_property
    def expected(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The outputs, and the final state as `[layer, head, K, V]`: token by token, in f64."""
        q, k, v, log_decay, beta = self.rule_inputs()
        shape, decay = self.shape, log_decay.exp().view(*beta.shape, -1)
        state = q.new_zeros(self.layers, shape.heads, shape.key_dim, shape.value_dim)
        rows = (it.unbind(1) for it in (q[..., None], k[..., None], v, decay[..., None], beta))
        outputs = []
        for query, key, value, kept, strength in zip(*rows, strict=True):
            state *= kept
            update = strength[..., None] * (value - (state * key).sum(-2))
            state.addcmul_(key, update[..., None, :])
            outputs.append((state * query).sum(-2))
        return self.normalised(torch.stack(outputs, 1) / math.sqrt(shape.key_dim)), state

    def check(
        self, outputs: torch.Tensor, states: torch.Tensor, tolerances: tuple[float, float]
    ) -> dict[str, float]:
        """The worst errors of any layer's outputs and final state, if they are within these."""
        results = zip(
            ("output", "state"), (outputs, states), self.expected, tolerances, strict=True
        )
        return {
            f"{what}_error": worst_within(what, [relative_errors(actual, expected)], tolerance)
            for what, actual, expected, tolerance in results
        }
