//! Qwen3.5 with experts in every layer.

use super::{Checkpoint, names, qwen};
use crate::error::Result;
use crate::plan::Plan;

pub(super) fn plan(checkpoint: &Checkpoint<'_>) -> Result<Plan> {
    let mut plan = qwen::plan(
        checkpoint,
        |tensors, prefix, need, _| names::gdn(tensors, prefix, need),
        |_, frame| qwen::experts(checkpoint.config, frame, true),
    )?;
    if !checkpoint.config.or("norm_topk_prob", true)? {
        let note = "`norm_topk_prob` is ignored: in transformers this family always renormalises";
        plan.notes.push(note.to_owned());
    }
    Ok(plan)
}
