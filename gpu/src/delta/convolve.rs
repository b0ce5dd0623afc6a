//! From the raw q, k and v to their vectors in the stage: convolution, SiLU and L2 norm.
//!
//! SiLU and the norm could each hide an infinity, so their inputs are checked.

use core::ops::Range;

use super::MAX_TAPS;
use super::job::Jobs;
use crate::math::silu;
use crate::simt::{
    Crew, F32, Mask, PASS, Quad, STARTS_EARLY, Shared, Span, await_launch_ahead, issue_loads,
    passes, sqrt,
};

const L2_EPS: f32 = 1e-6;

/// One warp each for q, k and v.
pub(super) struct ConvolveCrew<'p>(pub Jobs<'p>);

impl Crew for ConvolveCrew<'_> {
    type Registers = ();

    #[inline(always)]
    fn warps(&self) -> u32 {
        3
    }

    #[inline(always)]
    fn start(&self, _warp: u32) {}

    #[inline(always)]
    fn phase(&self, turn: u32, part: u32, (): &mut ()) {
        if turn < self.0.count() {
            self.0.stage(turn).set_verdict(part, convolve(&self.0, turn, part));
        }
    }
}

#[inline(always)]
fn convolve(jobs: &Jobs, turn: u32, part: u32) -> Mask {
    let (job, layout, params) = (jobs.get(turn), &jobs.layout, jobs.params);
    let head = if part == 2 { job.head } else { params.per_key_head.divide(job.head) };
    let (strip, taps) = (layout.strip(part, head), layout.taps);
    let input = jobs.head_in(&jobs.qkv.get(part), job.row, head, strip.len);
    let weights = params.weights.part(strip.weights, (taps + 1) * strip.width);
    let window = |bank| jobs.bank(2 * job.slot + bank).part(strip.window, (taps - 1) * strip.width);
    let staged = jobs.stage(turn).qkv(part);
    // Of the jobs that share a key head, the first keeps the windows of q and k.
    let owns_window = part == 2 || head * layout.value_heads == job.head * layout.key_heads;

    // For the first job nobody has looked up the bank yet. Loading the window from both banks saves
    // a trip to memory, and puts these loads ahead of the state's.
    let mut likely_bank = 0;
    if turn > 0 {
        likely_bank = jobs.stage(turn - 1).next().bank % 2;
    } else if STARTS_EARLY {
        weights.prefetch();
        input.prefetch();
        window(0).prefetch();
        window(1).prefetch();
        await_launch_ahead();
    }

    let mut sound = Mask::splat(true);
    let mut squares = F32::splat(0.0);
    for start in passes(strip.width) {
        let plane =
            |planes: Span<f32>, index| planes.part(index * strip.width, strip.width).pass(start);
        let newest = input.pass(start).load();
        let mut sum = plane(weights, taps).load();
        let weight = by_age(0..taps, |age| plane(weights, age));
        let mut x = by_age(1..taps, |age| plane(window(likely_bank), age - 1));
        let mut bank = likely_bank;
        if turn == 0 {
            let other = by_age(1..taps, |age| plane(window(1), age - 1));
            issue_loads();
            bank = jobs.ledger(job).read().bank();
            for age in 1..MAX_TAPS as usize {
                x[age] = Quad::select(Mask::splat(bank == 1), other[age], x[age]);
            }
        }
        issue_loads();

        x[0] = newest.widen();
        for age in (0..MAX_TAPS as usize).rev() {
            if age < taps as usize {
                sum = weight[age].mul_add(x[age], sum);
            }
        }
        sound &= sum.is_finite();
        let y = sum.map(silu);
        squares = y.dot(y, squares);
        staged.pass(start).store(y);
        if part < 2 && start + PASS >= strip.width {
            let scale = if part == 0 { params.rule.query_scale } else { 1.0 };
            sound &= normalise(staged, squares.sum(), scale);
        }

        // Last, because these stores queue behind the state's loads, and the warp with them.
        if owns_window && jobs.stores_windows() {
            for age in 1..MAX_TAPS {
                if age < taps {
                    plane(window(bank ^ 1), age - 1).store(x[age as usize - 1]);
                }
            }
        }
    }
    sound
}

/// Loads a plane for each of these ages of an input.
#[inline(always)]
fn by_age(ages: Range<u32>, plane: impl Fn(u32) -> Span<f32>) -> [Quad; MAX_TAPS as usize] {
    let mut planes = [Quad::default(); MAX_TAPS as usize];
    for age in 0..MAX_TAPS {
        if ages.contains(&age) {
            planes[age as usize] = plane(age).load();
        }
    }
    planes
}

/// The L2 norm, in place.
#[inline(always)]
fn normalise(vector: Shared, squares: f32, scale: f32) -> Mask {
    let inverse_norm = 1.0 / sqrt(squares + L2_EPS);
    for start in passes(vector.len()) {
        let pass = vector.pass(start);
        pass.store(pass.load() * inverse_norm * scale);
    }
    Mask::splat(squares.is_finite())
}
