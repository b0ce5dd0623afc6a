//! The backward pass of RMSNorm with its gate after. With e the output's gradient:
//!
//! ```text
//! n = y·r        d = e·(w + shift)·gate(z)
//! dy = (d − n·r·(Σ d·y)/N)·r        dz = e·n·(w + shift)·gate′(z)        dw = Σ e·n·gate(z)
//! ```
//!
//! The sum in dw crosses groups and tokens. This op writes its terms, and `sums` adds them up.

use super::rms_norm::{Gate, RmsNorm};
use super::{Formula, GATE, INPUT, OUTPUT, OWN_INPUT, OWN_OUTPUT, Place, Summaries, numbers};
use crate::math::sigmoid;
use crate::op::Context;
use crate::ops::squares::{self, PASSES};
use crate::simt::{F32, Mask, Quad, each};

/// The input e. The op's `OUTPUT` is dy.
pub(super) const OUTPUT_GRADIENT: u32 = OWN_INPUT;
/// An optional output: dz.
const GATE_GRADIENT: u32 = OWN_OUTPUT;
/// An optional output: the terms of dw.
pub(super) const WEIGHT_TERMS: u32 = OWN_OUTPUT + 1;

/// The formula, for a norm whose gate does not come before.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RmsNormBackward(pub RmsNorm);

/// One pass of all that belongs to the output's side.
pub(super) struct Upstream {
    e: Quad,
    pub z: Quad,
    /// w + shift.
    weight: Quad,
    /// σ(z).
    open: Quad,
    /// gate(z).
    gate: Quad,
}

impl Upstream {
    #[inline(always)]
    pub fn d(&self) -> Quad {
        self.e * self.weight * self.gate
    }
}

impl RmsNormBackward {
    #[inline(always)]
    pub(super) fn upstream(&self, cx: &Context, place: Place) -> Upstream {
        let (e, z) = (place.of(cx, OUTPUT_GRADIENT).load(), place.load_optional(cx, GATE));
        let weight = self.0.load_weight(cx, place);
        let (e, z, weight) = (e.widen(), z.widen(), weight.widen() + self.0.shift);
        let open = each!(sigmoid(z));
        let gate =
            if self.0.gate == Gate::None { Quad::splat(1.0) } else { self.0.activate(z, open) };
        Upstream { e, z, weight, open, gate }
    }

    /// r and r·(Σ d·y)/N, from a group's Σy² and Σ d·y.
    #[inline(always)]
    pub(super) fn conclusion(&self, squares: f32, products: f32) -> Quad {
        let r = self.0.inverse_rms(squares);
        numbers([r, r * (products / self.0.divisor as f32), 0.0, 0.0])
    }

    /// Writes a pass of dy and dz. Returns the terms of dw, and whether what it wrote is finite.
    #[inline(always)]
    pub(super) fn write_gradients(
        &self,
        cx: &Context,
        place: Place,
        y: Quad,
        upstream: &Upstream,
        conclusion: Quad,
    ) -> (Quad, Mask) {
        let Upstream { e, z, weight, open, gate } = *upstream;
        let [r, overlap, ..] = conclusion.0;
        let n = y * r;
        let mut sound = place.store(cx, OUTPUT, n.mul_add(-overlap, upstream.d()) * r);
        if cx.has(GATE_GRADIENT) {
            // 1 − σ(z) would lose the tail.
            let shut = each!(sigmoid(z * -1.0));
            let slope = if self.0.gate == Gate::Silu { z.mul_add(shut, 1.0.into()) } else { shut };
            sound &= place.store(cx, GATE_GRADIENT, e * n * weight * (open * slope));
        }
        (e * n * gate, sound)
    }
}

/// The planes are y and d. A summary is Σy² and Σ d·y.
impl Formula for RmsNormBackward {
    const PLANES: usize = 2;

    #[inline(always)]
    fn read(&self, cx: &Context, place: Place) -> ([Quad; 2], Mask) {
        let (y, upstream) = (place.of(cx, INPUT).load(), self.upstream(cx, place));
        ([y.widen(), upstream.d()], upstream.z.is_finite())
    }

    #[inline(always)]
    fn summarise([y, d]: &[[Quad; PASSES]; 2], _len: u32) -> Quad {
        let mut products = F32::splat(0.0);
        for pass in 0..PASSES {
            products = d[pass].dot(y[pass], products);
        }
        numbers([squares::of_stretch(y), products.sum(), 0.0, 0.0])
    }

    #[inline(always)]
    fn conclude(&self, summaries: Summaries, _len: u32) -> Quad {
        self.conclusion(summaries.total(0), summaries.total(1))
    }

    #[inline(always)]
    fn write(&self, cx: &Context, place: Place, [y, _]: [Quad; 2], conclusion: Quad) -> Mask {
        // More planes would not fit, and these come from the cache now.
        let upstream = self.upstream(cx, place);
        let (terms, sound) = self.write_gradients(cx, place, y, &upstream, conclusion);
        if cx.has(WEIGHT_TERMS) { sound & place.store(cx, WEIGHT_TERMS, terms) } else { sound }
    }
}
