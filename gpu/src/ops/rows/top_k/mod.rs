//! The k largest elements of each row, and their indices, largest first.
//!
//! Cut a row into segments, and rank each by its largest element, the earlier one first in a tie.
//! Then the k best elements lie in the k best segments. So a block sorts the segments, cuts the best
//! ones finer, and repeats that until they are single elements. Only the first level reads the whole
//! row, and the time does not depend on the values.
//!
//! For a row as wide as a vocabulary, an op before this one lets all blocks find the first level's
//! maxima: see [`TopK::survey`].
//!
//! A NaN ranks as plus infinity, so it comes out first and fails the step. Minus infinity is a mask,
//! which fails the step only if it is among the k.

mod segments;
mod sort;

use super::{clipped, padded};
use crate::op::{Context, MAX_WARPS, Op};
use crate::simt::PASS;
use segments::Level;
use sort::List;

/// The rows.
const INPUT: u32 = 0;
/// The f32 scratch that the survey writes, if there is one.
const MAXIMA: u32 = 1;
/// The largest elements. The survey has none.
const VALUES: u32 = 2;
/// Their indices.
const INDICES: u32 = 3;

/// The op. Sizes that end in `_log` are binary logarithms.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TopK {
    width: u32,
    k: u32,
    /// The width, rounded up.
    width_log: u32,
    /// Segments that a level hands on: k, rounded up.
    kept_log: u32,
    /// The most segments of a level.
    list_log: u32,
    is_survey: bool,
}

impl TopK {
    /// The largest k.
    pub const MAX_K: u32 = 1 << 10;

    /// For rows of `width`, which is at least `k`.
    pub const fn new(width: u32, k: u32) -> Self {
        let (width_log, kept_log) =
            (width.next_power_of_two().ilog2(), k.next_power_of_two().ilog2());
        // A longer list takes longer to sort, and a shorter one more levels.
        let list_log = match kept_log {
            ..5 => 8,
            5..8 => kept_log + 3,
            8.. => Self::MAX_K.ilog2() + 1,
        };
        let list_log = if width_log < list_log { width_log } else { list_log };
        Self { width, k, width_log, kept_log, list_log, is_survey: false }
    }

    /// For wide rows, the op that must run first, and the width of its scratch.
    pub const fn survey(&self) -> Option<(Self, u32)> {
        if self.first_size_log() < PASS.ilog2() {
            return None;
        }
        Some((Self { is_survey: true, ..*self }, 1 << self.list_log))
    }

    #[inline(always)]
    pub(crate) const fn shared_len(&self) -> u32 {
        if self.is_survey { 0 } else { 3 * self.array_len() }
    }

    /// The size of the first level's segments.
    #[inline(always)]
    const fn first_size_log(&self) -> u32 {
        self.width_log - self.list_log
    }

    /// Floats in each of the arrays in shared memory, which is whole passes.
    #[inline(always)]
    const fn array_len(&self) -> u32 {
        (1u32 << self.list_log).next_multiple_of(PASS)
    }

    /// A warp takes each segment.
    #[inline(always)]
    fn run_survey(&self, cx: &Context) {
        let size_log = self.first_size_log();
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(cx.rows() << self.list_log), warp) {
                let (row, segment) = (task >> self.list_log, task & ((1 << self.list_log) - 1));
                let whole = cx.row(INPUT, row, 0, self.width);
                let run = clipped(whole, segment << size_log, 1 << size_log);
                run.prefetch();
                cx.row(MAXIMA, row, segment, 1).store(segments::maxima(run, size_log));
            }
        }
    }

    /// Leaves a row's best elements at the start of the list that it returns.
    #[inline(always)]
    fn select(&self, cx: &Context, row: u32) -> List {
        let len = self.array_len();
        let mut list = List { keys: cx.shared.part(0, len), starts: cx.shared.part(len, len) };
        let mut level = Level {
            parents: cx.shared.part(2 * len, len),
            is_first: true,
            count_log: self.list_log,
            children_log: self.list_log,
            size_log: self.first_size_log(),
        };
        loop {
            level.fill(cx, row, self.width, list);
            list.sort(cx, 1 << level.count_log);
            if level.size_log == 0 {
                return list;
            }
            let children_log = level.size_log.min(self.list_log - self.kept_log);
            level = Level {
                parents: core::mem::replace(&mut list.starts, level.parents),
                is_first: false,
                count_log: self.kept_log + children_log,
                children_log,
                size_log: level.size_log - children_log,
            };
        }
    }
}

impl Op for TopK {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        sequences * tokens * if self.is_survey { (1 << self.list_log) / Self::WARPS } else { 1 }
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        if self.is_survey {
            return self.run_survey(cx);
        }
        for row in cx.share.of(cx.rows()) {
            let list = self.select(cx, row);
            for warp in cx.phase() {
                for pass in cx.turns(0..self.k.div_ceil(PASS), warp) {
                    let start = pass * PASS;
                    let len = PASS.min(self.k - start);
                    let values = padded(list.keys.pass(start).load(), len, 0.0);
                    cx.row(INDICES, row, start, len).store(list.starts.pass(start).load());
                    cx.check(row, cx.row(VALUES, row, start, len).store_checked(values));
                }
            }
        }
    }
}
