//! The room for a prefill, as the harness asks for it.

use deltastep::{Capacity, PrefillMode};

use crate::Result;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pieces {
    /// Zero for no prefill.
    pub tokens: usize,
    is_fast: bool,
}

impl Pieces {
    pub fn added_to(self, capacity: Capacity) -> Capacity {
        capacity.with_prefill(self.tokens).with_prefill_mode(self.mode())
    }

    /// A device that lacks the fast mode takes the exact one, which must not be timed in its name.
    pub fn check_mode(self, granted: PrefillMode) -> Result<()> {
        if granted == self.mode() { Ok(()) } else { Err("the device has no fast mode".into()) }
    }

    fn mode(self) -> PrefillMode {
        if self.is_fast { PrefillMode::Fast } else { PrefillMode::Exact }
    }
}
