//! The first op: all blocks sum up the segments of each row.
//!
//! A warp's task is one segment. One more task for each row steps the counter and writes the header,
//! so that its trips to memory delay no other.

use super::header::{Header, Rule, take_position};
use super::segment::{PASSES, SEGMENT, Segment, place};
use super::{Vocabulary, row_of};
use crate::op::{Context, Count, Op};
use crate::ops::rows::clipped;
use crate::simt::{Loading, Mask, PASS, Span, U32, lane};

const LOGITS: u32 = 0;
const RULES: u32 = 1;
/// A bit for each token, set if it is allowed. Optional.
const MASK: u32 = 2;
const COUNTER: u32 = 3;
const SUMMARY: u32 = 4;
const CANDIDATES: u32 = 5;

/// The survey.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Survey {
    vocabulary: Vocabulary,
    /// Of a row.
    tasks: Count,
}

impl Survey {
    /// For rows of this size.
    pub const fn new(vocabulary: Vocabulary) -> Self {
        Self { vocabulary, tasks: Count::new(vocabulary.segments() + 1) }
    }

    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    /// A segment's candidates. A NaN or plus infinity fails the step, allowed or not.
    #[inline(always)]
    fn candidates(&self, cx: &Context, row: u32, segment: u32) -> Segment {
        let (start, words) = (segment * SEGMENT, self.vocabulary.len.div_ceil(u32::BITS));
        let run = cx.row(LOGITS, row, start, (self.vocabulary.len - start).min(SEGMENT));
        let (mask, unmasked) =
            if cx.has(MASK) { (row_of(cx.flat(MASK), row, words), 0) } else { (Span::EMPTY, !0) };
        let (mut loading, mut allowed) = ([Loading::zeros(); PASSES], [U32::splat(0); PASSES]);
        for pass in 0..PASSES {
            loading[pass] = clipped(run, pass as u32 * PASS, PASS).load();
            allowed[pass] = mask.pick((place(pass, 0) + start) >> 5);
        }
        let (mut candidates, mut sound) = (Segment::none(), Mask::splat(true));
        for pass in 0..PASSES {
            let logits = loading[pass].widen();
            let bits = (allowed[pass] | unmasked) >> (lane() << 2 & 31);
            for i in 0..4 {
                let is_sound = logits.0[i].less_than(f32::INFINITY);
                let is_allowed =
                    (bits & 1 << i).equals(1 << i) & place(pass, i).less_than(run.len());
                candidates.0[pass].0[i] =
                    (is_sound & is_allowed).select(logits.0[i], f32::NEG_INFINITY);
                sound &= is_sound;
            }
        }
        cx.check(row, sound);
        candidates
    }

    /// The two words of a segment's summary.
    #[inline(always)]
    fn sum_up(&self, cx: &Context, row: u32, segment: u32, rule: &Rule) -> [u32; 2] {
        let candidates = self.candidates(cx, row, segment);
        let best = candidates.best();
        if !rule.draws() {
            return [best.to_bits(), segment * SEGMENT + candidates.first_place_of(best)];
        }
        candidates
            .store(row_of(cx.flat(CANDIDATES), row, self.vocabulary.candidates_len()), segment);
        let finite = if best < f32::MIN { f32::MIN } else { best };
        [best.to_bits(), candidates.mass(finite, rule.scale()).to_bits()]
    }
}

impl Op for Survey {
    const WARPS: u32 = 4;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        (sequences * tokens * self.tasks.get()).div_ceil(Self::WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(cx.rows() * self.tasks.get()), warp) {
                let (row, part) = self.tasks.split(task);
                let rule = Rule::read(row_of(cx.flat(RULES), row, Rule::WORDS));
                let summary = row_of(cx.flat(SUMMARY), row, self.vocabulary.summary_len());
                if let Some(segment) = part.checked_sub(1) {
                    let [best, second] = self.sum_up(cx, row, segment, &rule);
                    let words = lane().equals(0).select_bits(best, second);
                    summary.part(Header::LEN + 2 * segment, 2).put(lane(), words);
                } else {
                    let position = take_position(cx, COUNTER, row);
                    Header::new(&rule, position.unwrap_or(0)).write(summary);
                    if position.is_none() || !(rule.draws() || rule.temperature == 0.0) {
                        cx.fail(row);
                    }
                }
            }
        }
    }
}
