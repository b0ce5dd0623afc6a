//! x86-64: AVX2, and AVX-512 where that has the dot products of VNNI.

mod avx2;
mod avx512;

use core::arch::x86_64::{__cpuid, __cpuid_count, _MM_HINT_T1, _mm_prefetch};
use core::sync::atomic::{AtomicU8, Ordering};

use super::two::Two;
use crate::native::{Body, Room, apart};
use avx2::Avx2;
use avx512::Avx512;

cpufeatures::new!(has_avx2, "avx2", "fma");
cpufeatures::new!(has_avx512, "avx512f", "avx512bw");

/// An instruction set that the processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Set {
    is_wide: bool,
}

impl Set {
    pub fn name(self) -> &'static str {
        if self.is_wide { "avx512" } else { "avx2" }
    }

    pub fn perform<A>(self, body: &impl Body<A>, argument: &A, room: Room<'_>) {
        if self.is_wide {
            apart!(Avx512, body.run::<Avx512>(argument, room));
        } else {
            apart!(Avx2, body.run::<Two<Avx2>>(argument, room));
        }
    }
}

/// From the slowest to the quickest.
pub(crate) fn available() -> impl Iterator<Item = Set> {
    /// In a virtual machine, each `cpuid` takes tens of microseconds.
    static COUNT: AtomicU8 = AtomicU8::new(u8::MAX);

    if COUNT.load(Ordering::Relaxed) == u8::MAX {
        COUNT.store(count_sets(), Ordering::Relaxed);
    }
    (0..COUNT.load(Ordering::Relaxed)).map(|number| Set { is_wide: number == 1 })
}

/// `cpufeatures` asks the operating system too, but does not know these two bits.
fn count_sets() -> u8 {
    const F16C: u32 = 1 << 29;
    const VNNI: u32 = 1 << 11;

    if !has_avx2::get() || __cpuid(1).ecx & F16C == 0 {
        return 0;
    }
    1 + u8::from(has_avx512::get() && __cpuid_count(7, 0).ecx & VNNI != 0)
}

#[inline(always)]
pub(crate) fn prefetch(address: u64) {
    // SAFETY: every x86-64 has the instruction, and it faults on no address.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(core::ptr::without_provenance(address as usize)) }
}
