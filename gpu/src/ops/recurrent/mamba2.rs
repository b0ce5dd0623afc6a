//! The Mamba-2 step on a state S of P by N, for each head:
//!
//! ```text
//! Δ = clamp(softplus(dt + dt_bias), time_step_limit)
//! S ← exp(−exp(A_log)·Δ)·S + (Δ·x)·Bᵀ          y = S·C + D·x
//! ```
//!
//! Rows of S are independent, and each is a line of a [tile](super::tile), which also sets the order
//! of the sums. A task is a tile.

use super::decay_gate::rate;
use super::tile::{LoadingAlong, Tile};
use super::tiling::{Place, Tiling};
use super::visits::{self, Visit, Visits};
use super::{WARPS, first, rows_of};
use crate::math::{exp_of_negative, softplus};
use crate::op::{Context, Count, Op};
use crate::simt::{Mask, Quad};

const X: u32 = 0;
const B: u32 = 1;
const C: u32 = 2;
const DT: u32 = 3;
const OUT: u32 = 4;
const STATE: u32 = 5;
const A_LOG: u32 = 6;
const D: u32 = 7;
const DT_BIAS: u32 = 8;

/// The op. Its operands are x, B, C, dt, the output, the state, `A_log`, D and an optional `dt_bias`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Mamba2 {
    /// P whole lines of N for each head.
    pub tiling: Tiling,
    /// Heads that share B and C.
    pub per_group: Count,
    /// The least and the greatest Δ. Neither is negative.
    pub time_step_limit: [f32; 2],
}

/// One head's weights.
struct Weights {
    a_log: f32,
    d: f32,
    dt_bias: f32,
}

impl Mamba2 {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    /// Takes one token. All but dt reaches the output, and so does the new state: whatever in them
    /// is not finite shows there.
    #[inline(always)]
    fn step(&self, cx: &Context, row: u32, place: Place, own: &Weights, state: &mut Tile) -> Mask {
        let (tiling, group) = (&self.tiling, self.per_group.split(place.head).0);
        let dt = cx.row(DT, row, place.head, 1).load_first();
        let x = tiling.by_line(cx, X, row, place).load();
        let b = LoadingAlong::new(tiling.along(cx, B, row, group));
        let c = LoadingAlong::new(tiling.along(cx, C, row, group));

        let (dt, x) = (dt.widen().0[0] + own.dt_bias, x.widen());
        let [least, greatest] = self.time_step_limit;
        let delta = softplus(dt).max(least).min(greatest);
        state.decay([Quad::splat(exp_of_negative(-rate(own.a_log.into()) * delta)); 2]);
        state.add_outer(x * delta, b.widen());
        let out = tiling.by_line(cx, OUT, row, place);
        let y = first(out.len(), x.mul_add(own.d, state.sum_along(c.widen())));
        out.store_checked(y) & dt.is_finite()
    }
}

impl Op for Mamba2 {
    const WARPS: u32 = WARPS;

    fn blocks(&self, sequences: u32, _tokens: u32) -> u32 {
        self.tiling.blocks(sequences)
    }

    #[inline(always)]
    fn prefetch(&self, cx: &Context, warp: u32, warps: u32) {
        visits::prefetch(cx, &self.tiling, STATE, warp, warps);
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for warp in cx.phase() {
            for Visit { place, from, to } in Visits::new(cx, &self.tiling, STATE, warp) {
                let mut state = Tile::load(from, self.tiling.is_wide());
                let weights = Weights {
                    a_log: cx.flat::<f32>(A_LOG).get(place.head),
                    d: cx.flat::<f32>(D).get(place.head),
                    dt_bias: if cx.has(DT_BIAS) {
                        cx.flat::<f32>(DT_BIAS).get(place.head)
                    } else {
                        0.0
                    },
                };
                for row in rows_of(cx, place.sequence) {
                    cx.check(row, self.step(cx, row, place, &weights, &mut state));
                }
                state.store(to);
            }
        }
    }
}
