//! The ops that work along rows, without state or matrices.

mod elementwise;
mod grouped;
mod sums;
mod top_k;

pub use elementwise::{Elementwise, Function};
pub use grouped::{
    Gate, Grouped, Groups, HeadsBackward, LayerNorm, RmsNorm, RmsNormBackward, Role, Softmax,
};
pub use sums::{Axis, Sums};
pub use top_k::TopK;

use crate::simt::{Elements, F32, PASS, Quad, WARP, lane};

/// The first `len` elements of a pass, and `padding` in the place of the others.
#[inline(always)]
fn padded(mut pass: Quad, len: u32, padding: f32) -> Quad {
    if len < PASS {
        for i in 0..4 {
            pass.0[i] = ((lane() << 2) + i as u32).less_than(len).select(pass.0[i], padding);
        }
    }
    pass
}

/// What a run has of the `len` elements from `start` on, which may be nothing.
#[inline(always)]
fn clipped(run: Elements, start: u32, len: u32) -> Elements {
    let start = start.min(run.len());
    run.part(start, len.min(run.len() - start))
}

/// The largest element of a pass, which holds no NaN.
#[inline(always)]
pub(crate) fn largest(pass: Quad) -> f32 {
    let [a, b, c, d] = pass.0;
    largest_among(a.max(b).max(c.max(d)), WARP).uniform()
}

/// For each lane, the largest value in its aligned group of `lanes`, a power of two.
#[inline(always)]
fn largest_among(mut value: F32, lanes: u32) -> F32 {
    for level in 0..WARP.ilog2() {
        if 1 << level < lanes {
            value = value.max(value.swap(1 << level));
        }
    }
    value
}

/// The larger of each pair of elements.
#[inline(always)]
pub(super) fn larger(mut a: Quad, b: Quad) -> Quad {
    for i in 0..4 {
        a.0[i] = a.0[i].max(b.0[i]);
    }
    a
}
