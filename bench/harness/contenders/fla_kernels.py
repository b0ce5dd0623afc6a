"""flash-linear-attention's kernels, each with the settings that are worth a search.

These are the functions beneath its autograd wrappers, which can update a state in place; the
wrappers return a new tensor that a graph would have to copy back. FLA's autotuner keeps one choice
for all batch sizes, made from lone launches, so a tile is pinned instead and timed in the graph.
A tile is named by its size and its warps. The convolution and the chunk kernels of a prompt run long
enough to be tuned from lone launches, so those are left to the autotuner.

FLA takes seconds to import, so that waits until a kernel is called.
"""

from importlib import import_module
from typing import Any

import torch

from harness.delta import NORM_EPS
from harness.search import Axes, Setting, Settings

CONVOLUTION: Axes = {"conv_tile": ("128/4", "256/4", "256/8", "64/4", "32/4")}
RECURRENCE: Axes = {"value_first": (True, False)}
NORM: Axes = {"norm_tile": ("16/8", "16/4", "16/16", "32/8", "32/16")}
LONG_NORM: Axes = {"norm_tile": ("32/4", "16/4", "32/8", "64/8", "64/4")}
L2_NORM: Axes = {"l2_tile": ("8/4", "8/8", "16/8")}
DECAY: Axes = {"decay_tile": ("32/8", "32/4")}
SWIGLU: Axes = {"swiglu_tile": ("1024/4", "512/4", "2048/8")}
SCAN: Axes = {"scan_tile": ("32/1", "64/2")}


def _pin(kernel: Any, size_name: str, tile: Setting) -> None:
    """Leaves the autotuner, which may sit below the kernel's heuristics, with a single choice."""
    size, warps = map(int, str(tile).split("/"))
    tuner = kernel if hasattr(kernel, "configs") else kernel.fn
    tuner.configs = [import_module("triton").Config({size_name: size}, num_warps=warps)]


def convolve(
    x: torch.Tensor, window: torch.Tensor, weight: torch.Tensor, settings: Settings
) -> torch.Tensor:
    """One token of the convolution and its SiLU. The window holds an input for every tap."""
    fla = import_module("fla.modules.causal_conv1d.ops")
    _pin(fla.causal_conv1d_update_kernel, "BD", settings["conv_tile"])
    return fla.causal_conv1d_update(x, window, weight=weight, activation="silu")[0]


def log_decay(
    rule: str, g: torch.Tensor, a_log: torch.Tensor, dt_bias: torch.Tensor, settings: Settings
) -> torch.Tensor:
    """The decay gate on its own, in f32."""
    fla = import_module("fla.ops.kda.gate" if rule == "kda" else "fla.ops.gated_delta_rule.gate")
    _pin(getattr(fla, f"{rule}_gate_fwd_kernel"), "BT", settings["decay_tile"])
    return getattr(fla, f"{rule}_gate_fwd")(g, a_log, dt_bias)


def recur(
    rule: str, *q_k_v_g: torch.Tensor, state: torch.Tensor, settings: Settings, **options: Any
) -> torch.Tensor:
    """The recurrent kernel, over `[batch, token, head, ...]`. With `A_log` it has the decay gate."""
    if rule == "kda":
        kernel = import_module("fla.ops.kda.fused_recurrent").fused_recurrent_kda_fwd
        options["use_gate_in_kernel"] = "A_log" in options
    else:
        fla = import_module("fla.ops.gated_delta_rule.fused_recurrent")
        kernel = fla.fused_recurrent_gated_delta_rule_fwd
    return kernel(
        *q_k_v_g,
        scale=q_k_v_g[0].shape[-1] ** -0.5,
        initial_state=state,
        inplace_final_state=True,
        state_v_first=settings["value_first"],
        **options,
    )[0]


def convolve_all(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """The convolution and its SiLU over `[batch, token, channel]`, from an empty window."""
    fla = import_module("fla.modules.causal_conv1d.ops")
    return fla.causal_conv1d_fwd(x, weight, None, None, activation="silu")[0]


def in_chunks(rule: str, *q_k_v: torch.Tensor, **options: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """The chunk kernels' outputs and final state, over `[batch, token, head, ...]`."""
    name = "kda" if rule == "kda" else "gated_delta_rule"
    kernels = getattr(import_module(f"fla.ops.{name}"), f"chunk_{name}")
    outputs, state = kernels(*q_k_v, output_final_state=True, **options)
    return outputs, state


def gated_norm(
    x: torch.Tensor,
    z: torch.Tensor,
    weight: torch.Tensor,
    gate: str,
    settings: Settings,
    eps: float = NORM_EPS,
) -> torch.Tensor:
    """RMSNorm of each head, with the gate after it."""
    fla = import_module("fla.modules.norm.fused_norm_gate")
    _pin(fla.layer_norm_gated_fwd_kernel, "BT", settings["norm_tile"])
    x, z = x.view(-1, len(weight)), z.view(-1, len(weight))
    return fla.layer_norm_gated_fwd(x, z, weight, None, gate, eps, is_rms_norm=True)[0]


def gated_norm_backward(
    *gradient_x_z: torch.Tensor, weight: torch.Tensor, inverse_rms: torch.Tensor, settings: Settings
) -> tuple[torch.Tensor, ...]:
    """The gradients of x, z and the weight, with SiLU as the gate."""
    fla = import_module("fla.modules.norm.fused_norm_gate")
    _pin(fla.layer_norm_gated_bwd_kernel, "BT", settings["norm_tile"])
    heads = (tensor.view(-1, len(weight)) for tensor in gradient_x_z)
    options = {"rstd": inverse_rms.view(-1), "is_rms_norm": True}
    return tuple(fla.layer_norm_gated_bwd(*heads, weight, None, "silu", NORM_EPS, **options)[:3])


def row_norm(x: torch.Tensor, weight: torch.Tensor, **options: Any) -> torch.Tensor:
    """The norm that FLA's Mamba-2 layer uses, which also does plain RMSNorm and LayerNorm."""
    fla = import_module("fla.modules.norm.layernorm_gated")
    options = {"bias": None, "is_rms_norm": True, "norm_before_gate": False, **options}
    return fla.layer_norm_fwd(x, weight, eps=NORM_EPS, **options)[0]


def l2_norm(x: torch.Tensor, settings: Settings) -> torch.Tensor:
    """Scales the last dimension to unit length."""
    fla = import_module("fla.modules.norm.l2norm")
    _pin(fla.l2norm_fwd_kernel, "BT", settings["l2_tile"])
    return fla.l2norm_fwd(x)[0]


def swiglu(gate: torch.Tensor, up: torch.Tensor, settings: Settings) -> torch.Tensor:
    """`silu(gate) * up`."""
    fla = import_module("fla.modules.activations.ops")
    _pin(fla.swiglu_fwd_kernel, "B", settings["swiglu_tile"])
    return fla.swiglu_fwd(gate, up)


def scan(
    x: torch.Tensor, log_decays: torch.Tensor, first: torch.Tensor, settings: Settings
) -> torch.Tensor:
    """Every `h = decay * h + x` over `[batch, token, channel]`. It has a backward pass."""
    fla = import_module("fla.ops.hgrn.fused_recurrent")
    for kernel in (fla.fused_recurrent_hgrn_fwd_kernel, fla.fused_recurrent_hgrn_bwd_kernel):
        _pin(kernel, "BD", settings["scan_tile"])
    return fla.fused_recurrent_hgrn(x, log_decays, first)[0]


def linear_attention(*q_k_v_g: torch.Tensor, state: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Gated linear attention's outputs and new state, token by token. It has a backward pass."""
    fla = import_module("fla.ops.gla.fused_recurrent")
    options = {"scale": 1.0, "initial_state": state, "output_final_state": True}
    return tuple(fla.fused_recurrent_gla(*q_k_v_g, **options))
