//! Picks the best few of a row's merits, with the whole block. A tie goes to the lower index.
//!
//! Taking the maximum k times would be a chain of 5·k shuffles. Here the rank of a merit is the count
//! of those ahead of it, which takes a few votes, and warps rank different merits at the same time.
//! Only those that reach a floor are worth ranking, and as a rule they are hardly more than k.

use super::MAX_ROUTES;
use crate::op::{Context, MAX_WARPS};
use crate::simt::{F32, Mask, PASS, Shared, WARP, lane, passes};

/// The merit of what cannot be chosen. All others are finite.
pub(super) const EXCLUDED: f32 = f32::NEG_INFINITY;

/// A choice under way, in shared memory.
pub(super) struct Choice {
    /// Filled up to whole passes with [`EXCLUDED`].
    pub merits: Shared,
    /// The chosen indices, best first, as bits.
    pub chosen: Shared,
    /// One float for each group, and later the floor.
    notes: Shared,
    len: u32,
}

impl Choice {
    pub const fn shared_len(len: u32) -> u32 {
        len.next_multiple_of(PASS) + MAX_ROUTES + WARP
    }

    /// A choice of `k` out of `len`.
    #[inline(always)]
    pub fn new(shared: Shared, len: u32, k: u32) -> Self {
        let (chosen, notes) = (shared.part(0, k), shared.part(MAX_ROUTES, WARP));
        Self {
            merits: shared.part(MAX_ROUTES + WARP, len.next_multiple_of(PASS)),
            chosen,
            notes,
            len,
        }
    }

    /// Excludes all but the best `kept` of `groups` groups of `size`, which is at least two.
    #[inline(always)]
    pub fn keep_groups(&self, cx: &Context, groups: u32, size: u32, kept: u32) {
        for warp in cx.phase() {
            for group in cx.turns(0..groups, warp) {
                self.notes.set(group, sum_of_best_two(self.merits.part(group * size, size)));
            }
        }
        for warp in cx.phase() {
            let sums = one_each(self.notes.part(0, groups), 0);
            for group in cx.turns(0..groups, warp) {
                if rank_of_lane(sums, group) >= kept {
                    for round in 0..size.div_ceil(WARP) {
                        let merits = self.merits.part(group * size, size);
                        merits.scatter(lane() + round * WARP, EXCLUDED.into());
                    }
                }
            }
        }
    }

    /// Fills `chosen`. At least that many merits are not excluded.
    #[inline(always)]
    pub fn choose(&self, cx: &Context) {
        self.find_floor(cx);
        let strip_len = self.len.div_ceil(MAX_WARPS).min(WARP);
        let strips = MAX_WARPS.max(self.len.div_ceil(WARP));
        for warp in cx.phase() {
            for strip in cx.turns(0..strips, warp) {
                let first = strip * strip_len;
                self.choose_from(first, self.merits.part(first, strip_len));
            }
        }
    }

    /// Notes a merit that at least k reach: the k-th best among the best that each lane holds.
    #[inline(always)]
    fn find_floor(&self, cx: &Context) {
        for warp in cx.phase() {
            let mut best = F32::splat(f32::MIN);
            for start in passes(self.len) {
                let [a, b, c, d] = self.merits.pass(start).load().0;
                best = best.max(a.max(b).max(c.max(d)));
            }
            for own in cx.turns(0..WARP, warp) {
                if rank_of_lane(best, own) == self.chosen.len() - 1 {
                    self.notes.set(0, best.of_lane(own.into()).uniform());
                }
            }
        }
    }

    /// Ranks the candidates in a `strip` of the merits, which starts at index `first`.
    #[inline(always)]
    fn choose_from(&self, first: u32, strip: Shared) {
        let merits = one_each(strip, 0);
        let mut candidates = !merits.less_than(self.notes.get(0)).bits();
        while candidates != 0 {
            let own = candidates.trailing_zeros();
            let merit = strip.get(own);
            let rank = self.rank(merit, first + own);
            if rank < self.chosen.len() {
                self.chosen.set(rank, f32::from_bits(first + own));
                candidates &= candidates - 1;
            } else {
                // Only a better one can still be chosen, which keeps a row full of ties quick.
                candidates &= F32::splat(merit).less_than(merits).bits();
            }
        }
    }

    /// How many merits are ahead of the one at `index`.
    #[inline(always)]
    fn rank(&self, merit: f32, index: u32) -> u32 {
        let mut rank = 0;
        for start in passes(self.len) {
            let others = self.merits.pass(start).load();
            for i in 0..4 {
                let is_earlier = (lane() * 4 + (start + i as u32)).less_than(index);
                rank += count_ahead(others.0[i], is_earlier, merit);
            }
        }
        rank
    }
}

/// How many lanes hold a value that is ahead of lane `own`'s.
#[inline(always)]
fn rank_of_lane(values: F32, own: u32) -> u32 {
    count_ahead(values, lane().less_than(own), values.of_lane(own.into()).uniform())
}

#[inline(always)]
fn count_ahead(others: F32, is_earlier: Mask, own: f32) -> u32 {
    (F32::splat(own).less_than(others) | others.equals(own) & is_earlier).bits().count_ones()
}

/// One float for each lane from `start` on, and [`EXCLUDED`] past the end.
#[inline(always)]
fn one_each(values: Shared, start: u32) -> F32 {
    let index = lane() + start;
    index.less_than(values.len()).select(values.pick(index), EXCLUDED)
}

#[inline(always)]
fn sum_of_best_two(merits: Shared) -> f32 {
    let [mut best, mut second] = [F32::splat(EXCLUDED); 2];
    for round in 0..merits.len().div_ceil(WARP) {
        let merit = one_each(merits, round * WARP);
        (best, second) = (best.max(merit), second.max(best.min(merit)));
    }
    for level in 0..WARP.ilog2() {
        let (other_best, other_second) = (best.swap(1 << level), second.swap(1 << level));
        (best, second) = (best.max(other_best), second.max(other_second).max(best.min(other_best)));
    }
    (best + second).uniform()
}
