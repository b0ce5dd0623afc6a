//! Finds the cut that keeps the k best tokens, by histograms.
//!
//! The k-th best of the segments' best logits is a floor for the k-th best of all, and only about k
//! segments reach it. Their logits above the floor are counted in 1,024 bins. Mostly the k-th is the
//! last of its bin, whose edge is then the cut. Otherwise that bin is cut finer, until it is a single
//! logit, and then its ties are counted by index. That takes six rounds at most.

use super::lots::{Lot, Lots, MAX_LOTS};
use super::row::{Cut, Row};
use super::segment::{PASSES, SEGMENT, Segment, place};
use crate::simt::{F32, PASS, Quad, U32, WARP, lane};

/// The floor is found among bins of this width, down from the best logit.
const FLOOR_STEP: f32 = 1.0 / 32.0;

const SIGN: u32 = 1 << 31;

/// The cut that keeps `k` tokens, or all if there are fewer.
#[inline(always)]
pub(super) fn cut(row: &Row, k: u32) -> Cut {
    let mut ahead = (k - 1) as f32;
    let (first, last) = (rank_of(row.best), rank_of(floor(row, ahead)));
    let mut bins = Bins { first, span: last.wrapping_sub(first), tie: None };
    loop {
        bins.count(row);
        let lot = find(row, ahead);
        let (is_finest, bin) = (bins.shift() == 0, bins.bin(lot.index));
        if lot.rest + 1.0 >= lot.weight || (is_finest && bins.tie.is_some()) {
            return bin.cut();
        }
        let ties = Bins { first: 0, span: row.vocabulary.len - 1, tie: Some(bin.first) };
        (bins, ahead) = (if is_finest { ties } else { bin }, lot.rest);
    }
}

/// A finite logit that more than `ahead` tokens reach, unless it is the lowest of all.
#[inline(always)]
fn floor(row: &Row, ahead: f32) -> f32 {
    /// Adding this rounds to an integer, and leaves that in the low bits.
    const ROUNDER: f32 = (1 << 23) as f32;

    clear(row);
    for warp in row.cx.phase() {
        for turn in row.cx.turns(0..row.vocabulary.segments().div_ceil(WARP), warp) {
            let gap = F32::splat(row.best) - row.bests.pick(lane() + turn * WARP);
            row.spare.count(gap.mul_add(1.0 / FLOOR_STEP, ROUNDER).to_bits() - ROUNDER.to_bits());
        }
    }
    let lot = find(row, ahead);
    if lot.rest < lot.weight { row.best - (lot.index + 1) as f32 * FLOOR_STEP } else { f32::MIN }
}

/// Empties the histogram, in a phase.
#[inline(always)]
fn clear(row: &Row) {
    for warp in row.cx.phase() {
        for pass in row.cx.turns(0..MAX_LOTS / PASS, warp) {
            row.spare.part(pass * PASS, PASS).store(Quad::default());
        }
    }
}

/// The bin of the entry that has `ahead` others before it.
#[inline(always)]
fn find(row: &Row, ahead: f32) -> Lot {
    let lot = Lots::<true>::new(row.spare.part(0, MAX_LOTS)).find(ahead);
    // No warp may go on to write there while another still reads.
    row.cx.phase().for_each(drop);
    lot
}

/// The ranks from `first` to `first + span`, or with a `tie`, those indices among its tokens.
#[derive(Clone, Copy)]
struct Bins {
    first: u32,
    span: u32,
    /// A rank.
    tie: Option<u32>,
}

impl Bins {
    /// A bin is 2 to this power wide.
    #[inline(always)]
    fn shift(&self) -> u32 {
        (self.span | (MAX_LOTS - 1)).ilog2() + 1 - MAX_LOTS.ilog2()
    }

    #[inline(always)]
    fn bin(&self, index: u32) -> Self {
        let (start, width) = (index << self.shift(), 1 << self.shift());
        let span = self.span.wrapping_sub(start).min(width - 1);
        Self { first: self.first.wrapping_add(start), span, ..*self }
    }

    /// Keeps their tokens, and all better ones.
    #[inline(always)]
    fn cut(&self) -> Cut {
        let last = self.first.wrapping_add(self.span);
        match self.tie {
            Some(rank) => Cut { logit: logit_of(rank), end: last + 1 },
            None => Cut::at_least(logit_of(last)),
        }
    }

    /// Makes the histogram, in two phases.
    #[inline(always)]
    fn count(&self, row: &Row) {
        clear(row);
        for warp in row.cx.phase() {
            for column in row.cx.turns(0..WARP, warp) {
                for segment in row.reaching(column, self.cut().logit) {
                    let logits = Segment::load(row.candidates, segment);
                    for pass in 0..PASSES {
                        for i in 0..4 {
                            let token = place(pass, i) + segment * SEGMENT;
                            row.spare.count(self.index_of(logits.0[pass].0[i], token));
                        }
                    }
                }
            }
        }
    }

    /// A token's bin, or else the lane's own word past the last, for which no other competes.
    #[inline(always)]
    fn index_of(&self, logit: F32, token: U32) -> U32 {
        let rank = ranks_of(logit);
        let among_ties = rank.equals(self.tie.unwrap_or(0)).select_bits(token, u32::MAX);
        let offset = if self.tie.is_some() { among_ties } else { rank } - self.first;
        U32::splat(self.span)
            .less_than(offset)
            .select_bits(lane() + MAX_LOTS, offset >> self.shift())
    }
}

/// A number that grows as the logit falls. Both zeros have the same.
#[inline(always)]
fn ranks_of(logit: F32) -> U32 {
    logit.less_than(0.0).select_bits(logit.to_bits(), U32::splat(!SIGN) - logit.abs().to_bits())
}

#[inline(always)]
fn rank_of(logit: f32) -> u32 {
    F32::from_bits(ranks_of(logit.into())).uniform().to_bits()
}

#[inline(always)]
fn logit_of(rank: u32) -> f32 {
    f32::from_bits(if rank < SIGN { !SIGN - rank } else { rank })
}
