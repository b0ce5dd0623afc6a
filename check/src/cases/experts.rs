//! Routers, and the stages between them and the experts.

use crate::Case;

pub fn cases() -> Vec<Case> {
    Vec::new()
}
