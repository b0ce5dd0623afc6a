//! Ops with state, and the step's stages by themselves.

use crate::Case;

pub fn cases() -> Vec<Case> {
    Vec::new()
}
