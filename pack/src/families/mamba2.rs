//! Mamba-2: one mixer in every layer, and no MLP.

use deltastep_image::Layer;
use deltastep_image::layer::Mamba2;

use super::decoder::Norms;
use super::{Checkpoint, Decoder, names, settings};
use crate::error::Result;
use crate::plan::Plan;

pub(super) fn plan(checkpoint: &Checkpoint<'_>) -> Result<Plan> {
    let config = checkpoint.config;
    settings::require_silu(config)?;
    config.only("rms_norm", true)?;
    let eps = config.positive_or("layer_norm_epsilon", 1e-5)?;
    let embedding = ["embeddings.weight", "embedding.weight"];
    let mut decoder = Decoder::new(checkpoint, &embedding, Norms { eps, shift: false })?;

    let (heads, groups) = (config.size("num_heads")?, config.size("n_groups")?);
    settings::require_divisor(config, ("n_groups", groups), ("num_heads", heads))?;
    let limits = time_step_limit(&config.or("time_step_limit", vec![0.0, f64::INFINITY])?);
    let (min_time_step, max_time_step) =
        limits.ok_or_else(|| config.invalid("time_step_limit", LIMITS))?;
    let mixer = Layer::Mamba2(Mamba2 {
        frame: decoder.frame,
        heads,
        head_dim: config.size("head_dim")?,
        state_size: config.size("state_size")?,
        groups,
        taps: config.size_or("conv_kernel", 4)?,
        conv_bias: config.or("use_conv_bias", true)?,
        biases: config.or("use_bias", false)?,
        min_time_step,
        max_time_step,
        out_norm_eps: eps,
    });
    for index in 0..decoder.layers {
        decoder.push((index, "norm", &["mixer"]), mixer, names::mamba2)?;
    }
    let mut plan = decoder.finish("norm_f")?;
    let note = "each of the groups is normed alone, as in training; transformers without its fused \
                kernels norms them together, and gives other logits";
    plan.notes.extend((groups > 1).then(|| note.to_owned()));
    Ok(plan)
}

/// What a `time_step_limit` must be.
pub(crate) const LIMITS: &str = "the least and the greatest time step";

/// Those two as an image has them, if they make sense.
pub(crate) fn time_step_limit(limits: &[f64]) -> Option<(f32, Option<f32>)> {
    let &[min, max] = limits else { return None };
    let makes_sense = min <= max && max > 0.0 && min < f32::MAX.into();
    // A time step is never negative.
    makes_sense.then(|| (min.max(0.0) as f32, Some(max as f32).filter(|max| max.is_finite())))
}
