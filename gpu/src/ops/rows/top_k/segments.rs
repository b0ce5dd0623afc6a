//! One level: its segments, and the largest element of each.

use super::sort::List;
use super::{INPUT, MAXIMA};
use crate::op::{Context, MAX_WARPS};
use crate::ops::rows::{clipped, larger, largest_among, padded};
use crate::simt::{Elements, F32, PASS, Quad, Shared, U32, WARP, lane, passes};

/// The segments that some parents are cut into. Those past the end of the row rank last.
pub(super) struct Level {
    /// Where each parent starts.
    pub parents: Shared,
    /// Whether the one parent is the whole row.
    pub is_first: bool,
    /// Segments in all.
    pub count_log: u32,
    /// Segments in a parent.
    pub children_log: u32,
    /// Elements in a segment.
    pub size_log: u32,
}

impl Level {
    /// Lists the segments, in a phase.
    #[inline(always)]
    pub fn fill(&self, cx: &Context, row: u32, width: u32, list: List) {
        let count = 1 << self.count_log;
        // What a survey found reads like a row whose segments are single elements.
        let (source, size_log) = if self.is_first && cx.has(MAXIMA) {
            (cx.row(MAXIMA, row, 0, count), 0)
        } else {
            (cx.row(INPUT, row, 0, width), self.size_log)
        };
        // A warp takes a run of as many of a parent's segments as a pass holds, or else one.
        let in_run_log = PASS.ilog2().saturating_sub(size_log).min(self.children_log);
        let run_len = 1 << (in_run_log + size_log);
        for warp in cx.phase() {
            if self.is_first {
                let len = (count << size_log).div_ceil(MAX_WARPS);
                clipped(source, warp * len, len).prefetch();
            }
            for run in cx.turns(0..count >> in_run_log, warp) {
                let first = run << in_run_log;
                let start = self.start_of(first.into(), size_log).in_lane(0);
                let found = maxima(clipped(source, start, run_len), size_log);
                let keys = list.keys.part(first, 1 << in_run_log);
                for i in 0..4 {
                    // Only the first element of each segment names an entry that exists.
                    let element = (lane() << 2) + i as u32;
                    let inside = (element & ((1 << size_log) - 1)) * PASS;
                    keys.scatter((element >> size_log) + inside, found.0[i]);
                }
            }
            for round in cx.turns(0..count.div_ceil(WARP), warp) {
                let segment = lane() + round * WARP;
                let start = F32::from_bits(self.start_of(segment, self.size_log));
                list.starts.part(0, count).scatter(segment, start);
            }
        }
    }

    #[inline(always)]
    fn start_of(&self, segment: U32, size_log: u32) -> U32 {
        let offset = (segment & ((1 << self.children_log) - 1)) << size_log;
        let parents = self.parents.part(0, if self.is_first { 0 } else { self.parents.len() });
        parents.pick(segment >> self.children_log).to_bits() + offset
    }
}

/// The largest element of each segment of a run, in the place of the segment's first. The run is
/// one segment, or at most one pass.
#[inline(always)]
pub(super) fn maxima(run: Elements, size_log: u32) -> Quad {
    let mut most = Quad::splat(f32::NEG_INFINITY);
    for start in passes(run.len()) {
        let pass = run.pass(start);
        let mut keys = padded(pass.load().widen(), pass.len(), f32::NEG_INFINITY);
        for key in &mut keys.0 {
            *key = key.less_than(f32::INFINITY).select(*key, f32::INFINITY);
        }
        most = larger(most, keys);
    }
    let [a, b, c, d] = most.0;
    match size_log {
        0 => most,
        1 => Quad([a.max(b), b, c.max(d), d]),
        _ => Quad([largest_among(a.max(b).max(c.max(d)), 1 << (size_log - 2)), b, c, d]),
    }
}
