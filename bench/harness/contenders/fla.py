"""flash-linear-attention: convolution update, the recurrent KDA or GDN kernel, gated norm.

FLA has no entry that fuses the three. The search covers:

- the state's layout;
- the decay and the sigmoid of beta, each inside the recurrent kernel or in FLA's kernel for it;
- three convolutions or one. The recurrent kernel wants q, k and v each contiguous, so the single
  convolution treats the whole batch as one long row, with the weights repeated to match;
- the tiles of the convolution and the norm.

Its best with three convolutions, one each for q, k and v, is reported too and carries no target.
FLA rounds to bf16 between its kernels, hence its wider tolerances.
"""

from importlib import import_module

import torch

from harness.contenders import fla_kernels as fla
from harness.delta import TAPS, Problem, Subject
from harness.search import Axes, Settings, Variant


class Fla:
    """KDA or GDN, with square heads."""

    def __init__(self, problem: Problem, may_pack: bool) -> None:
        self._problem, self._may_pack = problem, may_pack
        self.outputs: dict[int, torch.Tensor] = {}
        """Those of the latest variant, by layer."""
        shape, layers = problem.shape, problem.layers
        self._weight = problem.conv_weight.bfloat16().view(layers, 3, -1, TAPS)
        repeated = self._weight[:, :, None].expand(-1, -1, shape.batch, -1, -1)
        self._repeated_weight = repeated.reshape(layers, -1, TAPS)
        self._window = torch.zeros_like(self._repeated_weight)
        self._state = problem.a_log.new_zeros(
            layers, shape.batch, shape.heads, shape.key_dim, shape.value_dim
        )

    def axes(self) -> Axes:
        """The settings that matter most come first."""
        return {
            **fla.RECURRENCE,
            "one_convolution": (True, False) if self._may_pack else (False,),
            "decay_inside": (True, False),
            "sigmoid_inside": (True, False),
            "decay_tile": fla.DECAY["decay_tile"][:1],
            **fla.CONVOLUTION,
            **fla.NORM,
        }

    def variant(self, settings: Settings) -> Variant:
        """The chain of kernels with these settings."""
        outputs: dict[int, torch.Tensor] = {}
        self.outputs = outputs

        def launch(layer: int) -> None:
            q, k, v = self._convolve(layer, settings)
            outputs[layer] = self._normalise(layer, self._recur(layer, q, k, v, settings), settings)

        def state(layer: int, row: int) -> torch.Tensor:
            stored = self._state[layer, row]
            return stored.mT if settings["value_first"] else stored

        subject = Subject(
            self._reset,
            state,
            state_tolerance=1e-2,
            output_tolerance=2e-2,
            outputs=lambda: list(outputs.values()),
        )
        return Variant(launch, lambda replay: self._problem.check(subject, replay))

    def _convolve(self, layer: int, settings: Settings) -> list[torch.Tensor]:
        shape, x, window = self._problem.shape, self._problem.qkv[layer], self._window[layer]

        def update(x: torch.Tensor, window: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
            return fla.convolve(x, window, weight, settings)

        if settings["one_convolution"]:
            parts = update(x[None], window, self._repeated_weight[layer]).view(3, -1)
        else:
            windows = window.view(3, shape.batch, -1, TAPS)
            parts = map(update, x.view(3, shape.batch, -1), windows, self._weight[layer])
        return [part.view(shape.batch, 1, shape.heads, -1) for part in parts]

    def _recur(
        self, layer: int, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, settings: Settings
    ) -> torch.Tensor:
        p = self._problem
        kda = p.shape.rule == "kda"
        beta = p.beta[layer].view(q.shape[:3])
        if not settings["sigmoid_inside"]:
            beta = import_module("fla.ops.common.gate").fused_beta_sigmoid_fwd(beta)
        g = p.g[layer].view(q.shape if kda else q.shape[:3])
        decay = {"A_log": p.a_log[layer], "dt_bias": p.dt_bias[layer]}
        if not settings["decay_inside"]:
            g = fla.log_decay(p.shape.rule, g, p.a_log[layer], p.dt_bias[layer], settings)
            decay = {}
        return fla.recur(
            p.shape.rule,
            *(q, k, v, g),
            state=self._state[layer],
            settings=settings,
            beta=beta,
            use_qk_l2norm_in_kernel=True,
            use_beta_sigmoid_in_kernel=settings["sigmoid_inside"],
            **decay,
        )

    def _normalise(self, layer: int, o: torch.Tensor, settings: Settings) -> torch.Tensor:
        p = self._problem
        gate = "sigmoid" if p.shape.rule == "kda" else "silu"
        return fla.gated_norm(o, p.z[layer], p.norm_weight[layer], gate, settings)

    def _reset(self) -> None:
        self._window.zero_()
        self._state.zero_()
