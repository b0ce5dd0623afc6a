"""flash-linear-attention: convolution update, the recurrent KDA or GDN kernel, gated norm.

FLA has no entry that fuses the three. We call the functions beneath its autograd wrappers, which
can update the state in place; the alternative returns a new tensor that a graph would have to copy
back. The search covers:

- the state's layout;
- the decay and the sigmoid of beta, each inside the recurrent kernel or in FLA's kernel for it;
- three convolutions or one. The recurrent kernel wants q, k and v each contiguous, so the single
  convolution treats the whole batch as one long row, with the weights repeated to match;
- the tiles of the convolution and the norm. FLA's autotuner keeps one choice for all batch sizes,
  made from lone launches, so its candidates are timed here instead, in the graph and for each row.

Its best with three convolutions, one each for q, k and v, is reported too and carries no target.
FLA rounds to bf16 between its kernels, hence its wider tolerances.
"""

from typing import Any

import torch
from fla.modules.causal_conv1d import ops as conv
from fla.modules.norm import fused_norm_gate as norm
from fla.ops.common.gate import fused_beta_sigmoid_fwd
from fla.ops.gated_delta_rule import gate as gdn_gate
from fla.ops.gated_delta_rule.fused_recurrent import fused_recurrent_gated_delta_rule_fwd
from fla.ops.kda import gate as kda_gate
from fla.ops.kda.fused_recurrent import fused_recurrent_kda_fwd
from triton import Config

from harness.delta import NORM_EPS, TAPS, Problem, Subject
from harness.search import Axes, Settings, Variant

# Named by the tile's size and its warps.
_CONV_TILES = {
    f"{size}/{warps}": Config({"BD": size}, num_warps=warps)
    for size, warps in [(128, 4), (256, 4), (256, 8), (64, 4), (32, 4)]
}
_NORM_TILES = {
    f"{size}/{warps}": Config({"BT": size}, num_warps=warps)
    for size, warps in [(16, 8), (16, 4), (16, 16), (32, 8), (32, 16)]
}
_GATE_TILE = Config({"BT": 32}, num_warps=8)


def _pin(kernel: Any, config: Config) -> None:
    """Leaves the autotuner, which sits below the kernel's heuristics, with a single choice."""
    kernel.fn.configs = [config]


class Fla:
    """KDA or GDN, with square heads."""

    def __init__(self, problem: Problem, may_pack: bool) -> None:
        self._problem, self._may_pack = problem, may_pack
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
            "value_first": (True, False),
            "one_convolution": (True, False) if self._may_pack else (False,),
            "decay_inside": (True, False),
            "sigmoid_inside": (True, False),
            "conv_tile": tuple(_CONV_TILES),
            "norm_tile": tuple(_NORM_TILES),
        }

    def variant(self, settings: Settings) -> Variant:
        """The chain of kernels with these settings."""
        outputs: dict[int, torch.Tensor] = {}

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
        _pin(conv.causal_conv1d_update_kernel, _CONV_TILES[str(settings["conv_tile"])])
        shape, x, window = self._problem.shape, self._problem.qkv[layer], self._window[layer]

        def update(x: torch.Tensor, window: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
            return conv.causal_conv1d_update(x, window, weight=weight, activation="silu")[0]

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
            beta = fused_beta_sigmoid_fwd(beta)
        g = p.g[layer].view(q.shape if kda else q.shape[:3])
        decay = {"A_log": p.a_log[layer], "dt_bias": p.dt_bias[layer]}
        if not settings["decay_inside"]:
            _pin(kda_gate.kda_gate_fwd_kernel if kda else gdn_gate.gdn_gate_fwd_kernel, _GATE_TILE)
            g = (kda_gate.kda_gate_fwd if kda else gdn_gate.gdn_gate_fwd)(g, **decay)
            decay = {}
        if kda:
            decay["use_gate_in_kernel"] = settings["decay_inside"]
        recurrent = fused_recurrent_kda_fwd if kda else fused_recurrent_gated_delta_rule_fwd
        return recurrent(
            *(q, k, v, g),
            beta=beta,
            scale=p.shape.key_dim**-0.5,
            initial_state=self._state[layer],
            inplace_final_state=True,
            state_v_first=settings["value_first"],
            use_qk_l2norm_in_kernel=True,
            use_beta_sigmoid_in_kernel=settings["sigmoid_inside"],
            **decay,
        )[0]

    def _normalise(self, layer: int, o: torch.Tensor, settings: Settings) -> torch.Tensor:
        _pin(norm.layer_norm_gated_fwd_kernel, _NORM_TILES[str(settings["norm_tile"])])
        p = self._problem
        return norm.layer_norm_gated_fwd(
            o.view(-1, p.shape.value_dim),
            p.z[layer].view(-1, p.shape.value_dim),
            p.norm_weight[layer],
            bias=None,
            activation="sigmoid" if p.shape.rule == "kda" else "silu",
            eps=NORM_EPS,
            is_rms_norm=True,
        )[0]

    def _reset(self) -> None:
        self._window.zero_()
        self._state.zero_()
