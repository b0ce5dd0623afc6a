//! From each route's inputs to f16 in the scratch. A warp takes a route, and reads it twice.
//!
//! Nothing is checked here. An input that is not finite makes every sum so.

use super::{ROW_LEN, factors, gain, inputs, routes, stages};
use crate::math::quick;
use crate::op::{Context, MAX_WARPS, Op};
use crate::ops::linear::{Linear, NORM_WEIGHT, X};
use crate::simt::{Dtype, F32, PASS, Quad, Spot, Tensor, U32, lane, routine, specialised};

/// Passes that a warp loads at once.
const PASSES: usize = 8;
const STRETCH: u32 = PASSES as u32 * PASS;

/// Inputs in a stage: half of a pass.
const WIDTH: u32 = 2 * ROW_LEN;

/// The sum of a route's magnitudes becomes at least 2 to this power, and less than twice that. So none
/// overflows, and even of 2¹⁶ inputs the mean is far above the smallest normal f16.
const SUM_EXPONENT: u32 = 14;

/// The op that readies the inputs.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Narrow(pub Linear);

impl Narrow {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn narrow(&self, cx: &Context, route: u32, is_normed: bool) {
        let (op, stretches) = (&self.0, self.0.layout.inputs.div_ceil(STRETCH));
        let (mut squares, mut magnitudes) = (Quad::default(), Quad::default());
        for stretch in 0..stretches {
            let [plain, weighted] = self.load(cx, route, stretch * STRETCH, is_normed);
            for i in 0..PASSES {
                squares = plain[i].mul_add(plain[i], squares);
                for j in 0..4 {
                    magnitudes.0[j] = magnitudes.0[j] + weighted[i].0[j].abs();
                }
            }
        }
        let total = |sums: Quad| sums.dot(1.0.into(), F32::splat(0.0)).sum();
        // Both the scale and its inverse must be normal numbers.
        let exponent =
            (total(magnitudes).to_bits() >> 23 & 0xff).max(SUM_EXPONENT + 1) - SUM_EXPONENT;
        let (scale, mut factor) =
            (f32::from_bits((254 - exponent) << 23), f32::from_bits(exponent << 23));
        if is_normed {
            factor *= quick::inverse_norm(total(squares) / op.layout.inputs as f32, op.eps);
        }
        factors(op, cx, route, 1)
            .set(0, (factor * (1.0 / gain(op.layout.bits, op.layout.dtype))).to_bits());

        for start in (0..stretches).map(|stretch| stretch * STRETCH) {
            let [_, mut weighted] = self.load(cx, route, start, is_normed);
            for i in 0..PASSES {
                weighted[i] = weighted[i] * scale;
            }
            let (stage, stage_len) = (start / WIDTH, routes(op, cx) * ROW_LEN);
            let count = (stages(op) - stage).min(STRETCH / WIDTH);
            let bytes = inputs(op, cx, (stage, route), (count - 1) * stage_len + ROW_LEN).cast();
            let rows = Tensor { bytes, row_stride: 2 * stage_len, dtype: Dtype::F16 };
            let spot = |pass| ((lane() >> 4) + 2 * pass as u32, (lane() & 15) * 4, 0);
            _ = rows.patch((0, count), (0, WIDTH)).store(spot, weighted);
        }
    }

    /// A stretch as it is, and times the norm's weight.
    #[inline(always)]
    fn load(&self, cx: &Context, route: u32, start: u32, is_normed: bool) -> [[Quad; PASSES]; 2] {
        routine!({
            let (op, (row, place)) = (&self.0, self.0.routes.split(route));
            let (len, mut weighted) = (op.layout.inputs - start, [Quad::default(); PASSES]);
            if is_normed {
                let weight =
                    Tensor { bytes: cx.flat(NORM_WEIGHT), row_stride: 0, dtype: Dtype::F32 };
                weighted = weight.patch((0, 1), (start, len)).load(spot);
            }
            let plain: [Quad; PASSES] =
                cx.operand(X).patch((row, 1), (place * op.route_step + start, len)).load(spot);
            for i in 0..PASSES {
                weighted[i] =
                    if is_normed { plain[i] * (weighted[i] + op.shift) } else { plain[i] };
            }
            [plain, weighted]
        })
    }
}

#[inline(always)]
fn spot(pass: usize) -> Spot {
    (U32::splat(0), lane() * 4, pass as u32 * PASS)
}

impl Op for Narrow {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, _sequences: u32, tokens: u32) -> u32 {
        (tokens * self.0.routes.get()).div_ceil(Self::WARPS / 2)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for warp in cx.phase() {
            for route in cx.turns(cx.share.of(routes(&self.0, cx)), warp) {
                specialised!(is_normed = cx.has(NORM_WEIGHT), [true, false] => self.narrow(cx, route, is_normed));
            }
        }
    }
}
