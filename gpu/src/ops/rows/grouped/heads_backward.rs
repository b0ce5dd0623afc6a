//! The backward pass of RMSNorm for heads of at most one pass that share a weight, as in a delta-rule
//! layer.
//!
//! A task is a row. Its heads are cut into eight runs, and a warp takes a run, one head at a time and
//! all in registers. Each run adds up its terms of dw in rising order, and then the runs are added, so
//! only one head's width of terms goes to memory.

use super::rms_norm_backward::{OUTPUT_GRADIENT, WEIGHT_TERMS};
use super::{GATE, Groups, INPUT, Place, RmsNormBackward};
use crate::op::{Context, Op};
use crate::ops::rows::sums::sum_of_passes;
use crate::simt::{F32, Mask, PASS, Quad};

const RUNS: u32 = 8;

/// The op.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HeadsBackward {
    /// The heads.
    pub groups: Groups,
    /// What is worked out.
    pub formula: RmsNormBackward,
}

impl HeadsBackward {
    /// The widest head.
    pub const MAX_LEN: u32 = PASS;

    #[inline(always)]
    pub(crate) const fn shared_len(&self) -> u32 {
        RUNS * PASS
    }

    /// `count` heads of a row, from `first` on.
    #[inline(always)]
    fn place(&self, row: u32, first: u32, count: u32) -> Place {
        let len = self.groups.len;
        Place { row, group: first, start: 0, column: first * len, len: count * len }
    }

    /// Writes a run's gradients. Returns the sum of its terms.
    #[inline(always)]
    fn take_run(&self, cx: &Context, row: u32, run: u32) -> Quad {
        let heads = self.groups.tasks_in_row.get();
        let (first, end) = (heads * run / RUNS, heads * (run + 1) / RUNS);
        // Only the first head should wait for DRAM.
        let whole = self.place(row, first, end - first);
        whole.prefetch(cx, INPUT);
        whole.prefetch(cx, GATE);
        whole.prefetch(cx, OUTPUT_GRADIENT);

        let (formula, zero) = (&self.formula, F32::splat(0.0));
        let (mut sum, mut sound) = (Quad::default(), Mask::splat(true));
        for head in first..end {
            let place = self.place(row, head, 1);
            let (y, upstream) = (place.of(cx, INPUT).load(), formula.upstream(cx, place));
            let y = y.widen();
            let conclusion =
                formula.conclusion(y.dot(y, zero).sum(), upstream.d().dot(y, zero).sum());
            let (terms, written) = formula.write_gradients(cx, place, y, &upstream, conclusion);
            sum = sum + terms;
            sound &= written & upstream.z.is_finite();
        }
        cx.check(row, sound);
        sum
    }
}

impl Op for HeadsBackward {
    const WARPS: u32 = RUNS;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        sequences * tokens
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for row in cx.share.of(cx.rows()) {
            for warp in cx.phase() {
                for run in cx.turns(0..RUNS, warp) {
                    cx.shared.pass(run * PASS).store(self.take_run(cx, row, run));
                }
            }
            for warp in cx.phase() {
                if warp == 0 && cx.has(WEIGHT_TERMS) {
                    let terms = sum_of_passes(cx.shared, RUNS);
                    cx.check(row, self.place(row, 0, 1).store(cx, WEIGHT_TERMS, terms));
                }
            }
        }
    }
}
