//! RMSNorm in every variant, and the L2 norm.
//!
//! ```text
//! r = 1/√(Σy²/divisor + eps)
//! gate after:   y = x             output = (y·r)·((w + shift)·gate(z))
//! gate before:  y = x·silu(z)     output = (y·r)·(w + shift)
//! ```
//!
//! Without a weight w is zero, so `shift` is the whole factor. The L2 norm is that with a `divisor`
//! of 1.

use super::{Formula, GATE, INPUT, OUTPUT, OWN_OUTPUT, Place, Summaries, WEIGHT, numbers};
use crate::math::sigmoid;
use crate::op::Context;
use crate::ops::squares::{self, PASSES};
use crate::simt::{Loading, Mask, Quad, each};

/// An optional output: r for each group.
const INVERSE_RMS: u32 = OWN_OUTPUT;

/// What z does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Gate {
    /// There is none.
    None,
    /// σ(z) multiplies the output.
    Sigmoid,
    /// silu(z) multiplies the output.
    Silu,
    /// silu(z) multiplies the input.
    SiluBefore,
}

/// The constants in the formula.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct RmsNorm {
    pub divisor: u32,
    pub eps: f32,
    pub shift: f32,
    pub gate: Gate,
    /// Whether the weight is as wide as a group, and not as the row.
    pub shares_weight: bool,
}

impl RmsNorm {
    /// Starts to load a pass of w.
    #[inline(always)]
    pub(super) fn load_weight(&self, cx: &Context, place: Place) -> Loading {
        let column = if self.shares_weight { place.start } else { place.column };
        Place { column, ..place }.load_vector(cx, WEIGHT)
    }

    /// gate(z), given σ(z).
    #[inline(always)]
    pub(super) fn activate(&self, z: Quad, sigmoid: Quad) -> Quad {
        if self.gate == Gate::Sigmoid { sigmoid } else { z * sigmoid }
    }

    /// r, or a NaN if the squares have overflowed, where it would be an innocent zero.
    #[inline(always)]
    pub(super) fn inverse_rms(&self, squares: f32) -> f32 {
        let r = squares::inverse_rms(squares, self.divisor, self.eps);
        if squares.is_finite() { r } else { f32::NAN }
    }
}

/// The planes are y and its last factor. A summary is Σy², and the conclusion r.
impl Formula for RmsNorm {
    const PLANES: usize = 2;

    #[inline(always)]
    fn read(&self, cx: &Context, place: Place) -> ([Quad; 2], Mask) {
        let (x, z) = (place.of(cx, INPUT).load(), place.load_optional(cx, GATE));
        let weight = self.load_weight(cx, place);
        let (x, factor) = (x.widen(), weight.widen() + self.shift);
        if self.gate == Gate::None {
            return ([x, factor], Mask::splat(true));
        }
        let z = z.widen();
        let gate = self.activate(z, each!(sigmoid(z)));
        let is_before = self.gate == Gate::SiluBefore;
        (if is_before { [x * gate, factor] } else { [x, factor * gate] }, z.is_finite())
    }

    #[inline(always)]
    fn summarise([y, _]: &[[Quad; PASSES]; 2], _len: u32) -> Quad {
        numbers([squares::of_stretch(y), 0.0, 0.0, 0.0])
    }

    #[inline(always)]
    fn conclude(&self, summaries: Summaries, _len: u32) -> Quad {
        Quad::splat(self.inverse_rms(summaries.total(0)))
    }

    #[inline(always)]
    fn write(&self, cx: &Context, place: Place, [y, factor]: [Quad; 2], r: Quad) -> Mask {
        let mut sound = place.store(cx, OUTPUT, y * r * factor);
        if cx.has(INVERSE_RMS) && place.start == 0 {
            sound &= cx.row(INVERSE_RMS, place.row, place.group, 1).store_checked(r);
        }
        sound
    }
}
