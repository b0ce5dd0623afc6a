//! Ops on rows: elementwise ones, norms, softmax and top-k.

mod elementwise;
mod norms;
mod ranking;
pub(super) mod rms_norm;

use crate::Case;

pub fn cases() -> Vec<Case> {
    let families = [elementwise::cases, rms_norm::cases, norms::cases, ranking::cases];
    families.iter().flat_map(|family| family()).collect()
}
