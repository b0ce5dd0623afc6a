//! The constants that tune a linear map, and how it uses shared memory. Lengths count floats.

use core::hint::cold_path;

use super::Linear;
use super::layout::{CHUNK, Layout, TILE_ROWS};
use crate::ops::squares::STRETCH;
use crate::simt::{PASS, Shared};

/// The most routes that share one read of the weights. With this many, arithmetic sets the pace.
pub(super) const MAX_RUN: u32 = 16;

/// What a block has the L2 cache fetch while it waits for its inputs. Orin's cache holds twice that
/// for each SM.
pub(super) const PREFETCH_BYTES: u32 = 128 << 10;

/// One row of 9,216 inputs fits, and so is placed only once.
const MAX_INPUTS_LEN: u32 = 9216 / PASS * pass_len(8);

/// For one row, that is a barrier after every 2 MiB of weights.
const MAX_SUMS_LEN: u32 = (20 << 10) - MAX_INPUTS_LEN;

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

/// A chunk of inputs: 32 floats, or 32 integers in 16 words with their step, their sum and a flag
/// for a rest. The padding puts the chunks of a pass in different banks.
#[inline(always)]
pub(super) const fn chunk_len(bits: u32) -> u32 {
    if bits <= 8 { CHUNK / 2 + 4 } else { CHUNK + 4 }
}

/// A pass of inputs. One of integers is followed by its rest: what their rounding left, or zeros.
#[inline(always)]
pub(super) const fn pass_len(bits: u32) -> u32 {
    QUARTERS * chunk_len(bits) * if bits <= 8 { 2 } else { 1 }
}

#[inline(always)]
pub(super) const fn segment_len(bits: u32) -> u32 {
    segment_passes(bits) * pass_len(bits)
}

/// What follows from a map's shape. The host works it out, as a block has no time to.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Sizes {
    pub(super) tile_bytes: u32,
    /// Of a row, as are the next two.
    pub(super) passes: u32,
    pub(super) segments: u32,
    pub(super) stretches: u32,
    pub(super) segment_passes: u32,
    /// A pass of inputs in shared memory.
    pub(super) pass_len: u32,
    /// The three areas of shared memory.
    inputs_len: u32,
    sums_len: u32,
    squares_len: u32,
    /// For a run of one route.
    alone: Cuts,
}

/// How one run is cut up.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Cuts {
    pub panel_segments: u32,
    pub round_tiles: u32,
    /// 2 to the power of `RECIPROCAL_BITS`, over `panel_segments`.
    reciprocal: u32,
}

/// Exact for all the segments of a round, as their sums fit in `MAX_SUMS_LEN`.
const RECIPROCAL_BITS: u32 = 20;
const _: () = assert!((MAX_SUMS_LEN / TILE_ROWS).pow(2) < 1 << RECIPROCAL_BITS);

impl Sizes {
    /// For launches of up to `max_routes` routes.
    pub const fn new(layout: &Layout, sides: u32, max_routes: u32) -> Self {
        let (routes, passes) = (at_most(max_routes as u64, MAX_RUN), layout.inputs.div_ceil(PASS));
        let segments = passes.div_ceil(segment_passes(layout.bits));
        let (planes, outputs) = (routes * sides * (segments + 1), layout.tiles() * TILE_ROWS);
        let stretches = layout.inputs.div_ceil(STRETCH);
        let sizes = Self {
            tile_bytes: layout.tile_bytes(),
            passes,
            segments,
            stretches,
            segment_passes: segment_passes(layout.bits),
            pass_len: pass_len(layout.bits),
            inputs_len: at_most(
                (routes * segments * segment_len(layout.bits)) as u64,
                MAX_INPUTS_LEN,
            ),
            sums_len: at_most(planes as u64 * outputs as u64, MAX_SUMS_LEN),
            squares_len: routes * stretches,
            alone: Cuts { panel_segments: 0, round_tiles: 0, reciprocal: 0 },
        };
        Self { alone: sizes.cuts(1, sides), ..sizes }
    }

    #[inline(always)]
    pub(super) const fn shared_len(&self) -> u32 {
        self.inputs_len + self.sums_len + self.squares_len
    }

    #[inline(always)]
    const fn cuts(&self, routes: u32, sides: u32) -> Cuts {
        let fitting = over(self.inputs_len, routes * self.segment_passes * self.pass_len);
        let panel_segments = at_most(fitting as u64, self.segments);
        Cuts {
            panel_segments,
            round_tiles: over(self.sums_len, routes * sides * (panel_segments + 1) * TILE_ROWS),
            reciprocal: over(1 << RECIPROCAL_BITS, panel_segments) + 1,
        }
    }
}

#[inline(always)]
const fn at_most(value: u64, limit: u32) -> u32 {
    if value < limit as u64 { value as u32 } else { limit }
}

/// A division that cannot panic.
#[inline(always)]
const fn over(dividend: u32, divisor: u32) -> u32 {
    dividend / if divisor == 0 { 1 } else { divisor }
}

/// One run's use of shared memory.
pub(super) struct Tiling {
    pub cuts: Cuts,
    /// One route's inputs in a panel.
    panel_len: u32,
    /// One sum for each output of a round.
    pub plane_len: u32,
    /// The planes of one side of one route.
    side_len: u32,
    sides: u32,
    stretches: u32,
    inputs: Shared,
    sums: Shared,
    squares: Shared,
}

impl Tiling {
    #[inline(always)]
    pub fn new(op: &Linear, shared: Shared, routes: u32) -> Self {
        let (sizes, mut cuts) = (&op.sizes, op.sizes.alone);
        if routes > 1 {
            cold_path();
            cuts = sizes.cuts(routes, op.sides);
        }
        let plane_len = cuts.round_tiles * TILE_ROWS;
        Self {
            cuts,
            panel_len: cuts.panel_segments * sizes.segment_passes * sizes.pass_len,
            plane_len,
            side_len: (cuts.panel_segments + 1) * plane_len,
            sides: op.sides,
            stretches: sizes.stretches,
            inputs: shared.part(0, sizes.inputs_len),
            sums: shared.part(sizes.inputs_len, sizes.sums_len),
            squares: shared.part(sizes.inputs_len + sizes.sums_len, sizes.squares_len),
        }
    }

    /// Segment number `index` of a round, as its strip of tile and side, and its place in the panel.
    #[inline(always)]
    pub fn split(&self, index: u32) -> (u32, u32) {
        let strip = (index * self.cuts.reciprocal) >> RECIPROCAL_BITS;
        (strip, index - strip * self.cuts.panel_segments)
    }

    /// A route's inputs in the current panel.
    #[inline(always)]
    pub fn inputs(&self, route: u32) -> Shared {
        self.inputs.part(route * self.panel_len, self.panel_len)
    }

    /// A plane of sums for each segment of the current panel, and a last one for all earlier panels.
    #[inline(always)]
    pub fn sums(&self, route: u32, side: u32) -> Shared {
        self.sums.part((route * self.sides + side) * self.side_len, self.side_len)
    }

    /// The sum of squares of each stretch of a route's inputs.
    #[inline(always)]
    pub fn squares(&self, route: u32) -> Shared {
        self.squares.part(route * self.stretches, self.stretches)
    }
}
