//! The third op: adds up the parts, and rounds each gradient to its type.
//!
//! A task is one head of a token's dq, 128 elements of its dv, or one head of a sequence's gradient
//! of the decay.

use super::{D_DECAY, D_Q, D_V, Plane, Q, Sweeps};
use crate::op::{Context, Op};
use crate::ops::recurrent::{WARPS, first};
use crate::simt::{F32, PASS, Quad, Span, passes};

/// The op. It reads q and the last two of scratch, and writes the gradients.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Gather(pub Sweeps);

impl Gather {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn query(&self, cx: &Context, row: u32, head: u32) {
        let (sweeps, tiling) = (&self.0, &self.0.tiling);
        let (q, mut recalled) = (tiling.along(cx, Q, row, head), F32::splat(0.0));
        for start in passes(q.len()) {
            let read = add_up(sweeps.parts(cx, row, Plane::Read, head), tiling.width(), start);
            recalled = q.pass(start).load().widen().dot(read, recalled);
        }
        let by_total = sweeps.inverse_total(cx, row, head) * recalled.sum();
        for start in passes(q.len()) {
            let sum = add_up(sweeps.parts(cx, row, Plane::Sum, head), tiling.width(), start);
            let out = tiling.along(cx, D_Q, row, head).pass(start);
            cx.check(row, out.store_checked(first(out.len(), sum - by_total)));
        }
    }

    #[inline(always)]
    fn value(&self, cx: &Context, row: u32, start: u32) {
        let sum = add_up(self.0.value_parts(cx, row), self.0.value_width(), start);
        cx.check(row, cx.row(D_V, row, 0, self.0.tiling.lines()).pass(start).store_checked(sum));
    }

    #[inline(always)]
    fn decay(&self, cx: &Context, sequence: u32, head: u32) {
        let out = self.0.tiling.along(cx, D_DECAY, sequence, head);
        for start in passes(out.len()) {
            let sum = add_up(self.0.decay_parts(cx, sequence, head), self.0.tiling.width(), start);
            cx.check(sequence * cx.tokens(), out.pass(start).store_checked(sum));
        }
    }
}

/// The sum of the pass from `start` on, over `parts` that are each `width` long.
#[inline(always)]
fn add_up(mut parts: Span<f32>, width: u32, start: u32) -> Quad {
    let mut sum = Quad::default();
    while parts.len() > 0 {
        sum = sum + parts.part(0u32, width).pass(start).load();
        parts = parts.part(width, parts.len() - width);
    }
    sum
}

impl Op for Gather {
    const WARPS: u32 = WARPS;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        (sequences * tokens * self.0.tiling.heads()).div_ceil(WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let Sweeps { tiling, value_passes, .. } = &self.0;
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(cx.rows() * tiling.heads()), warp) {
                let (row, head) = tiling.split_heads(task);
                self.query(cx, row, head);
            }
            for task in cx.turns(cx.share.of(cx.rows() * value_passes.get()), warp) {
                let (row, pass) = value_passes.split(task);
                self.value(cx, row, pass * PASS);
            }
            for task in cx.turns(cx.share.of(cx.sequences() * tiling.heads()), warp) {
                let (sequence, head) = tiling.split_heads(task);
                self.decay(cx, sequence, head);
            }
        }
    }
}
