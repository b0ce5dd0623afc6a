//! Ops on rows: elementwise ones, norms, softmax and top-k.

use crate::Case;

pub fn cases() -> Vec<Case> {
    Vec::new()
}
