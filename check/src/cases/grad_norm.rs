//! The backward of gated RMSNorm.

use crate::Case;

pub fn cases() -> Vec<Case> {
    Vec::new()
}
