//! The step as an op of a program.
//!
//! A block takes a run of jobs, and passes them through the pipeline once for each token. The first
//! token moves the state to the spare bank, and the others update it there.

use core::ops::Range;

use super::job::{Jobs, Part};
use super::{Divisor, Layout, MAX_BATCH, Params, Rule, Split, Variant};
use crate::op::{Batch, Context, MAX_WARPS, Op, Wait};
use crate::ops::Settings;
use crate::program::{Ticket, enter};
use crate::simt::{Block, Tensor, perform};

const WEIGHTS: u32 = 7;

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

    #[inline(always)]
    pub(super) fn params_of(&self, cx: &Context, token: u32, split: Split) -> Params {
        let mut operands = [Tensor::EMPTY; 9];
        for number in 0..9 {
            let operand = cx.operand(number);
            operands[number as usize] =
                if number < WEIGHTS { operand.every(cx.tokens(), token) } else { operand };
        }
        self.params(&operands, cx.batch, split)
    }

    /// The one that a value head reads.
    #[inline(always)]
    pub(super) fn key_head(&self, head: u32) -> u32 {
        self.per_key_head.divide(head)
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

    /// The block's jobs, and its number among the blocks that have the same ones.
    #[inline(always)]
    pub(super) fn jobs(&self, cx: &Context) -> (Range<u32>, Split, u32) {
        let (count, alone) = (cx.sequences() * self.layout.value_heads, Split::in_turn(1, 1));
        if cx.tokens() > 1 {
            // The heads that share a convolution window stay in one block.
            let groups = cx.share.of(cx.sequences() * self.layout.key_heads);
            return (groups.start * self.group..groups.end * self.group, alone, 0);
        }
        if !cx.has_grid || count * Split::MAX_BLOCKS > cx.block.count() {
            return (cx.share.of(count), alone, 0);
        }
        let (job, writer) =
            (cx.block.index() / Split::MAX_BLOCKS, cx.block.index() % Split::MAX_BLOCKS);
        (job..count.min(job + 1), alone.with_writers(Split::MAX_BLOCKS), writer)
    }
}

impl Op for Step {
    const WARPS: u32 = MAX_WARPS;
    const AWAITS_INPUTS: bool = true;

    fn blocks(&self, sequences: u32, _tokens: u32) -> u32 {
        sequences * self.layout.value_heads * Split::MAX_BLOCKS
    }

    /// Each variant is a function of its own, so that one's registers are no concern of the other's.
    #[inline(always)]
    fn run(&self, cx: &Context) {
        let Wait::Stage(gate) = cx.wait else { return };
        let (operands, alone) =
            (cx.operands.first_chunk().unwrap_or(&[Tensor::EMPTY; 9]), Split::in_turn(1, 1));
        let is_tuned = self.is_tuned() && self.params(operands, cx.batch, alone).is_aligned();
        if is_tuned && cx.tokens() == 1 {
            // Apart from the loop, whose values would have to be spilled around the call.
            return gate.lend(|ticket| take_token::<true>(cx.block, ticket, 0));
        }
        for token in 0..cx.tokens() {
            if is_tuned {
                gate.lend(|ticket| take_token::<true>(cx.block, ticket, token));
            } else {
                gate.lend(|ticket| take_token::<false>(cx.block, ticket, token));
            }
            cx.phase().for_each(drop);
        }
    }
}

#[inline(always)]
fn take_token<const IS_TUNED: bool>(block: &Block, ticket: Ticket, token: u32) -> Ticket {
    enter(
        block,
        ticket,
        token,
        #[inline(always)]
        |settings, cx, token| {
            let Settings::Step(step) = settings else { return };
            let (jobs, split, writer) = step.jobs(cx);
            if !jobs.is_empty() {
                let variant = if IS_TUNED { Variant::HEAD_128 } else { Variant::GENERAL };
                let (params, part) =
                    (step.params_of(cx, token, split), Part { jobs, writer, token });
                perform(&Jobs::in_program(cx, &params, variant, part), cx.block);
            }
        },
    )
}
