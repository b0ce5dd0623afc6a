//! A bitonic sort of segments in shared memory.

use crate::op::Context;
use crate::simt::{Shared, U32, WARP, lane};

/// Segments of a row.
#[derive(Clone, Copy)]
pub(super) struct List {
    /// The largest element of each. None is a NaN.
    pub keys: Shared,
    /// Where each starts, as the bits of a float. Such floats have the order of their bits.
    pub starts: Shared,
}

impl List {
    /// Sorts the first `len`, a power of two, by falling key and then by rising start.
    #[inline(always)]
    pub fn sort(self, cx: &Context, len: u32) {
        let list = Self { keys: self.keys.part(0, len), starts: self.starts.part(0, len) };
        let (mut run, mut distance) = (2, 1);
        while run <= len {
            for warp in cx.phase() {
                for round in cx.turns(0..len.div_ceil(2 * WARP), warp) {
                    let pair = lane() + round * WARP;
                    let lower = pair + (pair & !(distance - 1));
                    // Every other run is sorted backwards, which the next merge needs.
                    let ahead = lower + (lower & run).min(distance);
                    let behind = lower + ((lower + run) & run).min(distance);
                    list.order(ahead, behind);
                }
            }
            (run, distance) = if distance > 1 { (run, distance / 2) } else { (2 * run, run) };
        }
    }

    /// Puts the better of two entries `ahead`.
    #[inline(always)]
    fn order(self, ahead: U32, behind: U32) {
        let keys = (self.keys.pick(ahead), self.keys.pick(behind));
        let starts = (self.starts.pick(ahead), self.starts.pick(behind));
        let is_tie = keys.0.equals(keys.1);
        let swaps = is_tie.select(starts.1, keys.0).less_than(is_tie.select(starts.0, keys.1));
        self.keys.scatter(ahead, swaps.select(keys.1, keys.0));
        self.keys.scatter(behind, swaps.select(keys.0, keys.1));
        self.starts.scatter(ahead, swaps.select(starts.1, starts.0));
        self.starts.scatter(behind, swaps.select(starts.0, starts.1));
    }
}
