//! Softmax.
//!
//! ```text
//! output = exp(x − m)/Σ exp(x − m)        m = max x
//! ```
//!
//! Each stretch sums with its own m, and the sums are then scaled to the row's. Minus infinity is a
//! mask and gives zero. A row with nothing else fails.

use super::{Formula, INPUT, OUTPUT, Place, Summaries, numbers, sum};
use crate::math::exp_of_negative;
use crate::op::Context;
use crate::ops::rows::{larger, largest, largest_among, padded};
use crate::ops::squares::PASSES;
use crate::simt::{F32, Mask, PASS, Quad, WARP, each};

/// The formula, which has no constants.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Softmax(pub [f32; 0]);

/// The plane is x. A summary is m and the sum, and the conclusion m and the sum's reciprocal.
impl Formula for Softmax {
    const PLANES: usize = 1;

    #[inline(always)]
    fn read(&self, cx: &Context, place: Place) -> ([Quad; 2], Mask) {
        let x = place.of(cx, INPUT).load().widen();
        // Raised to zero, a mask is finite, while a NaN stays one.
        ([x, Quad::default()], larger(x, Quad::default()).is_finite())
    }

    #[inline(always)]
    fn summarise([x, _]: &[[Quad; PASSES]; 2], len: u32) -> Quad {
        // With a finite m, a stretch that is all masked has a sum of zero and not a NaN.
        let (mut terms, mut most) = (*x, Quad::splat(f32::MIN));
        for pass in 0..PASSES {
            let len = len.saturating_sub(pass as u32 * PASS);
            terms[pass] = padded(x[pass], len, f32::NEG_INFINITY);
            most = larger(most, terms[pass]);
        }
        let most = largest(most);
        for pass in 0..PASSES {
            terms[pass] = each!(exp_of_negative(terms[pass] - most));
        }
        numbers([most, sum(&terms), 0.0, 0.0])
    }

    #[inline(always)]
    fn conclude(&self, summaries: Summaries, _len: u32) -> Quad {
        let (mut most, mut total) = (F32::splat(f32::MIN), F32::splat(0.0));
        for round in 0..summaries.rounds() {
            most = most.max(take(summaries, round).0);
        }
        let most = largest_among(most, WARP).uniform();
        for round in 0..summaries.rounds() {
            let (own_most, sum) = take(summaries, round);
            total = exp_of_negative(own_most - most).mul_add(sum, total);
        }
        numbers([most, 1.0 / total.sum(), 0.0, 0.0])
    }

    #[inline(always)]
    fn write(&self, cx: &Context, place: Place, [x, _]: [Quad; 2], conclusion: Quad) -> Mask {
        let [most, scale, ..] = conclusion.0;
        place.store(cx, OUTPUT, each!(exp_of_negative(x - most)) * scale)
    }
}

/// m and the sum, for each lane. Past the last stretch they are those of one that is all masked.
#[inline(always)]
fn take(summaries: Summaries, round: u32) -> (F32, F32) {
    let [most, sum, ..] = summaries.take(round).0;
    (sum.equals(0.0).select(f32::MIN, most), sum)
}
