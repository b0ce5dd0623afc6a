//! From the segments' sums to the outputs: the bias, the gating and the residual.

use core::ops::Range;

use super::run::Run;
use super::tiling::Tiling;
use super::{BIAS, Linear, OUTPUT, RESIDUAL, TILE_ROWS, UP_BIAS};
use crate::op::{Context, Pairs};
use crate::simt::{Loading, PASS, Quad};

/// Sums that are read from shared memory at once.
const BATCH: u32 = 4;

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
    let (outputs, first) = (op.layout.outputs, tiles.start * TILE_ROWS);
    let len = outputs.min(tiles.end * TILE_ROWS) - first;
    for warp in cx.phase() {
        for (route, pass) in Pairs::new(run.routes, len.div_ceil(PASS), warp, cx.warps) {
            let ((row, place), start) = (run.place(op, route), pass * PASS);
            let len = (len - start).min(PASS);
            let (column, weight) =
                (place * outputs + first + start, run.expert * outputs + first + start);
            let bias = load_if_given(cx, BIAS, 0, weight, len);
            let residual = load_if_given(cx, RESIDUAL, row, column, len);

            let sums = Sums { tiling, route, start, len, panel };
            let (y, up) =
                (sums.total(0), if op.sides == 2 { sums.total(1) } else { Quad::default() });
            if panel.end < tiling.segments {
                continue;
            }
            let mut y = y + bias.widen();
            let mut sound = y.is_finite();
            if op.sides == 2 {
                let up = up + load_if_given(cx, UP_BIAS, 0, weight, len).widen();
                sound &= up.is_finite();
                y = op.gating.apply(y, up);
            }
            if cx.has(RESIDUAL) {
                y = y + residual.widen();
            }
            sound &= cx.row(OUTPUT, row, column, len).store_checked(y);
            if !sound.all() {
                run.fail(op, cx, route);
            }
        }
    }
}

#[inline(always)]
fn load_if_given(cx: &Context, operand: u32, row: u32, start: u32, len: u32) -> Loading {
    if cx.has(operand) { cx.row(operand, row, start, len).load() } else { Loading::zeros() }
}

/// One pass of one route's outputs in a round.
struct Sums<'s> {
    tiling: &'s Tiling,
    route: u32,
    start: u32,
    len: u32,
    panel: &'s Range<u32>,
}

impl Sums<'_> {
    /// The sum over all segments so far, which is also kept for the next panel.
    #[inline(always)]
    fn total(&self, side: u32) -> Quad {
        let Self { tiling, route, start, len, panel } = *self;
        let (len, segments) = (len.next_multiple_of(4), panel.end - panel.start);
        let earlier = tiling.sums(route, side, tiling.panel_segments).part(start, len);
        let mut total = if panel.start == 0 { Quad::default() } else { earlier.load() };
        for batch in 0..segments.div_ceil(BATCH) {
            let mut sums = [Quad::default(); BATCH as usize];
            for i in 0..BATCH {
                let segment = batch * BATCH + i;
                let len = if segment < segments { len } else { 0 };
                sums[i as usize] =
                    tiling.sums(route, side, segment.min(segments)).part(start, len).load();
            }
            for i in 0..BATCH as usize {
                total = total + sums[i];
            }
        }
        earlier.store(total);
        total
    }
}
