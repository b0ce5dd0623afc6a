//! Which bodies a CPU runs.

use super::isa::{self, Set};
use super::{Register, Room};

/// The plain bodies, or the native ones with an instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bodies(Option<Set>);

impl Bodies {
    /// The source of the GPU's kernels, with all of the CPU executor's checks.
    pub const PLAIN: Self = Self(None);

    /// All that run here, from the plain ones to the quickest.
    pub fn available() -> impl Iterator<Item = Self> {
        [Self::PLAIN].into_iter().chain(isa::available().map(|set| Self(Some(set))))
    }

    /// The last of those.
    pub fn quickest() -> Self {
        Self(isa::available().last())
    }

    /// Of the instruction set, or `plain`.
    pub fn name(self) -> &'static str {
        self.0.map_or("plain", Set::name)
    }

    pub(super) fn set(self) -> Option<Set> {
        self.0
    }
}

/// The native body of an op.
pub(crate) trait Body<Argument> {
    /// Does a thread's share of the work.
    #[cfg_attr(not(any(target_feature = "sse2", target_feature = "neon")), allow(dead_code))]
    fn run<R: Register>(&self, argument: &Argument, room: Room<'_>);
}
