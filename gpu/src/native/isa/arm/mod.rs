//! aarch64: NEON, with the dot products of an Orin or without them, as on a Xavier.

mod neon;

use core::arch::asm;

use super::two::Two;
use crate::native::{Body, Room, apart};
use neon::Neon;

/// An instruction set that the processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Set {
    has_dot: bool,
}

impl Set {
    pub fn name(self) -> &'static str {
        if self.has_dot { "neon+dotprod" } else { "neon" }
    }

    pub fn perform<A>(self, body: &impl Body<A>, argument: &A, room: Room<'_>) {
        if self.has_dot {
            apart!(Neon<true>, body.run::<Two<Two<Neon<true>>>>(argument, room));
        } else {
            apart!(Neon<false>, body.run::<Two<Two<Neon<false>>>>(argument, room));
        }
    }
}

/// From the slowest to the quickest.
pub(crate) fn available() -> impl Iterator<Item = Set> {
    [Set { has_dot: false }].into_iter().chain(has_dot().then_some(Set { has_dot: true }))
}

#[cfg(target_os = "linux")]
fn has_dot() -> bool {
    // SAFETY: the call has no precondition.
    unsafe { libc::getauxval(libc::AT_HWCAP) & libc::HWCAP_ASIMDDP != 0 }
}

#[cfg(not(target_os = "linux"))]
fn has_dot() -> bool {
    cfg!(target_feature = "dotprod")
}

#[inline(always)]
pub(crate) fn prefetch(address: u64) {
    // SAFETY: the instruction changes no memory, and faults on no address.
    unsafe {
        asm!("prfm pldl2keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags))
    }
}
