//! The first op: all blocks sum up the segments of each row.
//!
//! A warp's task is one segment. One more task for each row steps the counter and writes the header,
//! so that its trips to memory delay no other.

use super::header::{Header, Rule, take_position};
use super::segment::{Logits, PASSES, SEGMENT, Segment, place};
use super::{Vocabulary, row_of};
use crate::op::{Context, Count, Op};
use crate::simt::{Dtype, Mask, PASS, Quad, Tensor, U32, lane, passes};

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
        let len = (self.vocabulary.len - start).min(SEGMENT);
        let mut allowed = [U32::splat(u32::MAX); PASSES];
        if cx.has(MASK) {
            for pass in 0..PASSES {
                allowed[pass] =
                    row_of(cx.flat(MASK), row, words).pick((place(pass, 0) + start) >> 5);
            }
        }
        let (mut logits, mut sound) =
            (load(&cx.operand(LOGITS), row, start, len), Mask::splat(true));
        for pass in 0..PASSES {
            for i in 0..4 {
                sound &= logits.0[pass].0[i].less_than(f32::INFINITY);
            }
        }
        let is_sound = sound.all();
        if !is_sound || cx.has(MASK) || len < SEGMENT {
            cx.check(row, sound);
            forbid(&mut logits, &allowed, if is_sound { len } else { 0 });
        }
        logits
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

/// `len` logits of a row from `start` on, and then zeros.
#[inline(always)]
fn load(rows: &Tensor, row: u32, start: u32, len: u32) -> Segment {
    let mut logits = Logits([Quad::default(); PASSES]);
    if rows.dtype == Dtype::F32 && rows.is_aligned() && len.is_multiple_of(4) {
        // What an output map writes. All loads are under way together, without a branch between them.
        let first = u64::from(row) * u64::from(rows.row_stride) + u64::from(start);
        let run = rows.bytes.cast::<f32>().part(first, len);
        for pass in 0..PASSES {
            logits.0[pass] = run.pass(len.min(pass as u32 * PASS)).load();
        }
    } else {
        let run = rows.part(row, start, len);
        run.prefetch();
        for start in passes(len) {
            let loaded = run.pass(start).load().widen();
            for pass in 0..PASSES {
                let is_own = Mask::splat(start == pass as u32 * PASS);
                logits.0[pass] = Quad::select(is_own, loaded, logits.0[pass]);
            }
        }
    }
    logits
}

/// Puts minus infinity in the place of all but the first `len` logits, and of those whose bit is clear.
/// `allowed` has each lane's word of the mask for each pass.
#[inline(always)]
fn forbid(logits: &mut Segment, allowed: &[U32; PASSES], len: u32) {
    for pass in 0..PASSES {
        let bits = allowed[pass] >> (lane() << 2 & 31);
        for i in 0..4 {
            let is_allowed = (bits & 1 << i).equals(1 << i) & place(pass, i).less_than(len);
            logits.0[pass].0[i] = is_allowed.select(logits.0[pass].0[i], f32::NEG_INFINITY);
        }
    }
}
