//! Qwen3.5 with dense MLPs.

use super::{Checkpoint, names, qwen};
use crate::error::Result;
use crate::plan::Plan;

pub(super) fn plan(checkpoint: &Checkpoint<'_>) -> Result<Plan> {
    qwen::plan(
        checkpoint,
        |tensors, prefix, need, _| names::gdn(tensors, prefix, need),
        |_, frame| qwen::mlp(checkpoint.config, frame),
    )
}
