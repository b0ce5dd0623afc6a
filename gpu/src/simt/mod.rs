//! The machine that kernels are written against.
//!
//! Kernel code describes one warp. A plain Rust value is the same in all 32 lanes; a `Lanes` value
//! has one element for each. On the GPU that element is a register of the running thread. On the
//! CPU it is an array of 32, and one call does the work of the whole warp.
//!
//! A block runs in phases, with a barrier between one phase and the next. Within a phase warps may
//! run in any order, and the CPU executor shuffles them, so a missing barrier shows as a wrong
//! result. It also checks the bounds of every access.
//!
//! Everything that differs between the two lives in `nvptx` and `cpu`, which define the same items.

#[cfg(not(target_arch = "nvptx64"))]
mod cpu;
mod lanes;
mod memory;
#[cfg(target_arch = "nvptx64")]
mod nvptx;
mod quad;
mod tensor;

#[cfg(not(target_arch = "nvptx64"))]
use cpu as target;
#[cfg(target_arch = "nvptx64")]
use nvptx as target;

#[cfg(not(target_arch = "nvptx64"))]
pub use cpu::{CpuLaunch, run_on_cpu, workspace_bytes};
pub(crate) use lanes::{F32, Mask, lane, sqrt};
pub use memory::Span;
pub(crate) use memory::{Shared, Table};
pub(crate) use quad::Quad;
pub(crate) use target::{Block, entry_point};
pub use tensor::{Dtype, Tensor};

/// Lanes in a warp.
pub const WARP: u32 = 32;

/// Floats that a warp moves in one access: four for each lane.
pub(crate) const PASS: u32 = 4 * WARP;

/// Where each pass over `len` floats starts.
#[inline(always)]
pub(crate) fn passes(len: u32) -> impl Iterator<Item = u32> {
    (0..len.div_ceil(PASS)).map(|pass| pass * PASS)
}

/// What every block of a launch runs.
pub trait Kernel {
    /// The launch's one argument.
    type Params;

    /// The work of one block.
    fn run(block: &mut Block, params: &Self::Params);
}

/// Warps of a block that share a job.
///
/// Each crew has a loop of its own on the GPU, so a thread needs registers for one job only.
pub(crate) trait Crew {
    /// What each warp keeps in registers from one phase to the next.
    type Registers: Default;

    /// The work of the crew's warp number `warp` between two barriers.
    fn phase(&self, phase: u32, warp: u32, registers: &mut Self::Registers);
}
