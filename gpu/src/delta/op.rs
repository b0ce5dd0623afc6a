//! The step as an op of a program.
//!
//! A block takes a run of jobs, and passes them through the pipeline once for each token. The first
//! token moves the state to the spare bank, and the others update it there.

use core::ops::Range;

use super::job::Jobs;
use super::{Divisor, Layout, MAX_BATCH, Params, Rule, Split, Variant};
use crate::op::{Batch, Context, MAX_WARPS, Op};
use crate::simt::{Tensor, perform};

const WEIGHTS: u32 = 7;
const STATE: u32 = 8;

/// The settings of a step. Its operands are q, k, v, g, beta, z, the output, the weights and the
/// state.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Step {
    /// Its sizes.
    pub layout: Layout,
    /// The choices in the formula.
    pub rule: Rule,
    per_row: Divisor,
    per_key_head: Divisor,
    /// Value heads that share a key head.
    group: u32,
}

impl Step {
    /// A step with these sizes, which are within their limits.
    pub const fn new(layout: Layout, rule: Rule) -> Self {
        let group = layout.value_heads / layout.key_heads;
        let (per_row, per_key_head) = (Divisor::new(layout.value_heads), Divisor::new(group));
        Self { layout, rule, per_row, per_key_head, group }
    }

    /// The argument for one token of a batch, but for its slots.
    #[inline(always)]
    pub fn params(&self, operands: &[Tensor; 9], batch: &Batch, split: Split) -> Params {
        let [q, k, v, g, beta, z, output, weights, state] = *operands;
        Params {
            layout: self.layout,
            rows: batch.sequences,
            bank_len: state.row_stride,
            per_row: self.per_row,
            per_key_head: self.per_key_head,
            split,
            ledgers: batch.ledgers,
            banks: state.bytes.cast(),
            weights: weights.bytes.cast(),
            qkv: [q, k, v],
            g,
            rule: self.rule,
            slots: [0; MAX_BATCH],
            beta,
            z,
            output,
            report: batch.report,
        }
    }

    /// The program kernel has one tuned variant, for the heads of published models.
    #[inline(always)]
    const fn is_tuned(&self) -> bool {
        matches!(
            self.layout,
            Layout { key_dim: 128, value_dim: 128, taps: Variant::TUNED_TAPS, .. }
        )
    }

    /// The most shared memory that any variant takes for it, in floats.
    #[inline(always)]
    pub const fn shared_len(&self) -> u32 {
        let general = Variant::GENERAL.shared_bytes(&self.layout);
        let best = Variant::of(&self.layout).shared_bytes(&self.layout);
        (if best > general { best } else { general }) / 4
    }

    /// Over several tokens, the heads that share a convolution window stay in one block.
    #[inline(always)]
    fn jobs(&self, cx: &Context) -> Range<u32> {
        if cx.tokens() == 1 {
            return cx.share.of(cx.sequences() * self.layout.value_heads);
        }
        let groups = cx.share.of(cx.sequences() * self.layout.key_heads);
        groups.start * self.group..groups.end * self.group
    }
}

impl Op for Step {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, sequences: u32, _tokens: u32) -> u32 {
        sequences * self.layout.value_heads
    }

    #[inline(always)]
    fn prefetch(&self, cx: &Context, warp: u32, warps: u32) {
        let (jobs, layout) = (self.jobs(cx), &self.layout);
        if jobs.is_empty() {
            return;
        }
        let sequence = self.per_row.divide(jobs.start);
        let head = jobs.start - sequence * layout.value_heads;
        let part = warp.min(2);
        let strip =
            layout.strip(part, if part == 2 { head } else { self.per_key_head.divide(head) });
        let (start, len) = match warp {
            0..3 => (strip.weights, (layout.taps + 1) * strip.width),
            3 => (layout.head_weights(head), layout.head_weights_len()),
            4 => (layout.norm_weight(), layout.value_width()),
            _ => (0, 0),
        };
        cx.flat::<f32>(WEIGHTS).part(start, len).prefetch();

        let start =
            u64::from(cx.committed_bank(sequence)) * u64::from(cx.operand(STATE).row_stride);
        let bank = cx.flat::<f32>(STATE).part(start, layout.bank_len());
        if warp < 3 {
            bank.part(strip.window, (layout.taps - 1) * strip.width).prefetch();
        }
        bank.part(head * layout.head_len(), layout.head_len()).prefetch_among(warp, warps);
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let jobs = self.jobs(cx);
        if jobs.is_empty() {
            return;
        }
        for token in 0..cx.tokens() {
            let mut operands = [Tensor::EMPTY; 9];
            for number in 0..9 {
                let operand = cx.operand(number);
                operands[number as usize] =
                    if number < WEIGHTS { operand.every(cx.tokens(), token) } else { operand };
            }
            let params = self.params(&operands, cx.batch, Split::in_turn(1, 1));
            // Two calls, so that each has its variant as a constant.
            if self.is_tuned() && params.is_aligned() {
                perform(
                    &Jobs::in_program(cx, &params, Variant::HEAD_128, jobs.clone(), token),
                    cx.block,
                );
            } else {
                perform(
                    &Jobs::in_program(cx, &params, Variant::GENERAL, jobs.clone(), token),
                    cx.block,
                );
            }
            cx.phase().for_each(drop);
        }
    }
}
