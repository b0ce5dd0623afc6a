//! One row in the block that chooses its token: what it keeps in shared memory, and its way back to
//! the segments that matter.
//!
//! All that decides which phases run is read from shared memory, so the warps agree on it.

use super::header::Header;
use super::lots::MAX_LOTS;
use super::segment::{Logits, PASSES, SEGMENT, Segment, mass, place};
use super::{Vocabulary, row_of};
use crate::op::Context;
use crate::simt::{F32, PASS, Shared, Span, U32, WARP, lane};

/// Keeps the tokens with a larger logit than this, and those with the same one and an index below `end`.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub logit: f32,
    pub end: u32,
}

impl Cut {
    /// Keeps every candidate.
    pub const NONE: Self = Self::at_least(f32::MIN);

    #[inline(always)]
    pub const fn at_least(logit: f32) -> Self {
        Self { logit, end: u32::MAX }
    }

    /// The logits, with minus infinity for those that it drops.
    #[inline(always)]
    fn apply(self, logit: F32, token: U32) -> F32 {
        let is_above = F32::splat(self.logit).less_than(logit);
        let is_kept = is_above | logit.equals(self.logit) & token.less_than(self.end);
        is_kept.select(logit, f32::NEG_INFINITY)
    }
}

pub(super) struct Row<'r> {
    pub cx: &'r Context<'r>,
    pub vocabulary: Vocabulary,
    pub header: Header,
    /// The best logit of all.
    pub best: f32,
    pub candidates: Span<f32>,
    /// Each segment's best logit, and then minus infinity.
    pub bests: Shared,
    /// Each segment's second word of the summary, and then zeros.
    pub masses: Shared,
    /// For a histogram and a word for each lane, or for the masses within a segment.
    pub spare: Shared,
}

impl<'r> Row<'r> {
    /// The shared memory that it takes.
    pub const SHARED_LEN: u32 = 3 * MAX_LOTS + WARP + Header::LEN.next_multiple_of(4);

    /// Brings a row's summary to shared memory, in a phase.
    #[inline(always)]
    pub fn open(
        cx: &'r Context<'r>,
        vocabulary: Vocabulary,
        [summaries, candidates]: [Span<f32>; 2],
        row: u32,
    ) -> Self {
        let summary = row_of(summaries.cast::<u32>(), row, vocabulary.summary_len());
        let (bests, masses) = (cx.shared.part(0, MAX_LOTS), cx.shared.part(MAX_LOTS, MAX_LOTS));
        let header = cx.shared.part(3 * MAX_LOTS + WARP, Header::LEN);
        for warp in cx.phase() {
            let start = summary.pick(lane());
            for turn in cx.turns(0..WARP, warp) {
                let segment = lane() + turn * WARP;
                let best = F32::from_bits(summary.pick(segment * 2 + Header::LEN));
                let second = F32::from_bits(summary.pick(segment * 2 + (Header::LEN + 1)));
                let exists = segment.less_than(vocabulary.segments());
                bests.scatter(segment, exists.select(best, f32::NEG_INFINITY));
                masses.scatter(segment, second);
            }
            if warp == 0 {
                header.scatter(lane(), F32::from_bits(start));
            }
        }
        Self {
            cx,
            vocabulary,
            header: Header::read(header),
            best: load_all(bests).best(),
            candidates: row_of(candidates, row, vocabulary.candidates_len()),
            bests,
            masses,
            spare: cx.shared.part(2 * MAX_LOTS, MAX_LOTS + WARP),
        }
    }

    /// At temperature 0, the best token.
    #[inline(always)]
    pub fn best_token(&self) -> u32 {
        self.masses.get(load_all(self.bests).first_place_of(self.best)).to_bits()
    }

    /// Makes the survey's masses relative to the best logit of all, in a phase.
    #[inline(always)]
    pub fn weigh_all(&self) {
        for warp in self.cx.phase() {
            for turn in self.cx.turns(0..self.vocabulary.segments().div_ceil(WARP), warp) {
                let segment = lane() + turn * WARP;
                let factor = mass(self.bests.pick(segment), self.best, self.header.scale);
                self.masses.scatter(segment, self.masses.pick(segment) * factor);
            }
        }
    }

    /// Gives each segment the mass of what a cut keeps of it, in a phase.
    #[inline(always)]
    pub fn weigh_segments(&self, cut: Cut) {
        for warp in self.cx.phase() {
            for column in self.cx.turns(0..WARP, warp) {
                let (segments, mut masses) = (in_column(column), F32::splat(0.0));
                for segment in self.reaching(column, cut.logit) {
                    let mut kept = Segment::load(self.candidates, segment);
                    for pass in 0..PASSES {
                        for i in 0..4 {
                            let token = place(pass, i) + segment * SEGMENT;
                            kept.0[pass].0[i] = cut.apply(kept.0[pass].0[i], token);
                        }
                    }
                    let mass = kept.mass(self.best, self.header.scale);
                    masses = segments.equals(segment).select(mass, masses);
                }
                self.masses.scatter(segments, masses);
            }
        }
    }

    /// The masses of what a cut keeps of one segment, after a phase.
    #[inline(always)]
    pub fn weigh_tokens(&self, cut: Cut, segment: u32) -> Shared {
        let masses = self.spare.part(0, SEGMENT);
        for warp in self.cx.phase() {
            for turn in self.cx.turns(0..SEGMENT / WARP, warp) {
                let place = lane() + turn * WARP;
                let token = place + segment * SEGMENT;
                let logit = F32::from_bits(self.candidates.cast::<u32>().pick(token));
                masses.scatter(place, mass(cut.apply(logit, token), self.best, self.header.scale));
            }
        }
        masses
    }

    /// The segments of a column that hold a logit of at least `floor`. The likely tokens of a
    /// vocabulary tend to be neighbours, and columns spread those over the warps.
    #[inline(always)]
    pub fn reaching(&self, column: u32, floor: f32) -> impl Iterator<Item = u32> + use<> {
        let segments = in_column(column);
        let exist = segments.less_than(self.vocabulary.segments());
        let below = self.bests.pick(segments).less_than(floor);
        Column { lanes: exist.bits() & !below.bits(), column }
    }
}

#[inline(always)]
fn load_all(bests: Shared) -> Logits<{ (MAX_LOTS / PASS) as usize }> {
    let mut all = Logits::none();
    for pass in 0..MAX_LOTS / PASS {
        all.0[pass as usize] = bests.part(pass * PASS, PASS).load();
    }
    all
}

/// Every 32nd segment, from `column` on.
#[inline(always)]
fn in_column(column: u32) -> U32 {
    lane() * WARP + column
}

/// Some segments of a column, as a bit for each lane.
struct Column {
    lanes: u32,
    column: u32,
}

impl Iterator for Column {
    type Item = u32;

    #[inline(always)]
    fn next(&mut self) -> Option<u32> {
        let lanes = self.lanes;
        self.lanes &= lanes.wrapping_sub(1);
        if lanes == 0 { None } else { Some(lanes.trailing_zeros() * WARP + self.column) }
    }
}
