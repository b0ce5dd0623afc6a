//! The kernels of deltastep: one Rust source, run as PTX or on the CPU.
//!
//! This crate is a part of `deltastep` and is released with it. Its interface changes from release
//! to release: depend on `deltastep`.
//!
//! - [`simt`] is the machine that kernels are written against, and the only module of theirs that
//!   knows the target.
//! - `math` builds `exp`, the sigmoid and softplus from correctly rounded operations, so that they
//!   give the same bits on every device.
//! - [`delta`] is the fused decode step.
//! - [`ops`] has every other op, each written against [`op`].
//! - [`program`] is the kernel that walks a list of them.
//! - [`prefill`] says which ops take the place of others for many tokens of one sequence.
//! - [`native`] runs the busiest ops on a CPU's vector units, with the same bits.
//! - [`commit`] makes a step happen whole or not at all, and [`report`] tells a waiting host.
//!
//! The package in the folder `ptx` holds what `cargo xtask ptx` compiled from all this.

#![no_std]
#![cfg_attr(
    target_arch = "nvptx64",
    feature(
        abi_ptx,
        asm_experimental_arch,
        core_intrinsics,
        link_llvm_intrinsics,
        stdarch_nvptx,
        abi_unadjusted
    ),
    allow(internal_features)
)]
// Loops over register arrays count to a constant, which is what lets the compiler unroll them.
#![allow(clippy::needless_range_loop)]

/// Counts the changes to any op that have moved a bit of its results.
pub const ARITHMETIC_VERSION: u32 = 1;

pub mod commit;
pub mod delta;
mod math;
#[cfg(not(target_arch = "nvptx64"))]
pub mod native;
pub mod op;
pub mod ops;
pub mod prefill;
pub mod program;
pub mod report;
#[allow(unsafe_code)]
pub mod simt;
