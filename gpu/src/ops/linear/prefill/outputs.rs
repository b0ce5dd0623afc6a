//! From a tile's totals for a turn to its outputs: the bias, the gating and the residual.

use super::scratch::{OCTET, OCTETS, TURN};
use super::terms::Sums;
use crate::op::Context;
use crate::ops::linear::layout::LANES;
use crate::ops::linear::outputs::MINUS_ZERO;
use crate::ops::linear::{BIAS, Linear, OUTPUT, RESIDUAL, TILE_ROWS, UP_BIAS};
use crate::simt::{Elements, F32, Mask, Tensor, U32, lane, routine};

/// A lane's outputs.
const COUNT: usize = 4 * OCTETS as usize;

/// The outputs of one tile for one turn.
struct Patch {
    first_row: u32,
    rows: u32,
    first_token: u32,
    tokens: u32,
}

impl Patch {
    /// From its first element in a buffer to its last.
    #[inline(always)]
    fn within(&self, buffer: Tensor) -> Elements {
        let len = (self.tokens - 1) * buffer.row_stride + self.rows;
        buffer.part(self.first_token, self.first_row, len)
    }

    /// Where in that a lane has output number `i`, or past the end if that does not exist.
    #[inline(always)]
    fn place(&self, buffer: Tensor, i: usize) -> U32 {
        let (row, token) = own(i);
        let exists = row.less_than(self.rows) & token.less_than(self.tokens);
        exists.select_bits(token * buffer.row_stride + row, u32::MAX)
    }

    /// For each of a lane's two rows. Zeros, if there is no such vector.
    #[inline(always)]
    fn biases(&self, cx: &Context, operand: u32) -> [F32; 2] {
        if !cx.has(operand) {
            return [F32::splat(0.0); 2];
        }
        let all = cx.flat::<u32>(operand).part(self.first_row, self.rows);
        [F32::from_bits(all.pick(own(0).0)), F32::from_bits(all.pick(own(2).0))]
    }
}

/// The row and the token of a lane's output number `i`.
#[inline(always)]
fn own(i: usize) -> (U32, U32) {
    let i = i as u32;
    ((lane() >> 2) + i / 2 % 2 * LANES, (lane() & 3) * 2 + (i / 4 * OCTET + i % 2))
}

/// `totals` are those of the last side, and `gates` those of the first if there are two.
#[inline(always)]
pub(super) fn finish(
    op: &Linear,
    cx: &Context,
    tile: u32,
    turn: u32,
    totals: Sums,
    gates: Option<Sums>,
) {
    routine!({
        let (first_row, first_token) = (tile * TILE_ROWS, turn * TURN);
        let (rows, tokens) =
            (TILE_ROWS.min(op.layout.outputs - first_row), TURN.min(cx.tokens() - first_token));
        let patch = Patch { first_row, rows, first_token, tokens };
        let (residual, output) = (cx.operand(RESIDUAL), cx.operand(OUTPUT));

        let mut residuals = [U32::splat(MINUS_ZERO); COUNT];
        if cx.has(RESIDUAL) {
            for i in 0..COUNT {
                residuals[i] = patch.within(residual).gather(patch.place(residual, i));
            }
        }
        let (biases, up_biases) = (patch.biases(cx, BIAS), patch.biases(cx, UP_BIAS));
        let (firsts, mut all_sound) = (gates.unwrap_or(totals), Mask::splat(true));
        for i in 0..COUNT {
            let mut y = biases[i / 2 % 2] + firsts[i / 4].0[i % 4];
            let mut sound = y.is_finite();
            if gates.is_some() {
                let up = up_biases[i / 2 % 2] + totals[i / 4].0[i % 4];
                sound &= up.is_finite();
                y = op.gating.of(y, up);
            }
            let (y, place) = (y + residual.dtype.widen(residuals[i]), patch.place(output, i));
            patch.within(output).scatter(place, output.dtype.narrow(y));
            all_sound &=
                sound & y.abs().less_than(output.dtype.overflow()) | place.equals(u32::MAX);
        }
        cx.check(first_token, all_sound);
    })
}
