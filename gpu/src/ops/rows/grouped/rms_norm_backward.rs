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
const OUTPUT_GRADIENT: u32 = OWN_INPUT;
/// An optional output: dz.
const GATE_GRADIENT: u32 = OWN_OUTPUT;
/// An optional output: the terms of dw.
const WEIGHT_TERMS: u32 = OWN_OUTPUT + 1;

/// The formula, for a norm whose gate does not come before.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RmsNormBackward(pub RmsNorm);

/// One pass of the inputs that belong to the output's side.
struct Upstream {
    e: Quad,
    z: Quad,
    /// w + shift.
    weight: Quad,
}

impl RmsNormBackward {
    #[inline(always)]
    fn upstream(&self, cx: &Context, place: Place) -> Upstream {
        let (e, z) = (place.of(cx, OUTPUT_GRADIENT).load(), place.load_optional(cx, GATE));
        let weight = self.0.load_weight(cx, place);
        Upstream { e: e.widen(), z: z.widen(), weight: weight.widen() + self.0.shift }
    }

    /// gate(z), given σ(z).
    #[inline(always)]
    fn gate(&self, z: Quad, sigmoid: Quad) -> Quad {
        if self.0.gate == Gate::None { Quad::splat(1.0) } else { self.0.activate(z, sigmoid) }
    }
}

/// The planes are y and d. A summary is Σy² and Σ d·y, and the conclusion r and r·(Σ d·y)/N.
impl Formula for RmsNormBackward {
    const PLANES: usize = 2;

    #[inline(always)]
    fn read(&self, cx: &Context, place: Place) -> ([Quad; 2], Mask) {
        let y = place.of(cx, INPUT).load();
        let Upstream { e, z, weight } = self.upstream(cx, place);
        ([y.widen(), e * weight * self.gate(z, each!(sigmoid(z)))], z.is_finite())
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
    fn conclude(&self, summaries: Summaries, len: u32) -> Quad {
        let r = self.0.inverse_rms(summaries.total(0));
        numbers([r, r * (summaries.total(1) / len as f32), 0.0, 0.0])
    }

    #[inline(always)]
    fn write(&self, cx: &Context, place: Place, [y, d]: [Quad; 2], conclusion: Quad) -> Mask {
        // Two more planes would not fit, and these come from the cache now.
        let Upstream { e, z, weight } = self.upstream(cx, place);
        let [r, overlap, ..] = conclusion.0;
        let (n, open) = (y * r, each!(sigmoid(z)));
        let mut sound = place.store(cx, OUTPUT, n.mul_add(-overlap, d) * r);
        if cx.has(GATE_GRADIENT) {
            // 1 − σ(z) would lose the tail.
            let shut = each!(sigmoid(z * -1.0));
            let slope = if self.0.gate == Gate::Silu { z.mul_add(shut, 1.0.into()) } else { shut };
            sound &= place.store(cx, GATE_GRADIENT, e * n * weight * (open * slope));
        }
        if cx.has(WEIGHT_TERMS) {
            sound &= place.store(cx, WEIGHT_TERMS, e * n * self.gate(z, open));
        }
        sound
    }
}
