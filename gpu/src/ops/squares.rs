//! The sum of squares behind an RMS norm, shared so that a fused norm has the bits of a separate one.
//!
//! # Order of sums
//!
//! A row is cut into stretches of 512 elements. Within one, four number i belongs to class i mod 32.
//! Each class adds up its squares in rising order, by fused multiply-add from zero, and a balanced
//! tree joins the classes, neighbours first. The stretches' sums are then joined in the same way, as
//! 32 classes of single numbers. For one stretch, this is the order of the fused step.

use crate::simt::{Elements, F32, Loading, PASS, Quad, Shared, WARP, lane, sqrt};

/// Passes in a stretch.
pub const PASSES: usize = 4;

/// Elements in a stretch.
pub const STRETCH: u32 = PASSES as u32 * PASS;

/// Starts to load stretch number `stretch` of a row. What lies past the end is zero.
#[inline(always)]
pub fn load(row: Elements, stretch: u32) -> [Loading; PASSES] {
    let start = (stretch * STRETCH).min(row.len());
    row.part(start, row.len() - start).load_passes()
}

/// What `load` fetched.
#[inline(always)]
pub fn widen(loading: &[Loading; PASSES]) -> [Quad; PASSES] {
    let mut passes = [Quad::default(); PASSES];
    for pass in 0..PASSES {
        passes[pass] = loading[pass].widen();
    }
    passes
}

/// The sum of a stretch's squares.
#[inline(always)]
pub fn of_stretch(passes: &[Quad; PASSES]) -> f32 {
    let mut sum = F32::splat(0.0);
    for pass in 0..PASSES {
        sum = passes[pass].dot(passes[pass], sum);
    }
    sum.sum()
}

/// The sum over a row, from that of each stretch.
#[inline(always)]
pub fn total(stretches: Shared) -> f32 {
    let (mut sum, mut start) = (stretches.pick(lane()), WARP);
    while start < stretches.len() {
        (sum, start) = (sum + stretches.pick(lane() + start), start + WARP);
    }
    sum.sum()
}

/// r for a row of `len`. The norm is then (x·r)·(weight + shift). An overflow of `squares` gives
/// zero, so the caller checks it.
#[inline(always)]
pub fn inverse_rms(squares: f32, len: u32, eps: f32) -> f32 {
    1.0 / sqrt(squares / len as f32 + eps)
}
