//! How much an error in each column of a matrix costs.
//!
//! An error in a weight is multiplied by that column's input, and in a trained model a few inputs
//! are far larger than the rest. Their sizes are not in a checkpoint, but the norm before the matrix
//! gives them away: it multiplies each by a weight, and the large weights meet inputs that are large
//! already. So a column counts with the fourth power of that weight.

use deltastep_image::{Layer, Need, Role};

use crate::error::Result;
use crate::plan::{Plan, Record};

/// What a column counts at least, as a share of the mean. The estimate is rough, so none is ignored.
const FLOOR: f64 = 0.02;

/// A positive number for each column of one of `record`'s tensors. Their mean is about 1.
pub(crate) fn importance(plan: &Plan, record: &Record, need: Need) -> Result<Vec<f32>> {
    let is_tied = |record: &&Record| matches!(record.layer, Layer::Head(head) if head.tied);
    let reader = match record.layer {
        Layer::Embedding(_) => plan.records.iter().find(is_tied),
        layer => reads_the_input(&layer, need.role).then_some(record),
    };
    let factors = reader.map(norm_factors).transpose()?.flatten();
    let weighted = factors.as_deref().and_then(from_factors);
    Ok(weighted.unwrap_or_else(|| vec![1.0; need.shape.columns as usize]))
}

fn reads_the_input(layer: &Layer, role: Role) -> bool {
    use Role::*;
    match role {
        Q => layer.need(QDown).is_none(),
        Weight | In | Qkv | K | V | Z | A | B | Fa | Ga | QDown | KvDown => true,
        Gate | Up | SharedGate | SharedUp | SharedScale => true,
        _ => false,
    }
}

/// What the norm at the start of a record multiplies by, if there is one.
fn norm_factors(record: &Record) -> Result<Option<Vec<f64>>> {
    let Some((_, norm)) = record.tensors.iter().find(|it| it.0.role == Role::InputNorm) else {
        return Ok(None);
    };
    let is_shifted = match record.layer {
        Layer::Head(head) => head.norm_shift,
        layer => layer.frame().is_some_and(|frame| frame.norm_shift),
    };
    let factor = |weight| f64::from(weight) + f64::from(is_shifted);
    Ok(Some(norm.values()?.into_iter().map(factor).collect()))
}

/// None if all are 0. The fourth power of any finite f32 is finite in f64.
pub(super) fn from_factors(factors: &[f64]) -> Option<Vec<f32>> {
    let powers = factors.iter().map(|factor| (factor * factor) * (factor * factor));
    let mean = powers.clone().sum::<f64>() / factors.len() as f64;
    (mean > 0.0).then(|| powers.map(|power| (power / mean + FLOOR) as f32).collect())
}
