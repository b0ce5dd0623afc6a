//! The layers with state. FLA's have the arguments and defaults of their constructors, and
//! transformers' those of their configs.

use deltastep_image::layer::{Gate, Gdn, Kda, Mamba2, Step};
use deltastep_image::{Layer, Need, Role};

use super::entry::finite;
use super::{Part, Site};
use crate::error::{Result, refuse};
use crate::families::mamba2::{LIMITS, time_step_limit};
use crate::families::names;
use crate::families::qwen3_next::find_gdn;
use crate::json::Setting;
use crate::weights::Weights;

/// FLA's `GatedDeltaNet`.
pub(super) fn fla_gdn<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let (entry, frame, prefix) = (site.entry, site.frame()?, site.prefix()?);
    let gates = [("swish", Gate::Silu), ("silu", Gate::Silu), ("sigmoid", Gate::Sigmoid)];
    let gate = entry.word("output_gate_activation", &gates)?.unwrap_or(Gate::Silu);
    let gate = if entry.flag("use_gate")?.unwrap_or(true) { gate } else { Gate::None };
    let step = fla_step(site, FlaDefaults { num_heads: 6, head_dim: 256, expand_v: 2.0 }, gate)?;
    Part::new(Layer::Gdn(Gdn { frame, step }), move |need| fla_tensor(site, &prefix, step, need))
}

/// FLA's `KimiDeltaAttention`.
pub(super) fn fla_kda<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let (entry, frame, prefix) = (site.entry, site.frame()?, site.prefix()?);
    let defaults = FlaDefaults { num_heads: 16, head_dim: 128, expand_v: 1.0 };
    let step = fla_step(site, defaults, Gate::Sigmoid)?;
    let negative = |json| finite(json).filter(|&bound| bound < 0.0);
    let lower_bound = entry.get("lower_bound", "a number below 0", negative)?;
    entry.allow(&["safe_gate"]); // It only chooses a kernel.
    let kda = Kda { frame, step, rank: step.value_dim, lower_bound, gate_bias: true };
    Part::new(Layer::Kda(kda), move |need| fla_tensor(site, &prefix, step, need))
}

struct FlaDefaults {
    num_heads: u32,
    head_dim: u32,
    expand_v: f32,
}

fn fla_step(site: &Site<'_>, defaults: FlaDefaults, gate: Gate) -> Result<Step> {
    let entry = site.entry;
    let [key_heads, value_heads] =
        heads(site, ("num_heads", defaults.num_heads), ("num_v_heads", None))?;
    let key_dim = entry.size("head_dim")?.unwrap_or(defaults.head_dim);
    let expand_v = entry.positive("expand_v")?.unwrap_or(defaults.expand_v);
    let value_dim = key_dim as f32 * expand_v;
    if (value_dim / value_dim.round() - 1.0).abs() > 1e-5 {
        refuse!("`head_dim` times `expand_v` is {value_dim}, but must be a whole number");
    }
    let has_convolution = entry.flag("use_short_conv")?.unwrap_or(true);
    let (taps, conv_bias) = (entry.size("conv_size")?.unwrap_or(4), entry.flag("conv_bias")?);
    entry.allow(&["mode", "layer_idx"]);
    Ok(Step {
        key_heads,
        value_heads,
        key_dim,
        value_dim: value_dim.round() as u32,
        taps: if has_convolution { taps } else { 0 },
        conv_bias: has_convolution && conv_bias.unwrap_or(false),
        gate,
        negative_eigenvalues: entry.flag("allow_neg_eigval")?.unwrap_or(false),
        out_norm_eps: entry.positive("norm_eps")?.unwrap_or(1e-5),
    })
}

/// FLA has a projection and a convolution for each of q, k and v, where an image has one for all.
fn fla_tensor(site: &Site<'_>, prefix: &str, step: Step, need: Need) -> Result<Weights> {
    let parts = [("q", step.key_len()), ("k", step.key_len()), ("v", step.value_len())];
    let rows_of_all = |suffix: &str| {
        let weights = parts.iter().map(|&(part, rows)| {
            let (name, mut need) = (format!("{prefix}{part}_{suffix}"), need);
            need.shape.rows = rows;
            match need.role {
                Role::Conv => site.optional(&name, need, "use_short_conv"),
                _ => site.tensors.for_need(&name, need),
            }
        });
        weights.collect::<Result<Vec<_>>>().map(Weights::joined)
    };
    let name = match need.role {
        Role::Qkv => return rows_of_all("proj.weight"),
        Role::Conv => return rows_of_all("conv1d.weight"),
        Role::ConvBias => {
            let mut biases = Vec::new();
            for (part, len) in parts {
                let name = format!("{prefix}{part}_conv1d.bias");
                biases.extend(site.tensors.weights(&name, &[len])?.values()?);
            }
            return Ok(Weights::vector(&format!("{prefix}q_conv1d.bias"), biases));
        }
        Role::Z => return site.optional(&format!("{prefix}g_proj.weight"), need, "use_gate"),
        Role::Q => "q_proj.weight",
        Role::K => "k_proj.weight",
        Role::V => "v_proj.weight",
        Role::A => "a_proj.weight",
        Role::B => "b_proj.weight",
        Role::Fa => "f_proj.0.weight",
        Role::Fb => "f_proj.1.weight",
        Role::Ga => "g_proj.0.weight",
        Role::Gb => "g_proj.1.weight",
        Role::GateBias => "g_proj.1.bias",
        Role::ALog => "A_log",
        Role::DtBias => "dt_bias",
        Role::OutNorm => "o_norm.weight",
        Role::Out => "o_proj.weight",
        role => refuse!("FLA's layers have no tensor `{role}`"),
    };
    site.tensors.for_need(&format!("{prefix}{name}"), need)
}

pub(super) fn qwen3_5_gdn<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let (gdn, prefix) = (qwen_gdn(site)?, site.prefix()?);
    Part::new(Layer::Gdn(gdn), move |need| names::gdn(site.tensors, &prefix, need))
}

pub(super) fn qwen3_next_gdn<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let (gdn, prefix) = (qwen_gdn(site)?, site.prefix()?);
    Part::new(Layer::Gdn(gdn), move |need| find_gdn(site.tensors, &prefix, need, gdn.step))
}

fn qwen_gdn(site: &Site<'_>) -> Result<Gdn> {
    let entry = site.entry;
    let [key_heads, value_heads] =
        heads(site, ("linear_num_key_heads", 16), ("linear_num_value_heads", Some(32)))?;
    let step = Step {
        key_heads,
        value_heads,
        key_dim: entry.size("linear_key_head_dim")?.unwrap_or(128),
        value_dim: entry.size("linear_value_head_dim")?.unwrap_or(128),
        ..transformers_step(site, Gate::Silu, 1e-6)?
    };
    Ok(Gdn { frame: site.frame()?, step })
}

pub(super) fn kimi_kda<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let (frame, prefix) = (site.frame()?, site.prefix()?);
    let heads = site.entry.size("linear_num_heads")?.unwrap_or(32);
    let dim = site.entry.size("linear_head_dim")?.unwrap_or(128);
    let step = transformers_step(site, Gate::Sigmoid, 1e-5)?;
    let step = Step { key_heads: heads, value_heads: heads, key_dim: dim, value_dim: dim, ..step };
    let kda = Kda { frame, step, rank: dim, ..Kda::default() };
    Part::new(Layer::Kda(kda), move |need| names::kda(site.tensors, &prefix, need, step))
}

/// All but the heads.
fn transformers_step(site: &Site<'_>, gate: Gate, default_eps: f32) -> Result<Step> {
    site.check_activation()?;
    site.entry.allow(&["layer_idx"]);
    Ok(Step {
        taps: site.entry.size("linear_conv_kernel_dim")?.unwrap_or(4),
        gate,
        out_norm_eps: site.entry.positive("rms_norm_eps")?.unwrap_or(default_eps),
        ..Step::default()
    })
}

pub(super) fn mamba2<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let (entry, frame, prefix) = (site.entry, site.frame()?, site.prefix()?);
    site.check_activation()?;
    // The heads and their size say all that `expand` does.
    entry.allow(&["expand", "chunk_size", "layer_idx"]);
    let pair = |json| Vec::<f64>::from_json(json).and_then(|limits| time_step_limit(&limits));
    let limits = entry.get("time_step_limit", LIMITS, pair)?;
    let (min_time_step, max_time_step) = limits.unwrap_or_default();
    let [groups, heads] = heads(site, ("n_groups", 8), ("num_heads", Some(128)))?;
    let mamba2 = Mamba2 {
        frame,
        heads,
        head_dim: entry.size("head_dim")?.unwrap_or(64),
        state_size: entry.size("state_size")?.unwrap_or(128),
        groups,
        taps: entry.size("conv_kernel")?.unwrap_or(4),
        conv_bias: entry.flag("use_conv_bias")?.unwrap_or(true),
        biases: entry.flag("use_bias")?.unwrap_or(false),
        min_time_step,
        max_time_step,
        out_norm_eps: entry.positive("layer_norm_epsilon")?.unwrap_or(1e-5),
    };
    Part::new(Layer::Mamba2(mamba2), move |need| names::mamba2(site.tensors, &prefix, need))
}

/// A number of groups and a number of heads that they share out, each by its key and its default.
/// Without a default, there is a head for each group.
fn heads(
    site: &Site<'_>,
    (groups_key, groups): (&'static str, u32),
    (heads_key, heads): (&'static str, Option<u32>),
) -> Result<[u32; 2]> {
    let groups = site.entry.size(groups_key)?.unwrap_or(groups);
    let heads = site.entry.size(heads_key)?.or(heads).unwrap_or(groups);
    if !heads.is_multiple_of(groups) {
        refuse!("`{heads_key}` is {heads}, but must be a multiple of `{groups_key}`, {groups}");
    }
    Ok([groups, heads])
}
