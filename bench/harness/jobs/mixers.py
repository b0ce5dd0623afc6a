"""The delta step: its stages, the fused op, and the GDN and KDA layers around it.

A layer's peer is the module as transformers has it, with one matrix product for each projection of
the checkpoint, and with all else in three kernels of FLA: the convolution of q, k and v; the
recurrent kernel, which takes in the L2 norms, the decay gate, beta's sigmoid and the shared key
heads; and the gated norm. KDA's q, k and v are joined for the convolution by one more kernel.
Neither side has the norm before the layer, or the residual after it.

Serving engines join all the projections of the layer's input into one matrix when they load it.
That form is reported too and carries no target.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional

from harness.contenders import fla_kernels as fla
from harness.delta import TAPS
from harness.draws import BF16, F32, Format, Quantised, WeightDraw, gains, matrix, normal, uniform
from harness.job import Job, Peer, Tensors
from harness.jobs import sizes
from harness.jobs.rows import l2_norm, rms_norm
from harness.jobs.sizes import HEAD_DIM
from harness.matrices import PRODUCTS, Weight, joined, project

PEER = "PyTorch + FLA"
_LAYER_AXES = {**PRODUCTS, **fla.RECURRENCE, **fla.CONVOLUTION, **fla.NORM}

_Operands = Mapping[str, torch.Tensor]
"""The step's inputs: `qkv`, `g`, `beta` and `z`."""


@dataclass(frozen=True)
class Mixer:
    """A rule and its heads, for a batch of one."""

    rule: str
    key_heads: int
    heads: int

    @property
    def widths(self) -> dict[str, int]:
        """The widths of the step's inputs."""
        keys, values = self.key_heads * HEAD_DIM, self.heads * HEAD_DIM
        decays = values if self.rule == "kda" else self.heads
        return {"q": keys, "k": keys, "v": values, "g": decays, "beta": self.heads, "z": values}

    @property
    def channels(self) -> int:
        """The width of q, k and v together."""
        return (2 * self.key_heads + self.heads) * HEAD_DIM

    def numbers(self) -> dict[str, float]:
        """The shape, for a recipe."""
        heads = {"key_heads": self.key_heads, "heads": self.heads, "head_dim": HEAD_DIM}
        return {"kda": self.rule == "kda", **heads}

    def weights(self, *names: str) -> dict[str, WeightDraw]:
        """These of the step's weights, or all."""
        weights = {
            "taps": normal(self.channels, TAPS, deviation=0.5),
            "a_log": normal(self.heads, mean=1, deviation=0.5, dtype=F32),
            "dt_bias": normal(self.widths["g"], mean=-4, dtype=F32),
            "norm": gains(HEAD_DIM),
        }
        return {name: weights[name] for name in names or weights}

    def states(self, *names: str) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
        """These of the step's states, or both."""
        states = {
            "window": ((1, self.channels, TAPS), BF16),
            "state": ((1, self.heads, HEAD_DIM, HEAD_DIM), F32),
        }
        return {name: states[name] for name in names or states}

    def split(self, qkv: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """q, k and v as `[1, 1, head, channel]`."""
        heads = qkv.view(1, 1, -1, HEAD_DIM)
        return tuple(heads.split([self.key_heads, self.key_heads, self.heads], 2))

    def step(self, t: Tensors, x: _Operands) -> torch.Tensor:
        """The formula of all five stages."""
        q, k, v = self.split(_convolve(t, x["qkv"]))
        o = _update(t, l2_norm(q), l2_norm(k), v, _log_decay(t, x["g"]), x["beta"].sigmoid())
        gate = x["z"].sigmoid() if self.rule == "kda" else functional.silu(x["z"])
        return rms_norm(o, t.norm).view(1, -1) * gate

    def step_in_fla(self, t: Tensors, x: _Operands) -> torch.Tensor:
        """The same in three kernels."""
        qkv = self.split(fla.convolve(x["qkv"], t.window, t.taps, t.settings))
        gates = {"A_log": t.a_log, "dt_bias": t.dt_bias, "use_beta_sigmoid_in_kernel": True}
        o = self.recur(t, *qkv, x["g"], beta=x["beta"][None], use_qk_l2norm_in_kernel=True, **gates)
        gate = "sigmoid" if self.rule == "kda" else "silu"
        return fla.gated_norm(o, x["z"], t.norm, gate, t.settings).view(1, -1)

    def recur(self, t: Tensors, *q_k_v_g: torch.Tensor, **options: object) -> torch.Tensor:
        """FLA's recurrent kernel."""
        return fla.recur(self.rule, *q_k_v_g, state=t.state, settings=t.settings, **options)


GDN = Mixer("gdn", sizes.KEY_HEADS, sizes.HEADS)
KDA = Mixer("kda", sizes.HEADS, sizes.HEADS)


def _convolve(t: Tensors, x: torch.Tensor) -> torch.Tensor:
    t.window.copy_(torch.cat([t.window[..., 1:], x[..., None]], -1))
    return functional.silu((t.window * t.taps).sum(-1))


def _log_decay(t: Tensors, g: torch.Tensor) -> torch.Tensor:
    return -t.a_log.exp()[:, None] * functional.softplus(g + t.dt_bias).view(len(t.a_log), -1)


def _update(t: Tensors, *q_k_v_g_beta: torch.Tensor) -> torch.Tensor:
    state, heads = t.state[0], t.state.shape[1]
    q, k = (x.view(-1, HEAD_DIM, 1) for x in q_k_v_g_beta[:2])
    q, k = (x.repeat_interleave(heads // len(x), 0) for x in (q, k))
    v, log_decay, beta = (x.view(heads, -1) for x in q_k_v_g_beta[2:])
    state *= log_decay.exp()[..., None]
    state += k * (beta * (v - (state * k).sum(1)))[:, None]
    return (state * q).sum(1) * HEAD_DIM**-0.5


def _convolution(mixer: Mixer) -> Job:
    peer = Peer(lambda t: fla.convolve(t.x, t.window, t.taps, t.settings), fla.CONVOLUTION)
    return Job(
        "convolution",
        "convolution",
        lambda t: _convolve(t, t.x),
        {"x": normal(1, mixer.channels)},
        mixer.weights("taps"),
        states=mixer.states("window"),
        peers={"FLA": peer},
    )


def _decay_gate(mixer: Mixer) -> Job:
    def in_fla(t: Tensors) -> torch.Tensor:
        g = t.g.view(1, mixer.heads, -1) if mixer.rule == "kda" else t.g
        return fla.log_decay(mixer.rule, g, t.a_log, t.dt_bias, t.settings)

    return Job(
        f"decay-gate-{mixer.rule}",
        "decay_gate",
        lambda t: _log_decay(t, t.g),
        {"g": normal(1, mixer.widths["g"])},
        mixer.weights("a_log", "dt_bias"),
        outputs={"y": F32},
        peers={"FLA": Peer(in_fla, fla.DECAY)},
    )


def _state_update(mixer: Mixer) -> Job:
    def in_fla(t: Tensors) -> torch.Tensor:
        return mixer.recur(t, t.q[None], t.k[None], t.v[None], t.g, beta=t.beta[None])

    keys = normal(1, mixer.key_heads, HEAD_DIM, deviation=HEAD_DIM**-0.5)
    return Job(
        f"state-update-{mixer.rule}",
        "state_update",
        lambda t: _update(t, t.q, t.k, t.v, t.g, t.beta),
        {
            "q": keys,
            "k": keys,
            "v": normal(1, mixer.heads, HEAD_DIM),
            "g": uniform(1, mixer.widths["g"], low=-0.5, high=0, dtype=F32),
            "beta": uniform(1, mixer.heads),
        },
        numbers=mixer.numbers(),
        states=mixer.states("state"),
        peers={"FLA": Peer(in_fla, fla.RECURRENCE)},
    )


def _fused_step(heads: int, rule: str) -> Job:
    mixer = Mixer(rule, heads, heads)
    return Job(
        f"step-{rule}-1x{heads}",
        "delta_step",
        lambda t: mixer.step(t, {**vars(t), "qkv": torch.cat([t.q, t.k, t.v], 1)}),
        {name: normal(1, width) for name, width in mixer.widths.items()},
        mixer.weights(),
        mixer.numbers(),
        states=mixer.states(),
    )


@dataclass(frozen=True)
class _Layer:
    """Its matrices are named for the operand that each gives, and `*_low` for one of low rank."""

    mixer: Mixer
    hidden: int

    def job(self, name: str, format: Format) -> Job:
        mixer = self.mixer
        sizes = {name: (width, self.hidden) for name, width in self._first_widths().items()}
        if mixer.rule == "kda":
            sizes |= {name: (mixer.widths[name], HEAD_DIM) for name in ("g", "z")}
        sizes["out"] = (self.hidden, mixer.widths["v"])
        apart = partial(self._run, self._project_apart)
        together = partial(self._run, self._project_together, mixer.step_in_fla)
        return Job(
            name,
            f"{mixer.rule}_layer",
            partial(apart, mixer.step),
            {"x": normal(1, self.hidden)},
            {**mixer.weights(), **{name: matrix(*size, format) for name, size in sizes.items()}},
            mixer.numbers(),
            states=mixer.states(),
            peers={
                PEER: Peer(partial(apart, mixer.step_in_fla), _LAYER_AXES),
                "the same, joined": Peer(together, _LAYER_AXES, self._join),
            },
        )

    def _first_widths(self) -> dict[str, int]:
        """The projections of the layer's input."""
        widths = self.mixer.widths
        if self.mixer.rule == "gdn":
            return {"qkv": self.mixer.channels, **{n: widths[n] for n in ("z", "g", "beta")}}
        full_rank = {name: widths[name] for name in ("q", "k", "v", "beta")}
        return {**full_rank, "g_low": HEAD_DIM, "z_low": HEAD_DIM}

    def _project_apart(self, t: Tensors) -> dict[str, torch.Tensor]:
        x = {name: project(t.x, getattr(t, name), t.settings) for name in self._first_widths()}
        return x if "qkv" in x else {**x, "qkv": torch.cat([x["q"], x["k"], x["v"]], 1)}

    def _join(self, weights: Mapping[str, Weight]) -> dict[str, Weight]:
        rest = dict(weights)
        first = joined([rest.pop(name) for name in self._first_widths()])
        return {**rest, "first": first}

    def _project_together(self, t: Tensors) -> dict[str, torch.Tensor]:
        y, widths = project(t.x, t.first, t.settings), self._first_widths()
        parts = zip(widths, y.split(list(widths.values()), 1), strict=True)
        return {**dict(parts), "qkv": y[:, : self.mixer.channels]}

    def _run(
        self,
        project_input: Callable[[Tensors], dict[str, torch.Tensor]],
        step: Callable[[Tensors, _Operands], torch.Tensor],
        t: Tensors,
    ) -> torch.Tensor:
        x = project_input(t)
        if self.mixer.rule == "kda":
            x |= {name: project(x[f"{name}_low"], getattr(t, name), t.settings) for name in "gz"}
        return project(step(t, x), t.out, t.settings)


_MODELS = {
    "gdn-0.8b": _Layer(Mixer("gdn", sizes.KEY_HEADS, sizes.KEY_HEADS), sizes.SMALL_HIDDEN),
    "gdn-4b": _Layer(GDN, sizes.HIDDEN),
    "kda-kimi": _Layer(KDA, sizes.KIMI_HIDDEN),
}
BF16_LAYERS = [layer.job(f"{name}-bf16", BF16) for name, layer in _MODELS.items()]
Q4_LAYERS = [layer.job(f"{name}-q4", Quantised(4)) for name, layer in _MODELS.items()]
STAGES = [_convolution(GDN), *map(_decay_gate, (GDN, KDA)), *map(_state_update, (GDN, KDA))]
FUSED_STEPS = [_fused_step(16, "gdn"), _fused_step(32, "kda")]
