//! From a run's inputs to shared memory: the norm, and the rounding for quantised weights.
//!
//! Nothing is checked here. An input that is not finite makes its chunk's sum a NaN, and so every output.

use core::ops::Range;

use super::NORM_WEIGHT;
use super::job::Job;
use super::rounding::Term;
use super::tiling::{
    FLOATS_LEN, INTEGERS_LEN, LIMB_LEN, NOTES, TERM_LEN, pass_len, segment_passes,
};
use crate::op::Context;
use crate::ops::squares;
use crate::simt::{F32, Loading, PASS, Quad, Shared, lane, routine};

/// Places the inputs of a `panel` of segments, and zeros after the last. The first panel of a run must
/// also `sum_squares`.
#[inline(always)]
pub(super) fn place(job: &Job, panel: &Range<u32>, sums_squares: bool) {
    routine!({
        let (cx, passes) = (job.cx, Passes::new(job, panel));
        // A warp's loads run two turns ahead of its work, and the first do not wait for the norm.
        let first_two = cx.block.early(
            #[inline(always)]
            |warp| [passes.load(warp), passes.load(warp + cx.warps)],
        );
        if passes.has_norm && sums_squares {
            sum_squares(job);
        }
        for warp in cx.phase() {
            let ([mut now, mut next], mut norm) = (first_two(warp), Norm::NONE);
            for number in cx.turns(0..passes.count, warp) {
                let (route, pass) = passes.get(number);
                if passes.has_norm && norm.route != route {
                    norm = Norm::of(job, route);
                }
                let x = now.x.widen() * norm.r * (now.weight + norm.shift);
                let len = pass_len(job.bits);
                let to = job.tiling.inputs_from(route).part(pass * len, len);
                if job.bits <= 8 {
                    place_integers(cx, x, to.part(0, pass_len(8)));
                } else {
                    let own = (lane() >> 3) * (FLOATS_LEN / 4) + (lane() & 7);
                    to.part(0, pass_len(32)).scatter_quads(own, x);
                }
                (now, next) = (next, passes.load(number + 2 * cx.warps));
            }
        }
    })
}

#[inline(always)]
fn sum_squares(job: &Job) {
    for warp in job.cx.phase() {
        for (route, stretch) in job.chores(job.op.sizes.stretches, warp) {
            let x = squares::load(job.inputs(route), stretch);
            job.tiling.squares(route).set(stretch, squares::of_stretch(&squares::widen(&x)));
        }
    }
}

/// Numbers the passes of all routes in a panel.
struct Passes<'p> {
    job: &'p Job<'p>,
    has_norm: bool,
    first: u32,
    each: u32,
    count: u32,
}

/// A pass on its way from memory, with the norm's weight.
#[derive(Clone, Copy)]
struct Arriving {
    x: Loading,
    weight: Quad,
}

impl<'p> Passes<'p> {
    #[inline(always)]
    fn new(job: &'p Job, panel: &Range<u32>) -> Self {
        let (has_norm, in_segment) = (job.cx.has(NORM_WEIGHT), segment_passes(job.bits));
        let (first, each) = (panel.start * in_segment, (panel.end - panel.start) * in_segment);
        Self { job, has_norm, first, each, count: each * job.run.routes }
    }

    /// The route, and the pass in the panel.
    #[inline(always)]
    fn get(&self, number: u32) -> (u32, u32) {
        let route = if self.job.is_alone { 0 } else { number / self.each.max(1) };
        (route, number - route * self.each)
    }

    #[inline(always)]
    fn load(&self, number: u32) -> Arriving {
        let (route, pass) = self.get(number);
        let inputs = self.job.inputs(route.min(self.job.run.routes - 1));
        let start = if number < self.count { (self.first + pass) * PASS } else { u32::MAX };
        let x = inputs.pass(start.min(inputs.len()));
        let weight = self.job.cx.flat::<f32>(NORM_WEIGHT);
        Arriving { x: x.load(), weight: weight.pass(start.min(weight.len())).load() }
    }
}

/// What a route's inputs are multiplied by, beside the weight.
struct Norm {
    route: u32,
    r: f32,
    shift: f32,
}

impl Norm {
    /// With a weight of zero, it changes nothing.
    const NONE: Self = Self { route: u32::MAX, r: 1.0, shift: 1.0 };

    #[inline(always)]
    fn of(job: &Job, route: u32) -> Self {
        let (op, squares) = (job.op, squares::total(job.tiling.squares(route)));
        let r = squares::inverse_rms(squares, op.layout.inputs, op.eps);
        // An overflow must not hide in an r of zero.
        Self { route, r: r + squares * 0.0, shift: op.shift }
    }
}

/// Places a pass's integers, and beside an outlier also those of its rest.
#[inline(always)]
fn place_integers(cx: &Context, x: Quad, to: Shared) {
    to.after(TERM_LEN).store(Quad::splat(0.0));
    cx.block.join_lanes();
    let term = Term::of(x, true);
    place_term(&term, to.part(0, TERM_LEN));
    if term.has_rest {
        place_term(&Term::of(term.rest, false), to.part(TERM_LEN, TERM_LEN));
    }
}

#[inline(always)]
fn place_term(term: &Term, to: Shared) {
    let (chunk, own) = (lane() >> 3, lane() & 7);
    let high = chunk * INTEGERS_LEN + own;
    to.scatter(high, F32::from_bits(term.high));
    to.scatter(high + LIMB_LEN, F32::from_bits(term.low));
    // The first two lanes of a chunk write its notes, and the others aim past the end.
    to.scatter(chunk * 2 + NOTES + (own & 1) + (own >> 1 << 16), term.note);
}
