//! The first op: ẽ = e/Z. A task is one head of one token.

use super::{D_CONTEXT, Sweeps};
use crate::op::{Context, Op};
use crate::ops::recurrent::WARPS;
use crate::simt::passes;

/// The op. It reads q and e, and writes the first scratch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Scale(pub Sweeps);

impl Scale {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }
}

impl Op for Scale {
    const WARPS: u32 = WARPS;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        (sequences * tokens * self.0.tiling.heads()).div_ceil(WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let (sweeps, tiling) = (&self.0, &self.0.tiling);
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(cx.rows() * tiling.heads()), warp) {
                let (row, head) = tiling.split_heads(task);
                let e = cx.row(D_CONTEXT, row, head * tiling.lines(), tiling.lines());
                let inverse_total = sweeps.inverse_total(cx, row, head);
                for start in passes(e.len()) {
                    let scaled = e.pass(start).load().widen() * inverse_total;
                    sweeps.scaled(cx, row, head).pass(start).store(scaled);
                    cx.check(row, scaled.is_finite());
                }
            }
        }
    }
}
