//! What the Qwen families share: Gated DeltaNet, with gated attention in every few layers.

use deltastep_image::layer::{Attention, Experts, Frame, Gate, Gdn, Mlp, Step};
use deltastep_image::{Layer, Need};

use super::decoder::Norms;
use super::{Checkpoint, Decoder, names, settings};
use crate::error::Result;
use crate::json::Settings;
use crate::plan::Plan;
use crate::tensors::Tensors;
use crate::weights::Weights;

/// A whole model. `find_gdn` finds a GDN layer's tensors, and `feed_forward` gives the MLP or the
/// experts of each layer.
pub(super) fn plan(
    checkpoint: &Checkpoint<'_>,
    find_gdn: impl Fn(&Tensors, &str, Need, Step) -> Result<Weights>,
    feed_forward: impl Fn(u32, Frame) -> Result<Layer>,
) -> Result<Plan> {
    let config = checkpoint.config;
    settings::require_silu(config)?;
    let eps = config.positive_or("rms_norm_eps", 1e-6)?;
    let norms = Norms { eps, shift: !is_converted_by_mlx(checkpoint.tensors) };
    let mut decoder = Decoder::new(checkpoint, &["embed_tokens.weight"], norms)?;
    let frame = decoder.frame;

    let attends = match settings::attends(config, &decoder)? {
        Some(attends) => attends,
        None => {
            let interval = config.size_or("full_attention_interval", 4)?;
            (1..=decoder.layers).map(|number| number.is_multiple_of(interval)).collect()
        }
    };
    for (index, attends) in (0..).zip(attends) {
        if attends {
            let layer = attention(config, frame)?;
            decoder.push((index, "input_layernorm", &["self_attn"]), layer, names::attention)?;
        } else {
            let step = step(config, eps)?;
            let find =
                |tensors: &Tensors, prefix: &str, need| find_gdn(tensors, prefix, need, step);
            let layer = Layer::Gdn(Gdn { frame, step });
            decoder.push((index, "input_layernorm", &["linear_attn"]), layer, find)?;
        }
        let layer = feed_forward(index, frame)?;
        let find = if let Layer::Experts(_) = layer { names::experts } else { names::mlp };
        decoder.push((index, "post_attention_layernorm", &["mlp"]), layer, find)?;
    }
    decoder.finish("norm")
}

pub(super) fn mlp(config: &Settings<'_>, frame: Frame) -> Result<Layer> {
    Ok(Layer::Mlp(Mlp { frame, width: config.size("intermediate_size")?, ..Mlp::default() }))
}

pub(super) fn experts(config: &Settings<'_>, frame: Frame, renormalize: bool) -> Result<Layer> {
    let experts = config.size("num_experts")?;
    Ok(Layer::Experts(Experts {
        frame,
        experts,
        routes: settings::routes(config, "num_experts_per_tok", experts)?,
        width: config.size("moe_intermediate_size")?,
        renormalize,
        shared_width: config.size("shared_expert_intermediate_size")?,
        shared_scale: true,
        ..Experts::default()
    }))
}

fn attention(config: &Settings<'_>, frame: Frame) -> Result<Layer> {
    config.only("attn_output_gate", true)?;
    Ok(Layer::Attention(Attention {
        qk_norm_eps: frame.norm_eps,
        qk_norm_shift: frame.norm_shift,
        gated: true,
        ..settings::attention(config, frame, config.size_or("head_dim", 256)?, 0.25)?
    }))
}

fn step(config: &Settings<'_>, out_norm_eps: f32) -> Result<Step> {
    let size = |key| config.size(key).map(|size| (key, size));
    let (key_heads, value_heads) = (size("linear_num_key_heads")?, size("linear_num_value_heads")?);
    settings::require_divisor(config, key_heads, value_heads)?;
    Ok(Step {
        key_heads: key_heads.1,
        value_heads: value_heads.1,
        key_dim: config.size("linear_key_head_dim")?,
        value_dim: config.size("linear_value_head_dim")?,
        taps: config.size_or("linear_conv_kernel_dim", 4)?,
        gate: Gate::Silu,
        out_norm_eps,
        ..Step::default()
    })
}

/// MLX's converter adds the 1 to the norms' weights when it moves the convolutions' taps to their
/// middle axis. Nothing else in the files says that it has.
fn is_converted_by_mlx(tensors: &Tensors) -> bool {
    let names = tensors.names().filter(|name| name.ends_with("linear_attn.conv1d.weight"));
    names.filter_map(|name| tensors.get(name)).any(|conv| matches!(conv.shape[..], [_, (2..), 1]))
}
