//! Chooses a token's experts from its logits, and weighs them.
//!
//! ```text
//! score = softmax(logits)       merit = logits
//! score = σ(logits)             merit = score + bias
//! ids = the k best merits, best first, inside the best groups if there are groups
//! weights = score[ids] / (Σ score[ids] + 1e-20) · scale        the division is optional
//! ```
//!
//! A logit or a merit that is not finite fails the step and counts as zero, so the ids are distinct
//! and in range whatever comes in.
//!
//! # Work split
//!
//! A block takes a row at a time, since one token's wait is what counts. Its warps put the scores and
//! merits in shared memory and make the [`Choice`] together. Then one of them weighs.
//!
//! # Order of sums
//!
//! A balanced tree joins the chosen scores, neighbours first. In the sum of a whole softmax, expert i
//! belongs to class i mod 32; each class adds up in rising order, and such a tree joins them.

use super::choice::{Choice, EXCLUDED};
use crate::math::{exp_of_negative, sigmoid};
use crate::op::{Context, MAX_WARPS, Op};
use crate::simt::{F32, PASS, Quad, Shared, WARP, each, lane};

const LOGITS: u32 = 0;
const IDS: u32 = 1;
const WEIGHTS: u32 = 2;
const BIAS: u32 = 3;

/// The most groups of experts: each has a lane.
pub const MAX_GROUPS: u32 = WARP;

/// Added to the sum that renormalises, since sigmoids can all vanish.
const SUM_EPS: f32 = 1e-20;

/// The settings of a router.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Router {
    /// Logits in a row.
    pub experts: u32,
    /// k. The kept groups hold at least as many experts.
    pub routes: u32,
    /// Groups of neighbouring experts.
    pub groups: u32,
    /// Experts in a group: at least two, unless all groups are kept.
    pub group_size: u32,
    /// Groups that stay in the choice.
    pub kept_groups: u32,
    /// Multiplies the weights last.
    pub scale: f32,
    /// Whether the scores are a softmax, and not sigmoids.
    pub is_softmax: bool,
    /// Whether the chosen scores are divided by their sum.
    pub renormalizes: bool,
}

impl Router {
    pub(crate) const fn shared_len(&self) -> u32 {
        self.experts.next_multiple_of(PASS) + Choice::shared_len(self.experts)
    }

    /// Fills one pass of the `scores` and merits. Under a softmax, the logits stand in for both.
    #[inline(always)]
    fn score(&self, cx: &Context, row: u32, start: u32, scores: Shared, choice: &Choice) {
        let logits = cx.row(LOGITS, row, 0, self.experts).pass(start).load();
        let mut bias = Quad::default();
        if cx.has(BIAS) {
            bias = cx.flat::<f32>(BIAS).pass(start).load();
        }
        let logits = logits.widen();
        let score = if self.is_softmax { logits } else { each!(sigmoid(logits)) };
        let mut merit = score + bias;
        let sound = logits.is_finite() & merit.is_finite();
        for i in 0..4 {
            let is_expert = (lane() * 4 + (start + i as u32)).less_than(self.experts);
            merit.0[i] = is_expert.select(sound.select(merit.0[i], 0.0), EXCLUDED);
        }
        scores.pass(start).store(score);
        choice.merits.pass(start).store(merit);
        cx.check(row, sound);
    }

    /// Writes the ids and the weights.
    #[inline(always)]
    fn weigh(&self, cx: &Context, row: u32, scores: Shared, choice: &Choice) {
        let ids = choice.chosen.pick(lane()).to_bits();
        cx.flat::<u32>(IDS).part(row * self.routes, self.routes).put(lane(), ids);

        let (mut weights, mut divisor) = (scores.pick(ids), 1.0);
        if self.is_softmax {
            let greatest = weights.of_lane(0.into());
            weights = exp_of_negative(weights - greatest);
            if !self.renormalizes {
                let mut sum = F32::splat(0.0);
                for round in 0..self.experts.div_ceil(WARP) {
                    sum =
                        sum + exp_of_negative(choice.merits.pick(lane() + round * WARP) - greatest);
                }
                divisor = sum.sum();
            }
        }
        weights = lane().less_than(self.routes).select(weights, 0.0);
        if self.renormalizes {
            divisor = weights.sum() + SUM_EPS;
        }
        weights = weights / divisor * self.scale;

        let mut in_fours = Quad::default();
        for i in 0..4 {
            in_fours.0[i] = weights.of_lane((lane() * 4 + i as u32) & (WARP - 1));
        }
        cx.check(row, cx.row(WEIGHTS, row, 0, self.routes).store_checked(in_fours));
    }
}

impl Op for Router {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        sequences * tokens
    }

    #[inline(always)]
    fn prefetch(&self, cx: &Context, warp: u32, _warps: u32) {
        if warp == 0 {
            cx.flat::<u8>(BIAS).prefetch();
        }
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let scores = cx.shared.part(0, self.experts.next_multiple_of(PASS));
        let choice = Choice::new(cx.shared.after(scores.len()), self.experts, self.routes);
        for row in cx.share.of(cx.rows()) {
            for warp in cx.phase() {
                for pass in cx.turns(0..scores.len() / PASS, warp) {
                    self.score(cx, row, pass * PASS, scores, &choice);
                }
            }
            if self.kept_groups < self.groups {
                choice.keep_groups(cx, self.groups, self.group_size, self.kept_groups);
            }
            choice.choose(cx);
            for warp in cx.phase() {
                if warp == 0 {
                    self.weigh(cx, row, scores, &choice);
                }
            }
        }
    }
}
