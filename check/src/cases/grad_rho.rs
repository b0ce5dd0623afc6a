//! The backward of the rho recurrence.

use crate::Case;

pub fn cases() -> Vec<Case> {
    Vec::new()
}
