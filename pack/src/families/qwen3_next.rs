//! Qwen3-Next: as Qwen3.5, but with GDN's maps fused, and with MLPs or experts by layer.

use deltastep_image::layer::Step;
use deltastep_image::{Need, Role};

use super::{Checkpoint, names, qwen};
use crate::error::Result;
use crate::plan::Plan;
use crate::tensors::Tensors;
use crate::weights::Weights;

pub(super) fn plan(checkpoint: &Checkpoint<'_>) -> Result<Plan> {
    let config = checkpoint.config;
    let dense_layers: Vec<u32> = config.or("mlp_only_layers", Vec::new())?;
    let has_experts = config.get::<u32>("num_experts")? != Some(0);
    let interval = config.size_or("decoder_sparse_step", 1)?;
    qwen::plan(checkpoint, find_gdn, |index, frame| {
        if has_experts && (index + 1).is_multiple_of(interval) && !dense_layers.contains(&index) {
            qwen::experts(config, frame, config.or("norm_topk_prob", true)?)
        } else {
            qwen::mlp(config, frame)
        }
    })
}

/// A fused map has a block of rows for each key head: its q, its k, and the v and z of its value
/// heads, or else their b and a.
pub(crate) fn find_gdn(tensors: &Tensors, prefix: &str, need: Need, step: Step) -> Result<Weights> {
    let (key, group) = (u64::from(step.key_dim), u64::from(step.value_heads / step.key_heads));
    let values = group * u64::from(step.value_dim);
    let (name, sizes, wanted): (_, &[u64], _) = match need.role {
        Role::Qkv => ("qkvz", &[key, key, values, values], 0..3),
        Role::Z => ("qkvz", &[key, key, values, values], 3..4),
        Role::B => ("ba", &[group, group], 0..1),
        Role::A => ("ba", &[group, group], 1..2),
        _ => return names::gdn(tensors, prefix, need),
    };
    let start = |part: usize| sizes[..part].iter().sum::<u64>();
    let block = start(sizes.len());
    let rows = (block * u64::from(step.key_heads)).try_into().unwrap_or(u32::MAX);
    let fused =
        tensors.weights(&format!("{prefix}in_proj_{name}.weight"), &[rows, need.shape.columns])?;
    Ok(Weights::joined(wanted.map(|part| fused.strided(block, start(part)..start(part + 1)))))
}
