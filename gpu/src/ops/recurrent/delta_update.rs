//! The delta rule's update of a state S of K by V, for each value head:
//!
//! ```text
//! S ← diag(exp(ln a))·S       u = β·(v − Sᵀk)       S ← S + k·uᵀ       o = scale·Sᵀq
//! ```
//!
//! Columns of S are independent, and each is a line of a [tile](super::tile), which also sets the
//! order of the sums. A task is a tile.

use super::tile::{LoadingAlong, Tile};
use super::tiling::{Place, Tiling};
use super::visits::{self, Visit, Visits};
use super::{WARPS, rows_of};
use crate::math::exp;
use crate::op::{Context, Count, Op};
use crate::simt::{Mask, Quad, each};

const Q: u32 = 0;
const K: u32 = 1;
const V: u32 = 2;
const LOG_DECAY: u32 = 3;
const BETA: u32 = 4;
const OUT: u32 = 5;
const STATE: u32 = 6;

/// The op. Its operands are q, k, v, ln a, β, the output and the state.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DeltaUpdate {
    /// V whole lines of K for each value head.
    pub tiling: Tiling,
    /// Value heads for each key head.
    pub per_key_head: Count,
    /// The factor of q.
    pub scale: f32,
    /// Whether ln a has one value for each head, and not for each key channel.
    pub decays_by_head: bool,
}

impl DeltaUpdate {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    /// Takes one token. All but ln a reaches the output, and so does the new state: whatever in
    /// them is not finite shows there.
    #[inline(always)]
    fn step(&self, cx: &Context, row: u32, place: Place, state: &mut Tile) -> Mask {
        let (tiling, head) = (&self.tiling, place.head);
        let key_head = self.per_key_head.split(head).0;
        let decays = if self.decays_by_head { 1 } else { tiling.line_len() };
        let log_decay = LoadingAlong::new(cx.row(LOG_DECAY, row, head * decays, decays));
        let k = LoadingAlong::new(tiling.along(cx, K, row, key_head));
        let v = tiling.by_line(cx, V, row, place).load();
        let beta = cx.row(BETA, row, head, 1).load_first();
        let q = LoadingAlong::new(tiling.along(cx, Q, row, key_head));

        let mut log_decay = log_decay.widen();
        if self.decays_by_head {
            log_decay = [Quad::splat(log_decay[0].0[0].of_lane(0.into())); 2];
        }
        let first = each!(exp(log_decay[0]));
        state.decay([first, if tiling.is_wide() { each!(exp(log_decay[1])) } else { first }]);
        let k = k.widen();
        state.add_outer((v.widen() - state.sum_along(k)) * beta.widen().0[0], k);
        let output = state.sum_along(q.widen()) * self.scale;
        let is_stored = tiling.by_line(cx, OUT, row, place).store_checked(output);
        is_stored & log_decay[0].is_finite() & log_decay[1].is_finite()
    }
}

impl Op for DeltaUpdate {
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
                for row in rows_of(cx, place.sequence) {
                    cx.check(row, self.step(cx, row, place, &mut state));
                }
                state.store(to);
            }
        }
    }
}
