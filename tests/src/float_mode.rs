//! The flush-to-zero mode that audio and control code often sets for its thread.

use std::arch::asm;
use std::hint::black_box;

/// Runs `work` while this thread flushes subnormal inputs and results to zero.
pub fn flushing_to_zero<T>(work: impl FnOnce() -> T) -> T {
    let saved = read();
    write(saved | FLUSH);
    let result = black_box(black_box(work)());
    write(saved);
    result
}

/// Whether this thread does so now, as its arithmetic shows.
#[inline(never)]
pub fn is_flushing_to_zero() -> bool {
    black_box(black_box(f32::MIN_POSITIVE) * black_box(0.5)).to_bits() == 0
}

/// MXCSR's flush-to-zero and denormals-are-zero bits, or FPCR's one bit for both.
const FLUSH: u64 = if cfg!(target_arch = "x86_64") { 1 << 15 | 1 << 6 } else { 1 << 24 };

fn read() -> u64 {
    let mut mode = 0u64;
    // SAFETY: copies a control register to `mode`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, fpcr", inout(reg) mode, options(nostack));
    }
    mode
}

fn write(mode: u64) {
    // SAFETY: only the treatment of subnormal numbers changes, which is what is under test.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("msr fpcr, {}", in(reg) mode, options(nostack));
    }
}
