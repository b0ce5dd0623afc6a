//! From the segments' sums to the outputs: the bias, the gating and the residual.
//!
//! A block often has only a few dozen outputs, and the grid waits for them. So a lane takes one.

use core::hint::cold_path;
use core::ops::Range;

use super::run::Run;
use super::tiling::Tiling;
use super::{BIAS, Linear, OUTPUT, RESIDUAL, TILE_ROWS, UP_BIAS};
use crate::op::{Context, Pairs};
use crate::simt::{Dtype, F32, U32, WARP, lane};

/// Sums that are read from shared memory at once.
const BATCH: u32 = 4;

/// Neighbouring outputs of one route.
struct Piece {
    row: u32,
    /// Where they start in that row, and in a vector of biases.
    column: u32,
    weight: u32,
    len: u32,
}

impl Piece {
    #[inline(always)]
    fn new(op: &Linear, run: &Run, route: u32, first: u32, end: u32) -> Self {
        let ((row, place), outputs) = (run.place(op, route), op.layout.outputs);
        let (column, weight) = (place * outputs + first, run.expert * outputs + first);
        Self { row, column, weight, len: end.min(outputs) - first }
    }

    /// Zeros, if there is no such vector.
    #[inline(always)]
    fn bias(&self, cx: &Context, operand: u32) -> F32 {
        let len = if cx.has(operand) { self.len } else { 0 };
        F32::from_bits(cx.flat::<u32>(operand).part(self.weight * len.min(1), len).pick(lane()))
    }
}

/// Has the L2 cache fetch what the outputs of a run's first route will need.
#[inline(always)]
pub(super) fn prefetch(op: &Linear, cx: &Context, run: &Run) {
    let piece = Piece::new(op, run, 0, run.tiles.start * TILE_ROWS, run.tiles.end * TILE_ROWS);
    if cx.has(BIAS) {
        cx.flat::<f32>(BIAS).part(piece.weight, piece.len).prefetch();
    }
    if cx.has(RESIDUAL) {
        cx.row(RESIDUAL, piece.row, piece.column, piece.len).prefetch();
    }
}

/// Adds up a `panel` of segments for `tiles`, and after the last panel writes their outputs.
#[inline(always)]
pub(super) fn add_up(
    op: &Linear,
    cx: &Context,
    run: &Run,
    tiling: &Tiling,
    tiles: &Range<u32>,
    panel: &Range<u32>,
) {
    let (first, end) = (tiles.start * TILE_ROWS, tiles.end * TILE_ROWS);
    for warp in cx.phase() {
        for (route, turn) in Pairs::new(run.routes, (end - first).div_ceil(WARP), warp, cx.warps) {
            let start = first + turn * WARP;
            let piece = Piece::new(op, run, route, start, end.min(start + WARP));
            let (bias, mut residual) = (piece.bias(cx, BIAS), (Dtype::F32, U32::splat(MINUS_ZERO)));
            if cx.has(RESIDUAL) {
                let elements = cx.row(RESIDUAL, piece.row, piece.column, piece.len);
                residual = (elements.dtype(), elements.gather(lane()));
            }

            let sums = Sums { op, tiling, route, start: turn * WARP, len: piece.len, panel };
            let mut y = sums.total(0) + bias;
            let mut sound = y.is_finite();
            if op.sides == 2 {
                let up = piece.bias(cx, UP_BIAS) + sums.total(1);
                sound &= up.is_finite();
                y = op.gating.of(y, up);
            }
            if panel.end < op.sizes.segments {
                cold_path();
                continue;
            }
            let y = y + residual.0.widen(residual.1);
            let output = cx.row(OUTPUT, piece.row, piece.column, piece.len);
            output.scatter(lane(), output.dtype().narrow(y));
            if !(sound & y.abs().less_than(output.dtype().overflow())).all() {
                run.fail(op, cx, route);
            }
        }
    }
}

/// Adding this changes no number, and not the sign of a zero.
const MINUS_ZERO: u32 = (-0.0f32).to_bits();

/// Up to 32 of one route's outputs in a round.
struct Sums<'s> {
    op: &'s Linear,
    tiling: &'s Tiling,
    route: u32,
    start: u32,
    len: u32,
    panel: &'s Range<u32>,
}

impl Sums<'_> {
    /// The sum over all segments so far, which is also kept for the next panel.
    #[inline(always)]
    fn total(&self, side: u32) -> F32 {
        let Self { op, tiling, route, start, len, panel } = *self;
        let (planes, step) = (tiling.sums(route, side), tiling.plane_len);
        let earlier = planes.part(tiling.cuts.panel_segments * step + start, len);
        let mut total = earlier.part(0, if panel.start == 0 { 0 } else { len }).pick(lane());

        // Lanes without an output aim past the end, as all do after the last segment.
        let planes = planes.part(0, (panel.end - panel.start) * step);
        let is_spare = (lane() + (WARP - len)) >> WARP.ilog2();
        let own = lane() + start + is_spare * planes.len();
        let mut first = 0;
        while first < planes.len() {
            let mut sums = [F32::splat(0.0); BATCH as usize];
            for i in 0..BATCH {
                sums[i as usize] = planes.pick(own + first + i * step);
            }
            for i in 0..BATCH as usize {
                total = total + sums[i];
            }
            first += BATCH * step;
        }
        if panel.end < op.sizes.segments {
            earlier.scatter(lane(), total);
        }
        total
    }
}
