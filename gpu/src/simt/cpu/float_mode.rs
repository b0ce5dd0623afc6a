//! The calling thread may flush subnormal numbers to zero or trap on a NaN, as audio and control
//! code often does. The GPU does neither, so the executor sets the standard mode while it runs.

/// Runs `work` with rounding to nearest, subnormal numbers and no traps, and puts the caller's mode back.
pub fn with_standard_floats<T>(work: impl FnOnce() -> T) -> T {
    /// Never inlined, so that no arithmetic moves across the changes of mode.
    #[inline(never)]
    fn apart<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    let _callers = Mode(register::read());
    register::write(register::STANDARD);
    apart(work)
}

/// Sets the mode when dropped.
struct Mode(usize);

impl Drop for Mode {
    fn drop(&mut self) {
        register::write(self.0);
    }
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse"))]
pub(super) mod register {
    use core::arch::asm;

    /// MXCSR with every exception masked.
    pub const STANDARD: usize = 0x1f80;

    pub fn read() -> usize {
        let mut mode = 0u32;
        // SAFETY: writes four bytes to `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
        mode as usize
    }

    pub fn write(mode: usize) {
        // SAFETY: sets the mode that Rust assumes, or the one that the caller had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &(mode as u32), options(nostack)) };
    }
}

#[cfg(any(
    all(target_arch = "aarch64", target_feature = "neon"),
    all(target_arch = "arm", target_abi = "eabihf")
))]
pub(super) mod register {
    use core::arch::asm;

    /// Of FPCR, and of FPSCR.
    pub const STANDARD: usize = 0;

    pub fn read() -> usize {
        let mode;
        // SAFETY: reads a control register.
        unsafe {
            #[cfg(target_arch = "aarch64")]
            asm!("mrs {}, fpcr", out(reg) mode, options(nostack));
            #[cfg(target_arch = "arm")]
            asm!("vmrs {}, fpscr", out(reg) mode, options(nostack));
        }
        mode
    }

    pub fn write(mode: usize) {
        // SAFETY: sets the mode that Rust assumes, or the one that the caller had.
        unsafe {
            #[cfg(target_arch = "aarch64")]
            asm!("msr fpcr, {}", in(reg) mode, options(nostack));
            #[cfg(target_arch = "arm")]
            asm!("vmsr fpscr, {}", in(reg) mode, options(nostack));
        }
    }
}

/// Other targets compute in software, or have no flush-to-zero mode that we know.
#[cfg(not(any(
    all(target_arch = "x86_64", target_feature = "sse"),
    all(target_arch = "aarch64", target_feature = "neon"),
    all(target_arch = "arm", target_abi = "eabihf")
)))]
pub(super) mod register {
    pub const STANDARD: usize = 0;

    pub fn read() -> usize {
        0
    }

    pub fn write(_mode: usize) {}
}
