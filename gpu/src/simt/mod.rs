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
mod scatter;
mod sheet;
mod tensor;
mod tiles;
mod words;

#[cfg(not(target_arch = "nvptx64"))]
use cpu as target;
#[cfg(target_arch = "nvptx64")]
use nvptx as target;

#[cfg(not(target_arch = "nvptx64"))]
pub use cpu::{
    BLOCKS_MAY_OVERLAP, CpuLaunch, RunBlock, Workers, run_on_cpu, with_standard_floats,
    workspace_bytes,
};
#[cfg(not(target_arch = "nvptx64"))]
pub(crate) use cpu::{call_routine, register_bytes};
pub(crate) use lanes::{F32, Mask, U32, lane, sqrt};
pub use memory::Span;
pub(crate) use memory::{FloatView, Shared, Table};
pub(crate) use quad::{Quad, each};
pub(crate) use scatter::{NOWHERE, Patch, Spot};
pub(crate) use sheet::{Cells, Reader, Sheet, await_fetches};
pub(crate) use target::{
    Block, COPIES_IN_BACKGROUND, Kept, LOADS_MAY_RACE, PREFILLS_ON_TILES, STARTS_EARLY,
    entry_point, perform, routine, specialised,
};
pub use tensor::{Dtype, Tensor};
pub(crate) use tensor::{Elements, Loading};
pub(crate) use tiles::{Side, Sums, TILE, TILE_LEN, Tile, own_column, own_row};
pub(crate) use words::with_known;

/// Lanes in a warp.
pub const WARP: u32 = 32;

/// Floats that a warp moves in one access: four for each lane.
pub(crate) const PASS: u32 = 4 * WARP;

/// A line of the L2 cache.
pub(crate) const LINE_BYTES: u32 = 128;

/// The most floats in one `Shared::start_copy`.
const MAX_COPY: u32 = 2048;

/// The most bytes in one `Span::sum_words`: 64 registers of each lane.
pub(crate) const MAX_SUMMED_BYTES: u32 = 8 << 10;

/// Where each pass over `len` floats starts.
#[inline(always)]
pub(crate) fn passes(len: u32) -> impl Iterator<Item = u32> {
    (0..len.div_ceil(PASS)).map(|pass| pass * PASS)
}

/// `0..count`, for a loop that is too long to be worth unrolling.
#[inline(always)]
pub(crate) fn rolled(count: u32) -> core::ops::Range<u32> {
    0..target::opaque(count)
}

/// The first `count` lanes, for a loop in which each works by itself on plain values. It may use
/// `Span::read`, `Shared::write` and tables, but nothing that takes a warp.
#[inline(always)]
pub(crate) fn each_lane(count: u32) -> impl Iterator<Item = u32> {
    target::each_lane(count)
}

/// Waits until the launch ahead in the stream has ended, where a block can start before that.
///
/// Until then a warp may only prefetch, and read what tells it where. Past the first barrier all
/// warps are safe if one has waited.
#[inline(always)]
pub(crate) fn await_launch_ahead() {
    target::await_launch_ahead();
}

/// Waits for this warp's calls of `Shared::start_copy`.
#[inline(always)]
pub(crate) fn await_copies() {
    target::await_copies();
}

/// What every block of a launch runs.
pub trait Kernel {
    /// The launch's one argument.
    type Params;

    /// The work of one block.
    fn run(&self, block: &Block, params: &Self::Params);
}

/// A part of a kernel that does arithmetic. [`perform`] inlines it on the GPU. On the CPU it is a
/// function of its own, with a copy for each set of vector instructions.
pub(crate) trait Work<Argument> {
    fn work(&self, argument: &Argument);
}

/// Warps of a block that have the same role.
///
/// Each crew has a loop of its own on the GPU, so a thread needs registers for one role only. A
/// block's crews are listed as `(first, (second, ()))`, and take its warps in that order.
pub(crate) trait Crew {
    /// What each warp keeps in registers from one phase to the next.
    type Registers;

    fn warps(&self) -> u32;

    /// What the crew's warp number `warp` does before the first barrier.
    fn start(&self, warp: u32) -> Self::Registers;

    /// Its work after each barrier.
    fn phase(&self, phase: u32, warp: u32, registers: &mut Self::Registers);
}
