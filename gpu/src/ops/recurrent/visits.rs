//! A warp's way through a state whose tiles hold whole lines.

use core::ops::Range;

use super::floats;
use super::tiling::{Place, Tiling};
use crate::op::Context;
use crate::simt::Span;

/// Tiles that a block fetches ahead of its op: one for each warp, and a small part of a Jetson's L2.
const TILES_AHEAD: u32 = 16;

/// Has the L2 cache fetch a block's first tiles of the operand `state`.
#[inline(always)]
pub(super) fn prefetch(cx: &Context, tiling: &Tiling, state: u32, warp: u32, warps: u32) {
    let tasks = cx.share.of(tiling.tasks(cx.sequences()));
    if tasks.is_empty() {
        return;
    }
    let (place, len) = (tiling.place(tasks.start), tiling.tile_len());
    let (first, bank) = (tiling.number(place), cx.committed_bank(place.sequence));
    let count = (tasks.end - tasks.start).min(tiling.tasks(1) - first).min(TILES_AHEAD);
    floats(cx, state, bank, first * len, count * len).prefetch_among(warp, warps);
}

/// A warp's turns at the tiles of a state operand.
pub(super) struct Visits<'v> {
    cx: &'v Context<'v>,
    tiling: &'v Tiling,
    state: u32,
    tasks: Range<u32>,
    /// The last sequence and its committed bank, which takes a trip to memory to find.
    known: (u32, u32),
}

/// A tile, with its memory in the committed bank and in the spare one.
pub(super) struct Visit {
    pub place: Place,
    pub from: Span<f32>,
    pub to: Span<f32>,
}

impl<'v> Visits<'v> {
    #[inline(always)]
    pub fn new(cx: &'v Context<'v>, tiling: &'v Tiling, state: u32, warp: u32) -> Self {
        let tasks = cx.share.of(tiling.tasks(cx.sequences()));
        Self { cx, tiling, state, tasks: tasks.start + warp..tasks.end, known: (u32::MAX, 0) }
    }
}

impl Iterator for Visits<'_> {
    type Item = Visit;

    #[inline(always)]
    fn next(&mut self) -> Option<Visit> {
        let Self { cx, tiling, state, .. } = *self;
        if self.tasks.is_empty() {
            return None;
        }
        let place = tiling.place(self.tasks.start);
        self.tasks.start += cx.warps;
        if place.sequence != self.known.0 {
            self.known = (place.sequence, cx.committed_bank(place.sequence));
        }
        let bank = self.known.1;
        // The warp's next tile arrives in the L2 cache while it works on this one.
        let ahead = tiling.number(place) + cx.warps;
        if !self.tasks.is_empty() && ahead < tiling.tasks(1) {
            floats(cx, state, bank, ahead * tiling.tile_len(), tiling.tile_len()).prefetch();
        }
        let from = tiling.memory(cx, state, bank, place);
        Some(Visit { place, from, to: tiling.memory(cx, state, bank ^ 1, place) })
    }
}
