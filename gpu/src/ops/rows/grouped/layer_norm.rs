//! LayerNorm.
//!
//! ```text
//! output = (x − mean)/√(variance + eps)·w + bias
//! ```
//!
//! Σx² would cancel against a large mean, and one f32 cannot even hold such a mean closely enough.
//! So each stretch sums d = x − p and d² around a pivot p near its own mean. These sums are then
//! moved to one pivot for the row, and the mean is that pivot plus a small rest.

use super::{Formula, INPUT, OUTPUT, OWN_INPUT, Place, Summaries, WEIGHT, numbers, sum};
use crate::op::Context;
use crate::ops::rows::padded;
use crate::ops::squares::{self, PASSES};
use crate::simt::{F32, Mask, PASS, Quad, sqrt};

/// An optional vector.
const BIAS: u32 = OWN_INPUT;

/// The constant in the formula.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct LayerNorm {
    pub eps: f32,
}

/// The plane is x. A summary is p, Σd, Σd² and the number of elements. The conclusion is the row's
/// pivot, the rest of its mean, and the reciprocal of the root.
impl Formula for LayerNorm {
    const PLANES: usize = 1;

    #[inline(always)]
    fn read(&self, cx: &Context, place: Place) -> ([Quad; 2], Mask) {
        let x = place.of(cx, INPUT).load();
        place.prefetch(cx, BIAS);
        ([x.widen(), Quad::default()], Mask::splat(true))
    }

    #[inline(always)]
    fn summarise([x, _]: &[[Quad; PASSES]; 2], len: u32) -> Quad {
        let (pivot, mut d) = (sum(x) / len as f32, *x);
        for pass in 0..PASSES {
            d[pass] = padded(x[pass] - pivot, len.saturating_sub(pass as u32 * PASS), 0.0);
        }
        numbers([pivot, sum(&d), squares::of_stretch(&d), len as f32])
    }

    #[inline(always)]
    fn conclude(&self, summaries: Summaries, len: u32) -> Quad {
        let share = 1.0 / len as f32;
        let [mut pivots, mut sums, mut squares] = [F32::splat(0.0); 3];
        for round in 0..summaries.rounds() {
            let [pivot, _, _, count] = summaries.take(round).0;
            pivots = pivot.mul_add(count, pivots);
        }
        let pivot = pivots.sum() * share;
        for round in 0..summaries.rounds() {
            let [own_pivot, sum, square, count] = summaries.take(round).0;
            let offset = own_pivot - pivot;
            let moved = offset.mul_add(count, sum);
            sums = sums + moved;
            squares = squares + offset.mul_add(sum + moved, square);
        }
        let rest = sums.sum() / len as f32;
        let variance = squares.sum() * share - rest * rest;
        // An overflow must not end as an innocent zero.
        let scale =
            if variance.is_finite() { 1.0 / sqrt(variance.abs() + self.eps) } else { f32::NAN };
        numbers([pivot, rest, scale, 0.0])
    }

    #[inline(always)]
    fn write(&self, cx: &Context, place: Place, [x, _]: [Quad; 2], conclusion: Quad) -> Mask {
        let (weight, bias) = (place.load_vector(cx, WEIGHT), place.load_vector(cx, BIAS));
        let [pivot, rest, scale, _] = conclusion.0;
        let weight = if cx.has(WEIGHT) { weight.widen() } else { Quad::splat(1.0) };
        place.store(cx, OUTPUT, ((x - pivot - rest) * scale).mul_add(weight, bias.widen()))
    }
}
