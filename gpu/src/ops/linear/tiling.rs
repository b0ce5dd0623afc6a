//! The constants that tune a linear map, and how it uses shared memory. Lengths count floats.

use super::Linear;
use super::layout::{CHUNK, Layout, TILE_ROWS};
use crate::ops::squares::STRETCH;
use crate::simt::{PASS, Shared};

/// The most routes that share one read of the weights. With this many, arithmetic sets the pace.
pub(super) const MAX_RUN: u32 = 16;

/// What a block has the L2 cache fetch while it waits for its inputs. Orin's cache holds twice that
/// for each SM.
pub(super) const PREFETCH_BYTES: u32 = 128 << 10;

/// One row of 9,216 floats fits, and so is placed only once.
const MAX_INPUTS_LEN: u32 = 11 << 10;

/// For one row, that is a barrier after every 2 MiB of weights.
const MAX_SUMS_LEN: u32 = 9 << 10;

/// Chunks in a pass, one for each quarter of a warp.
pub(super) const QUARTERS: u32 = PASS / CHUNK;

/// Passes in a segment: as many as make about 4 KiB, which a warp holds in 32 registers a lane.
#[inline(always)]
pub(super) const fn segment_passes(bits: u32) -> u32 {
    if bits <= 4 {
        4
    } else if bits <= 8 {
        2
    } else {
        1
    }
}

#[inline(always)]
pub(super) const fn segments(layout: &Layout) -> u32 {
    let passes = segment_passes(layout.bits);
    (layout.inputs.div_ceil(PASS) + passes - 1) >> (passes / 2)
}

/// A chunk of inputs: 32 floats, or 32 integers in 16 words with their step and their sum. The
/// padding puts the chunks of a pass in different banks.
#[inline(always)]
pub(super) const fn chunk_len(bits: u32) -> u32 {
    if bits <= 8 { CHUNK / 2 + 4 } else { CHUNK + 4 }
}

#[inline(always)]
pub(super) const fn segment_len(bits: u32) -> u32 {
    segment_passes(bits) * QUARTERS * chunk_len(bits)
}

/// The three areas of shared memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Room {
    inputs: u32,
    sums: u32,
    squares: u32,
}

impl Room {
    pub(super) const fn new(layout: &Layout, sides: u32, max_routes: u32) -> Self {
        let routes = at_most(max_routes as u64, MAX_RUN);
        let (segments, outputs) = (segments(layout), layout.tiles() * TILE_ROWS);
        let planes = routes * sides * (segments + 1);
        Self {
            inputs: at_most((routes * segments * segment_len(layout.bits)) as u64, MAX_INPUTS_LEN),
            sums: at_most(planes as u64 * outputs as u64, MAX_SUMS_LEN),
            squares: routes * layout.inputs.div_ceil(STRETCH),
        }
    }

    #[inline(always)]
    pub(super) const fn len(&self) -> u32 {
        self.inputs + self.sums + self.squares
    }
}

const fn at_most(value: u64, limit: u32) -> u32 {
    if value < limit as u64 { value as u32 } else { limit }
}

/// How one run is cut up.
pub(super) struct Tiling {
    pub segments: u32,
    pub panel_segments: u32,
    pub round_tiles: u32,
    sides: u32,
    stretches: u32,
    /// One route's inputs in a panel.
    panel_len: u32,
    inputs: Shared,
    sums: Shared,
    squares: Shared,
}

impl Tiling {
    #[inline(always)]
    pub fn new(op: &Linear, shared: Shared, routes: u32) -> Self {
        let (segments, segment_len) = (segments(&op.layout), segment_len(op.layout.bits));
        let mut panel_segments = segments;
        if routes * segments * segment_len > op.room.inputs {
            panel_segments = op.room.inputs / (routes * segment_len).max(1);
        }
        let tile_len = routes * op.sides * (panel_segments + 1) * TILE_ROWS;
        Self {
            segments,
            panel_segments,
            round_tiles: op.room.sums / tile_len.max(1),
            sides: op.sides,
            stretches: op.layout.inputs.div_ceil(STRETCH),
            panel_len: panel_segments * segment_len,
            inputs: shared.part(0, op.room.inputs),
            sums: shared.part(op.room.inputs, op.room.sums),
            squares: shared.part(op.room.inputs + op.room.sums, op.room.squares),
        }
    }

    /// A route's inputs in the current panel.
    #[inline(always)]
    pub fn inputs(&self, route: u32) -> Shared {
        self.inputs.part(route * self.panel_len, self.panel_len)
    }

    /// The sums of the current round's outputs over one segment of the current panel. After the last
    /// segment's come those over all earlier panels.
    #[inline(always)]
    pub fn sums(&self, route: u32, side: u32, segment: u32) -> Shared {
        let plane = (route * self.sides + side) * (self.panel_segments + 1) + segment;
        let len = self.round_tiles * TILE_ROWS;
        self.sums.part(plane * len, len)
    }

    /// The sum of squares of each stretch of a route's inputs.
    #[inline(always)]
    pub fn squares(&self, route: u32) -> Shared {
        self.squares.part(route * self.stretches, self.stretches)
    }
}
