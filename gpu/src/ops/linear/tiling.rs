//! The constants that tune a linear map, and how it uses shared memory. Lengths count floats.

use super::Linear;
use super::layout::{CHUNK, Layout, TILE_ROWS};
use crate::ops::squares::STRETCH;
use crate::simt::{PASS, Shared};

/// The most routes that share one read of the weights. With this many, arithmetic sets the pace.
pub(super) const MAX_RUN: u32 = 16;

/// What a block that is not tuned has the L2 cache fetch while it waits for its inputs. Orin's cache
/// holds twice that for each SM. A tuned one fills its registers instead: fetching more than that, or
/// for the op after, delays the barrier by as much as it gains.
pub(super) const PREFETCH_BYTES: u32 = 128 << 10;

/// Inputs are placed only once if they fit this: one row of 14,336, or four of 3,584.
const MAX_INPUTS_LEN: u32 = 14336 / PASS * pass_len(8);

/// Longer ones are placed again for each round, and so leave more to the sums.
const PANEL_LEN: u32 = 9216 / PASS * pass_len(8);

/// The inputs and the sums together.
const MAX_LEN: u32 = (20 << 10) - MAX_RUN * ROUTE_PADDING;

/// For one short row, that is a barrier after every 3 MiB of weights.
const MAX_SUMS_LEN: u32 = 15 << 10;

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

/// A chunk of floats. The padding puts the chunks of a pass in different banks.
pub(super) const FLOATS_LEN: u32 = CHUNK + 4;

/// An integer is 256 times its high limb plus its low one, both signed bytes. A chunk has the high
/// limbs and then the low ones.
pub(super) const LIMB_LEN: u32 = CHUNK / 4;
pub(super) const INTEGERS_LEN: u32 = 2 * LIMB_LEN;

/// The chunks of a pass are followed by two notes for each: its step, negated if it has a rest, and the
/// sum of its integers.
pub(super) const NOTES: u32 = QUARTERS * INTEGERS_LEN;
pub(super) const TERM_LEN: u32 = NOTES + 2 * QUARTERS;

/// Puts the inputs of neighbouring routes in different banks.
const ROUTE_PADDING: u32 = INTEGERS_LEN;

/// A pass of inputs. One of integers is followed by its rest: what their rounding left, or zeros.
#[inline(always)]
pub(super) const fn pass_len(bits: u32) -> u32 {
    if bits <= 8 { 2 * TERM_LEN } else { QUARTERS * FLOATS_LEN }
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
    /// The most routes whose inputs fit one panel.
    pub(super) whole_routes: u32,
    /// Of a row, as are the next two.
    pub(super) chunks: u32,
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

impl Cuts {
    /// The same rounds, for a panel of so many segments.
    #[inline(always)]
    pub const fn with_panel(self, panel_segments: u32) -> Self {
        Self { panel_segments, reciprocal: over(1 << RECIPROCAL_BITS, panel_segments) + 1, ..self }
    }

    /// Piece number `index` of a round, as its strip of tile and side, and its segment in the panel.
    #[inline(always)]
    pub fn split(&self, index: u32) -> (u32, u32) {
        let strip = (index * self.reciprocal) >> RECIPROCAL_BITS;
        (strip, index - strip * self.panel_segments)
    }
}

impl Sizes {
    /// For launches of up to `max_routes` routes.
    pub const fn new(layout: &Layout, sides: u32, max_routes: u32) -> Self {
        let (routes, passes) = (at_most(max_routes as u64, MAX_RUN), layout.inputs.div_ceil(PASS));
        let segments = passes.div_ceil(segment_passes(layout.bits));
        let (planes, outputs) = (routes * sides * (segments + 1), layout.tiles() * TILE_ROWS);
        let stretches = layout.inputs.div_ceil(STRETCH);
        let all_inputs = routes * segments * segment_len(layout.bits);
        let inputs_len = if all_inputs <= MAX_INPUTS_LEN { all_inputs } else { PANEL_LEN };
        let sums_len = at_most(planes as u64 * outputs as u64, MAX_SUMS_LEN);
        let sizes = Self {
            tile_bytes: layout.tile_bytes(),
            whole_routes: at_most(
                over(inputs_len, segments * segment_len(layout.bits)) as u64,
                routes,
            ),
            chunks: layout.chunks(),
            segments,
            stretches,
            segment_passes: segment_passes(layout.bits),
            pass_len: pass_len(layout.bits),
            inputs_len: inputs_len + routes * ROUTE_PADDING,
            sums_len: at_most(sums_len as u64, MAX_LEN - inputs_len),
            squares_len: routes * stretches,
            alone: Cuts { panel_segments: 0, round_tiles: 0, reciprocal: 0 },
        };
        Self { alone: sizes.cuts(1, sides), ..sizes }
    }

    /// How a run of so many routes is cut up.
    #[inline(always)]
    pub(super) fn cuts_of(&self, routes: u32, sides: u32) -> Cuts {
        if routes == 1 { self.alone } else { self.cuts(routes, sides) }
    }

    #[inline(always)]
    pub(super) const fn shared_len(&self) -> u32 {
        self.inputs_len + self.sums_len + self.squares_len
    }

    #[inline(always)]
    const fn cuts(&self, routes: u32, sides: u32) -> Cuts {
        let fitting = over(
            self.inputs_len - routes * ROUTE_PADDING,
            routes * self.segment_passes * self.pass_len,
        );
        let panel_segments = at_most(fitting as u64, self.segments);
        let round_tiles = over(self.sums_len, routes * sides * (panel_segments + 1) * TILE_ROWS);
        Cuts { panel_segments, round_tiles, reciprocal: 0 }.with_panel(panel_segments)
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
    /// From one route's inputs in a panel to the next one's.
    pub route_len: u32,
    /// One sum for each output of a round.
    pub plane_len: u32,
    /// The planes of one side of one route.
    pub side_len: u32,
    sides: u32,
    stretches: u32,
    inputs: Shared,
    sums: Shared,
    squares: Shared,
}

impl Tiling {
    #[inline(always)]
    pub fn new(op: &Linear, shared: Shared, routes: u32) -> Self {
        let (sizes, cuts) = (&op.sizes, op.sizes.cuts_of(routes, op.sides));
        let plane_len = cuts.round_tiles * TILE_ROWS;
        Self {
            cuts,
            route_len: cuts.panel_segments * sizes.segment_passes * sizes.pass_len + ROUTE_PADDING,
            plane_len,
            side_len: (cuts.panel_segments + 1) * plane_len,
            sides: op.sides,
            stretches: sizes.stretches,
            inputs: shared.part(0, sizes.inputs_len),
            sums: shared.part(sizes.inputs_len, sizes.sums_len),
            squares: shared.part(sizes.inputs_len + sizes.sums_len, sizes.squares_len),
        }
    }

    /// The inputs in the current panel, of this route and those after it.
    #[inline(always)]
    pub fn inputs_from(&self, route: u32) -> Shared {
        self.inputs.after(route * self.route_len)
    }

    /// Their sums.
    #[inline(always)]
    pub fn sums_from(&self, route: u32) -> Shared {
        self.sums.after(route * self.route_sums_len())
    }

    #[inline(always)]
    pub fn route_sums_len(&self) -> u32 {
        self.sides * self.side_len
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
