//! From a run's inputs to shared memory: the norm, and the rounding for quantised weights.

use core::ops::Range;

use super::run::Run;
use super::tiling::{QUARTERS, Sizes, Tiling, chunk_len, pass_len};
use super::{CHUNK, Linear, NORM_WEIGHT};
use crate::op::{Context, Pairs};
use crate::ops::squares;
use crate::simt::{F32, Mask, PASS, Quad, Shared, lane};

/// 127·256, so that an integer also splits into two signed bytes, as tensor cores take them.
const LARGEST: f32 = 32512.0;

/// Keeps the reciprocal of a step finite.
const MIN_MAGNITUDE: f32 = 1e-32;

/// A lane is drowned if its chunk has an input this many times its own largest. Short of that, its
/// error stays below 1e-3 even where the weights ignore that input.
const OUTLIER_RATIO: f32 = 64.0;

/// One outlier drowns seven lanes. By chance a pass seldom has this many, and it would cost time.
const MIN_DROWNED: u32 = 4;

#[inline(always)]
pub(super) fn sum_squares(op: &Linear, cx: &Context, run: &Run, tiling: &Tiling) {
    for warp in cx.phase() {
        for (route, stretch) in Pairs::new(run.routes, op.sizes.stretches, warp, cx.warps) {
            let x = squares::load(run.inputs(op, cx, route), stretch);
            tiling.squares(route).set(stretch, squares::of_stretch(&squares::widen(&x)));
        }
    }
}

/// Places the inputs of a `panel` of segments.
#[inline(always)]
pub(super) fn place(op: &Linear, cx: &Context, run: &Run, tiling: &Tiling, panel: &Range<u32>) {
    let (layout, has_norm) = (&op.layout, cx.has(NORM_WEIGHT));
    let Sizes { segment_passes, pass_len, passes, .. } = op.sizes;
    let first = panel.start * segment_passes;
    let passes = passes.min(panel.end * segment_passes) - first;
    for warp in cx.phase() {
        for (route, pass) in Pairs::new(run.routes, passes, warp, cx.warps) {
            let start = (first + pass) * PASS;
            let x = run.inputs(op, cx, route).pass(start).load();
            let (mut r, mut gain, mut sound) = (1.0, Quad::splat(1.0), Mask::splat(true));
            if has_norm {
                let weight = cx.flat::<f32>(NORM_WEIGHT).pass(start).load();
                let squares = squares::total(tiling.squares(route));
                (r, gain) =
                    (squares::inverse_rms(squares, layout.inputs, op.eps), weight + op.shift);
                sound = Mask::splat(squares.is_finite());
            }
            let (x, to) =
                (x.widen() * r * gain, tiling.inputs(route).part(pass * pass_len, pass_len));
            if layout.is_quantised() {
                place_integers(cx, x, to);
            } else {
                to.scatter_quads((lane() >> 3) * (chunk_len(32) / 4) + (lane() & 7), x);
            }
            if !(sound & x.is_finite()).all() {
                run.fail(op, cx, route);
            }
        }
    }
}

/// Rounds four chunks, each in eight lanes, and beside an outlier also what that leaves of them.
#[inline(always)]
fn place_integers(cx: &Context, mut x: Quad, mut to: Shared) {
    to.after(QUARTERS * chunk_len(8)).store(Quad::splat(0.0));
    cx.block.join_lanes();
    loop {
        let mut own_largest = F32::splat(MIN_MAGNITUDE);
        for i in 0..4 {
            own_largest = own_largest.max(x.0[i].abs());
        }
        let mut largest = own_largest;
        for level in 0..3 {
            largest = largest.max(largest.swap(1 << level));
        }
        let drowned = (own_largest * OUTLIER_RATIO).less_than(largest).bits().count_ones();
        let has_rest = drowned >= MIN_DROWNED && to.len() == pass_len(8);
        let rest = round(x, largest, has_rest, to);
        if !has_rest {
            break;
        }
        (x, to) = (rest, to.after(QUARTERS * chunk_len(8)));
    }
}

/// Places the integers, and gives what is left of `x`.
#[inline(always)]
fn round(x: Quad, largest: F32, has_rest: bool, to: Shared) -> Quad {
    /// Adding this rounds to an integer, and leaves it in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;

    let rounded = x.mul_add(F32::splat(LARGEST) / largest, ROUNDER.into());
    let (integers, step) = (rounded - ROUNDER, largest * (1.0 / LARGEST));
    let [a, b, c, d] = integers.0;
    let mut sum = (a + b) + (c + d);
    for level in 0..3 {
        sum = sum + sum.swap(1 << level);
    }

    let (chunk, own) = ((lane() >> 3) * chunk_len(8), lane() & 7);
    for pair in 0..2 {
        let (low, high) = (rounded.0[2 * pair].to_bits(), rounded.0[2 * pair + 1].to_bits());
        to.scatter(chunk + own * 2 + pair as u32, F32::from_bits(low & 0xffff | high << 16));
    }
    // The first lanes write the step, the sum and the flag, and the others aim past the end.
    let notes =
        own.equals(0).select(step, own.equals(1).select(sum, f32::from(u8::from(has_rest))));
    to.scatter(chunk + CHUNK / 2 + (own & 3) + (own >> 2 << 16), notes);
    integers.mul_add(step * -1.0, x)
}
