//! The ops that carry state from token to token, and the gate that feeds one of them.
//!
//! In each, a task is one warp's piece of one sequence's state. The warp loads it once, takes the
//! launch's tokens in order with the piece in registers, and stores it once. So any split of the
//! tokens over launches gives the same bits, and no warp waits for another.

mod convolve;
mod decay_gate;
mod delta_update;
mod keep;
mod mamba2;
pub mod rho;
mod tile;
mod tiling;
mod visits;

pub use convolve::Convolve;
pub use decay_gate::DecayGate;
pub use delta_update::DeltaUpdate;
pub use keep::Keep;
pub use mamba2::Mamba2;
pub use tiling::{MAX_WHOLE_LINE, Tiling};

use core::ops::Range;

use crate::op::Context;
use crate::simt::{Quad, Span, lane};

/// Warps in a block of these ops' own entry points. Small blocks spread over more SMs.
const WARPS: u32 = 4;

/// The rows of a sequence's tokens.
#[inline(always)]
fn rows_of(cx: &Context, sequence: u32) -> Range<u32> {
    sequence * cx.tokens()..(sequence + 1) * cx.tokens()
}

/// `len` floats from `start` on, in a row of an f32 operand whose rows are aligned: a bank of a
/// state, or an op's own scratch.
#[inline(always)]
fn floats(cx: &Context, operand: u32, row: u32, start: u32, len: u32) -> Span<f32> {
    let row_start = u64::from(row) * u64::from(cx.operand(operand).row_stride);
    cx.flat(operand).part(row_start + u64::from(start), len)
}

/// The first `len` elements of a pass, and zeros after them. What is not stored must not fail a check.
#[inline(always)]
fn first(len: u32, mut pass: Quad) -> Quad {
    for i in 0..4 {
        pass.0[i] = ((lane() << 2) + i as u32).less_than(len).select(pass.0[i], 0.0);
    }
    pass
}
