//! A stage in shared memory, and the copies that fill it. Lengths count words.
//!
//! A stage has the band's rows of the scratch, and then a tile for each warp to copy: each strip's two, which
//! with two sides are the same one of each. A tile has its chunk of each pass, and then the group of each.
//!
//! Copies that would reach past the last tile or chunk fetch that one again. What follows from it is not
//! stored, or meets inputs of zero.

use super::product::{Job, Step};
use super::scratch::row_len;
use super::{BAND, STRIPS, TILES, WARPS};
use crate::ops::linear::patches::tile_bytes;
use crate::ops::linear::tiling::{QUARTERS, segment_passes};
use crate::ops::linear::{GROUP_BYTES, Layout};
use crate::simt::{Mask, PASS, Shared, U32, lane, passes};

const GROUP_LEN: u32 = GROUP_BYTES / 4;
const _: () = assert!(STRIPS * TILES as u32 == WARPS);

#[derive(Clone, Copy)]
pub(super) struct Stage {
    shared: Shared,
    pub bits: u32,
}

impl Stage {
    #[inline(always)]
    pub const fn len(bits: u32) -> u32 {
        BAND * row_len(bits) + WARPS * tile_len(bits)
    }

    /// The classes take turns in two places.
    #[inline(always)]
    pub fn new(shared: Shared, bits: u32, class: u32) -> Self {
        Self { shared: shared.part(class % 2 * Self::len(bits), Self::len(bits)), bits }
    }

    /// The rows of the band's tokens from this one on. Those past the last may hold anything.
    #[inline(always)]
    pub fn rows_from(self, token: u32) -> Shared {
        self.shared.after(token * row_len(self.bits))
    }

    /// A tile's chunk of one pass, and its group.
    #[inline(always)]
    pub fn chunk(self, tile: u32, pass: u32) -> (Shared, Shared) {
        let (tile, len) = (self.tile(tile), chunk_len(self.bits));
        (
            tile.part(pass * len, len),
            tile.part(segment_passes(self.bits) * len + pass * GROUP_LEN, GROUP_LEN),
        )
    }

    /// Starts a warp's part in filling it.
    #[inline(always)]
    pub fn fetch(self, job: &Job, step: Step, warp: u32) {
        let (bits, scratch) = (self.bits, job.scratch(self.bits));
        let (start, len) = (
            step.class * scratch.class_len() + job.first * row_len(bits),
            job.tokens * row_len(bits),
        );
        let rows = scratch.terms(step.segment, step.is_rest).part(start, len).cast();
        for turn in 0..(BAND * row_len(bits)).div_ceil(WARPS * PASS) {
            let place = lane() * 4 + (turn * WARPS + warp) * PASS;
            self.shared.fetch(place, rows, place * 4, place.less_than(len));
        }

        let (Job { op, cx, .. }, to, len) = (job, self.tile(warp), chunk_len(bits));
        let is_up = op.sides == 2 && warp % 2 == 1;
        let tile = job.first_tile(warp / 2) + if is_up { 0 } else { warp % 2 };
        let from = tile_bytes(op, cx, 0, tile, is_up);
        let first = step.segment * segment_passes(bits) * QUARTERS + step.class;
        let chunk_of = |pass: U32| (pass * QUARTERS + first).min(op.sizes.chunks - 1);
        for start in passes(segment_passes(bits) * len) {
            let place = lane() * 4 + start;
            let offset = chunk_of(place >> len.ilog2()) * len + (place & (len - 1));
            to.fetch(place, from, offset * 4, Mask::splat(true));
        }
        let (pass, place) = (lane() >> 2, lane() * 4 + segment_passes(bits) * len);
        let offset = (chunk_of(pass) >> op.layout.group_shift) * GROUP_LEN + (lane() & 3) * 4;
        to.fetch(
            place,
            from,
            (offset + op.sizes.chunks * len) * 4,
            pass.less_than(segment_passes(bits)),
        );
    }

    #[inline(always)]
    fn tile(self, tile: u32) -> Shared {
        self.shared
            .part(BAND * row_len(self.bits) + tile * tile_len(self.bits), tile_len(self.bits))
    }
}

#[inline(always)]
const fn chunk_len(bits: u32) -> u32 {
    Layout::chunk_bytes_of(bits) / 4
}

#[inline(always)]
const fn tile_len(bits: u32) -> u32 {
    segment_passes(bits) * (chunk_len(bits) + GROUP_LEN)
}
