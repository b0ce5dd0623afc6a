//! From the means of the values to the output, and the new end of the cache.

use super::{heads, results};
use crate::math::quick::sigmoid;
use crate::op::{Context, MAX_WARPS, Op};
use crate::ops::attention::Merge;
use crate::ops::attention::job::Place;
use crate::ops::attention::merge::{GATE, OUTPUT, SUMS};
use crate::simt::{Mask, each, passes};

/// The op that writes the outputs. A warp takes one head of one token.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Gate(pub Merge);

impl Gate {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn gate(&self, cx: &Context, token: u32, head: u32) -> Mask {
        let (Merge { layout, gate_step, .. }, mut sound) = (&self.0, Mask::splat(true));
        let (means, dim) =
            (results(layout, cx, cx.flat(SUMS), head, (token, 1)), layout.value_dim());
        for start in passes(dim) {
            let mut y = means.pass(start).load();
            if cx.has(GATE) {
                let gate = cx.row(GATE, token, head * gate_step, dim).pass(start).load().widen();
                (y, sound) = (y * each!(sigmoid(gate)), sound & gate.is_finite());
            }
            sound &= cx.row(OUTPUT, token, head * dim, dim).pass(start).store_checked(y);
        }
        sound
    }
}

impl Op for Gate {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, _sequences: u32, tokens: u32) -> u32 {
        (tokens * heads(&self.0.layout)).div_ceil(Self::WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let (last, heads) =
            (Place::of(&self.0.layout, cx, cx.tokens() - 1), heads(&self.0.layout).max(1));
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(cx.tokens() * heads), warp) {
                if !last.fits {
                    cx.fail_as_full(0);
                    break;
                }
                if task == 0 {
                    last.end_cache(cx);
                }
                cx.check(0, self.gate(cx, task / heads, task % heads));
            }
        }
    }
}
