//! Each layer's tensors under transformers' names. `prefix` is that of the layer's module.

use deltastep_image::layer::Step;
use deltastep_image::{Need, Role, Shape};

use crate::error::{Result, refuse};
use crate::tensors::Tensors;
use crate::weights::Weights;

/// Looks a need up in a table of roles, each with its names from the usual to the rare.
pub(crate) fn from_table(
    tensors: &Tensors,
    prefix: &str,
    need: Need,
    table: &[(Role, &[&str])],
) -> Result<Weights> {
    let Some((_, names)) = table.iter().find(|(role, _)| *role == need.role) else {
        refuse!("`{prefix}` needs a tensor for `{}`, which has no name in transformers", need.role);
    };
    tensors.for_need(&tensors.pick(prefix, names), need)
}

/// Qwen3.5's Gated DeltaNet.
pub(crate) fn gdn(tensors: &Tensors, prefix: &str, need: Need) -> Result<Weights> {
    const TABLE: &[(Role, &[&str])] = &[
        (Role::Qkv, &["in_proj_qkv.weight"]),
        (Role::Z, &["in_proj_z.weight"]),
        (Role::A, &["in_proj_a.weight"]),
        (Role::B, &["in_proj_b.weight"]),
    ];
    match need.role {
        Role::Qkv | Role::Z | Role::A | Role::B => from_table(tensors, prefix, need, TABLE),
        // It has the rest from Mamba-2.
        _ => mamba2(tensors, prefix, need),
    }
}

/// Kimi Delta Attention: as published, as transformers holds it, or as MLX does.
pub(crate) fn kda(tensors: &Tensors, prefix: &str, need: Need, step: Step) -> Result<Weights> {
    const TABLE: &[(Role, &[&str])] = &[
        (Role::Q, &["q_proj.weight"]),
        (Role::K, &["k_proj.weight"]),
        (Role::V, &["v_proj.weight"]),
        (Role::B, &["b_proj.weight"]),
        (Role::Fa, &["f_a_proj.weight", "forget_gate.f_a_proj.weight"]),
        (Role::Fb, &["f_b_proj.weight", "forget_gate.f_b_proj.weight"]),
        (Role::ALog, &["A_log", "forget_gate.A_log"]),
        (Role::DtBias, &["dt_bias", "forget_gate.dt_bias"]),
        (Role::Ga, &["g_a_proj.weight"]),
        (Role::Gb, &["g_b_proj.weight"]),
        (Role::GateBias, &["g_b_proj.bias"]),
        (Role::Conv, &["conv1d.weight"]),
        (Role::ConvBias, &["conv1d.bias"]),
        (Role::OutNorm, &["o_norm.weight"]),
        (Role::Out, &["o_proj.weight"]),
    ];
    if need.role != Role::Conv || tensors.get(&format!("{prefix}conv1d.weight")).is_some() {
        return from_table(tensors, prefix, need, TABLE);
    }
    let parts = [("q", step.key_len()), ("k", step.key_len()), ("v", step.value_len())];
    let parts = parts.into_iter().map(|(part, rows)| {
        let name =
            tensors.pick(&format!("{prefix}{part}"), &["_conv1d.weight", "_conv.conv.weight"]);
        tensors.for_need(&name, Need { shape: Shape { rows, ..need.shape }, ..need })
    });
    Ok(Weights::joined(parts.collect::<Result<Vec<_>>>()?))
}

/// Mamba-2's mixer.
pub(crate) fn mamba2(tensors: &Tensors, prefix: &str, need: Need) -> Result<Weights> {
    const TABLE: &[(Role, &[&str])] = &[
        (Role::In, &["in_proj.weight"]),
        (Role::InBias, &["in_proj.bias"]),
        (Role::Conv, &["conv1d.weight"]),
        (Role::ConvBias, &["conv1d.bias"]),
        (Role::ALog, &["A_log"]),
        (Role::DtBias, &["dt_bias"]),
        (Role::D, &["D"]),
        (Role::OutNorm, &["norm.weight"]),
        (Role::Out, &["out_proj.weight"]),
        (Role::OutBias, &["out_proj.bias"]),
    ];
    from_table(tensors, prefix, need, TABLE)
}

/// Attention with grouped heads.
pub(crate) fn attention(tensors: &Tensors, prefix: &str, need: Need) -> Result<Weights> {
    const TABLE: &[(Role, &[&str])] = &[
        (Role::Q, &["q_proj.weight"]),
        (Role::K, &["k_proj.weight"]),
        (Role::V, &["v_proj.weight"]),
        (Role::Out, &["o_proj.weight"]),
        (Role::QBias, &["q_proj.bias"]),
        (Role::KBias, &["k_proj.bias"]),
        (Role::VBias, &["v_proj.bias"]),
        (Role::OutBias, &["o_proj.bias"]),
        (Role::QNorm, &["q_norm.weight"]),
        (Role::KNorm, &["k_norm.weight"]),
    ];
    from_table(tensors, prefix, need, TABLE)
}

/// A gated MLP.
pub(crate) fn mlp(tensors: &Tensors, prefix: &str, need: Need) -> Result<Weights> {
    const TABLE: &[(Role, &[&str])] = &[
        (Role::Gate, &["gate_proj.weight"]),
        (Role::Up, &["up_proj.weight"]),
        (Role::Down, &["down_proj.weight"]),
        (Role::GateBias, &["gate_proj.bias"]),
        (Role::UpBias, &["up_proj.bias"]),
        (Role::DownBias, &["down_proj.bias"]),
    ];
    const NUMBERED: &[(Role, &[&str])] =
        &[(Role::Gate, &["w1.weight"]), (Role::Up, &["w3.weight"]), (Role::Down, &["w2.weight"])];
    let is_numbered =
        ["w1", "w2"].iter().any(|name| tensors.has_module(&format!("{prefix}{name}")));
    from_table(tensors, prefix, need, if is_numbered { NUMBERED } else { TABLE })
}

/// A mixture of experts, with its router and its shared expert.
pub(crate) fn experts(tensors: &Tensors, prefix: &str, need: Need) -> Result<Weights> {
    const TABLE: &[(Role, &[&str])] = &[
        (Role::Router, &["gate.weight"]),
        (Role::ScoreBias, &["gate.e_score_correction_bias", "e_score_correction_bias"]),
        (Role::SharedScale, &["shared_expert_gate.weight"]),
    ];
    let shared = |role| {
        let module = tensors.pick(prefix, &["shared_expert", "shared_experts"]);
        mlp(tensors, &(module + "."), Need { role, ..need })
    };
    match need.role {
        Role::Gate | Role::Up | Role::Down => expert_stack(tensors, prefix, need),
        Role::SharedGate => shared(Role::Gate),
        Role::SharedUp => shared(Role::Up),
        Role::SharedDown => shared(Role::Down),
        _ => from_table(tensors, prefix, need, TABLE),
    }
}

/// One map of all experts: stacked by MLX, stacked by transformers, or one by one.
fn expert_stack(tensors: &Tensors, prefix: &str, need: Need) -> Result<Weights> {
    let Need { role, shape: Shape { stack, rows, columns }, .. } = need;
    if tensors.has_module(&format!("{prefix}switch_mlp")) {
        let name = format!("{prefix}switch_mlp.{role}_proj.weight");
        return tensors.weights(&name, &[stack, rows, columns]);
    }
    if tensors.has_module(&format!("{prefix}experts.0")) {
        let need = Need { shape: Shape { stack: 1, rows, columns }, ..need };
        let expert = |expert| mlp(tensors, &format!("{prefix}experts.{expert}."), need);
        return Ok(Weights::joined((0..stack).map(expert).collect::<Result<Vec<_>>>()?));
    }
    if role == Role::Down {
        return tensors.weights(&format!("{prefix}experts.down_proj"), &[stack, rows, columns]);
    }
    let name = format!("{prefix}experts.gate_up_proj");
    let (both, rows) = (tensors.weights(&name, &[stack, 2 * rows, columns])?, u64::from(rows));
    Ok(both.strided(2 * rows, if role == Role::Gate { 0..rows } else { rows..2 * rows }))
}
