//! Kimi-Linear: KDA, with latent attention in every few layers, and experts after the first.

use deltastep_image::layer::{Experts, Frame, Gate, Kda, Latent, Mlp, Scores, Step};
use deltastep_image::{Layer, Need, Role, Shape};

use super::decoder::Norms;
use super::{Checkpoint, Decoder, names, settings};
use crate::error::Result;
use crate::json::Settings;
use crate::plan::Plan;
use crate::tensors::Tensors;
use crate::weights::Weights;

/// Of the norms inside latent attention, whatever `rms_norm_eps` is.
const INNER_NORM_EPS: f32 = 1e-6;

/// The published files' settings for KDA. They overrule the flat ones that transformers adds.
const LINEAR: &str = "linear_attn_config";

pub(super) fn plan(checkpoint: &Checkpoint<'_>) -> Result<Plan> {
    let config = checkpoint.config;
    settings::require_silu(config)?;
    let eps = config.positive_or("rms_norm_eps", 1e-5)?;
    let norms = Norms { eps, shift: false };
    let mut decoder = Decoder::new(checkpoint, &["embed_tokens.weight"], norms)?;
    let frame = decoder.frame;

    let attends = attends(config, &decoder)?;
    let sparse =
        settings::layer_flags(config, "mlp_layer_types", &decoder, [&["sparse"], &["dense"]])?;
    let first_sparse = config.or("first_k_dense_replace", 1)?;
    for (index, attends) in (0..).zip(attends) {
        let place = (index, "input_layernorm", &["self_attn"][..]);
        if attends {
            let latent = latent(config, frame)?;
            let find =
                |tensors: &Tensors, prefix: &str, need| find_latent(tensors, prefix, need, latent);
            decoder.push(place, Layer::Latent(latent), find)?;
        } else {
            let step = step(config, eps)?;
            let kda = Kda { frame, step, rank: step.key_dim, ..Kda::default() };
            let find =
                |tensors: &Tensors, prefix: &str, need| names::kda(tensors, prefix, need, step);
            decoder.push(place, Layer::Kda(kda), find)?;
        }
        let place = (index, "post_attention_layernorm", &["mlp", "block_sparse_moe"][..]);
        if sparse.as_ref().map_or(index >= first_sparse, |sparse| sparse[index as usize]) {
            decoder.push(place, Layer::Experts(experts(config, frame)?), names::experts)?;
        } else {
            let mlp = Mlp { frame, width: config.size("intermediate_size")?, ..Mlp::default() };
            decoder.push(place, Layer::Mlp(mlp), names::mlp)?;
        }
    }
    decoder.finish("norm")
}

/// For each layer, whether it has attention.
fn attends(config: &Settings<'_>, decoder: &Decoder<'_>) -> Result<Vec<bool>> {
    if let Some(attends) = settings::attends(config, decoder)? {
        return Ok(attends);
    }
    let (lists, layers) = (config.nested(LINEAR)?, decoder.layers);
    let (full, kda): (Vec<u32>, Vec<u32>) =
        (lists.need("full_attn_layers")?, lists.need("kda_layers")?);
    let mut numbers = [&full[..], &kda[..]].concat();
    numbers.sort_unstable();
    if !numbers.into_iter().eq(1..=layers) {
        let expected =
            format!("those of the layers 1 to {layers} that are not in `full_attn_layers`");
        return Err(lists.invalid("kda_layers", expected));
    }
    Ok((1..=layers).map(|number| full.contains(&number)).collect())
}

fn step(config: &Settings<'_>, out_norm_eps: f32) -> Result<Step> {
    let linear = config.nested(LINEAR)?;
    linear.only("gate_lower_bound", ())?;
    let size = |key, flat| if linear.has(key) { linear.size(key) } else { config.size(flat) };
    let (heads, dim) =
        (size("num_heads", "linear_num_heads")?, size("head_dim", "linear_head_dim")?);
    let taps = config.size_or("linear_conv_kernel_dim", 4)?;
    Ok(Step {
        key_heads: heads,
        value_heads: heads,
        key_dim: dim,
        value_dim: dim,
        taps: linear.size_or("short_conv_kernel_size", taps)?,
        gate: Gate::Sigmoid,
        out_norm_eps,
        ..Step::default()
    })
}

fn latent(config: &Settings<'_>, frame: Frame) -> Result<Latent> {
    let heads = config.size("num_attention_heads")?;
    config.only("num_key_value_heads", heads)?;
    config.only("mla_use_nope", true)?;
    Ok(Latent {
        frame,
        heads,
        rank: config.size("kv_lora_rank")?,
        key_dim: config.size("qk_nope_head_dim")?,
        shared_key_dim: config.need("qk_rope_head_dim")?,
        value_dim: config.size("v_head_dim")?,
        query_rank: config.size_or("q_lora_rank", 0)?,
        inner_norm_eps: INNER_NORM_EPS,
        biases: config.or("attention_bias", false)?,
    })
}

/// Most settings have a published name and another in transformers.
fn experts(config: &Settings<'_>, frame: Frame) -> Result<Experts> {
    config.only("moe_router_activation_func", "sigmoid")?;
    config.only("moe_layer_freq", 1)?;
    let experts_key = config.either("num_experts", "num_local_experts")?;
    let (experts, width) = (config.size(experts_key)?, config.size("moe_intermediate_size")?);
    let routes_key = config.either("num_experts_per_token", "num_experts_per_tok")?;
    let shared: u32 = config.or(config.either("num_shared_experts", "n_shared_experts")?, 1)?;

    let groups_key = config.either("num_expert_group", "n_group")?;
    let (groups, kept_groups) = (config.size_or(groups_key, 1)?, config.size_or("topk_group", 1)?);
    settings::require_divisor(config, (groups_key, groups), (experts_key, experts))?;
    if kept_groups > groups {
        return Err(config.invalid("topk_group", format!("at most `{groups_key}`, {groups}")));
    }
    // Keeping every group is the same as having none.
    let (groups, kept_groups) = if kept_groups < groups { (groups, kept_groups) } else { (0, 0) };
    if groups > 0 {
        config.only("use_grouped_topk", true)?;
    }
    Ok(Experts {
        frame,
        experts,
        routes: settings::routes(config, routes_key, experts)?,
        width,
        scores: Scores::Sigmoid,
        score_bias: true,
        groups,
        kept_groups,
        renormalize: config.or(config.either("moe_renormalize", "norm_topk_prob")?, true)?,
        scale: Some(config.positive_or("routed_scaling_factor", 2.446)?),
        shared_width: width.saturating_mul(shared),
        ..Experts::default()
    })
}

fn find_latent(tensors: &Tensors, prefix: &str, need: Need, latent: Latent) -> Result<Weights> {
    const TABLE: &[(Role, &[&str])] = &[
        (Role::QDown, &["q_a_proj.weight"]),
        (Role::QDownBias, &["q_a_proj.bias"]),
        (Role::QNorm, &["q_a_layernorm.weight"]),
        (Role::KvDown, &["kv_a_proj_with_mqa.weight"]),
        (Role::KvDownBias, &["kv_a_proj_with_mqa.bias"]),
        (Role::KvNorm, &["kv_a_layernorm.weight"]),
    ];
    match need.role {
        Role::KeyUp | Role::ValueUp => find_up_maps(tensors, prefix, need, latent),
        Role::Q if latent.query_rank > 0 => {
            tensors.for_need(&format!("{prefix}q_b_proj.weight"), need)
        }
        Role::Q | Role::Out | Role::OutBias => names::attention(tensors, prefix, need),
        _ => names::from_table(tensors, prefix, need, TABLE),
    }
}

/// `kv_b_proj` has each head's rows for its key and then those for its value. MLX has already split
/// them, and transposed the former, as an image does.
fn find_up_maps(tensors: &Tensors, prefix: &str, need: Need, latent: Latent) -> Result<Weights> {
    let is_key = need.role == Role::KeyUp;
    if tensors.has_module(&format!("{prefix}embed_q")) {
        let Shape { stack, rows, columns } = need.shape;
        let module = if is_key { "embed_q" } else { "unembed_out" };
        return tensors.weights(&format!("{prefix}{module}.weight"), &[stack, rows, columns]);
    }
    let head_rows = latent.key_dim + latent.value_dim;
    let shape = [latent.heads.saturating_mul(head_rows), latent.rank];
    let both = tensors.weights(&format!("{prefix}kv_b_proj.weight"), &shape)?;
    let (key_rows, head_rows) = (u64::from(latent.key_dim), u64::from(head_rows));
    if !is_key {
        return Ok(both.strided(head_rows, key_rows..head_rows));
    }
    let starts = (0..u64::from(latent.heads)).map(|head| head * head_rows);
    Ok(Weights::joined(starts.map(|start| both.slice(start..start + key_rows).transposed())))
}
