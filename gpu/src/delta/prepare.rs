//! The first phase of a job: from the raw inputs to the vectors in its stage.
//!
//! Each function is one warp's work. It issues all its loads before it uses any, and returns
//! whether its values were finite on their way into an activation, which could hide one that is not.

use super::job::Job;
use super::{Decay, Gate};
use crate::math::{exp, sigmoid, silu, softplus};
use crate::simt::{F32, Mask, Quad, Span, passes, sqrt};

const L2_EPS: f32 = 1e-6;

/// The convolution and SiLU of q (`part` 0), k (1) or v (2), and for q and k the L2 norm.
///
/// No load waits for the ledger, which is a trip to memory away: without a `known_bank`, the window
/// is loaded from both. In a block's first phase that puts these loads ahead of the state's.
#[inline(always)]
pub(super) fn convolve<const TAPS: usize>(job: &Job, part: u32, known_bank: Option<u32>) -> Mask {
    let (taps, head) = (job.layout.taps, job.head_of(part));
    let strip = job.layout.strip(part, head);
    let input = job.qkv.get(part).part(job.row, head * strip.len, strip.len);
    let staged = job.stage.qkv(part);
    let weights = job.params.weights.part(strip.weights, (taps + 1) * strip.width);
    let window = |bank| job.bank(bank).part(strip.window, (taps - 1) * strip.width);

    let mut sound = Mask::splat(true);
    let mut squares = F32::splat(0.0);
    for start in passes(strip.width) {
        // One of the first `count` planes, or nothing.
        let plane = |planes: Span<f32>, index: usize, count: u32| {
            planes.plane(index as u32, count, strip.width, start)
        };
        let newest = input.pass(start).load();
        let ledger = job.ledger().read();
        let mut sum = plane(weights, taps as usize, taps + 1).load();
        let mut weight = [Quad::default(); TAPS];
        for age in 0..TAPS {
            weight[age] = plane(weights, age, taps).load();
        }
        let mut x = [Quad::default(); TAPS];
        let mut other = x;
        let planes = |bank: u32| if known_bank == Some(bank ^ 1) { 0 } else { taps - 1 };
        for age in 1..TAPS {
            x[age] = plane(window(0), age - 1, planes(0)).load();
            other[age] = plane(window(1), age - 1, planes(1)).load();
        }
        let bank = ledger.bank();
        for age in 1..TAPS {
            x[age] = Quad::select(Mask::splat(bank == 1), other[age], x[age]);
        }
        x[0] = newest.widen();

        for age in (0..TAPS).rev() {
            sum = weight[age].mul_add(x[age], sum);
        }
        if job.owns(part) {
            for age in 0..TAPS - 1 {
                plane(window(bank ^ 1), age, taps - 1).store(x[age]);
            }
        }
        sound &= sum.is_finite();
        let y = sum.map(silu);
        squares = y.dot(y, squares);
        staged.pass(start).store(y);
    }

    if part < 2 {
        let squares = squares.sum();
        let inverse_norm = 1.0 / sqrt(squares + L2_EPS);
        let scale = if part == 0 { job.params.rule.query_scale } else { 1.0 };
        for start in passes(strip.width) {
            let staged = staged.pass(start);
            staged.store(staged.load() * inverse_norm * scale);
        }
        sound &= Mask::splat(squares.is_finite());
    }
    sound
}

/// The decay of each key channel.
#[inline(always)]
pub(super) fn decay(job: &Job) -> Mask {
    let (layout, rule, g) = (&job.layout, &job.params.rule, &job.params.g);
    let weights = job.head_weights();
    let dt_bias = weights.part(0u32, layout.key_width());
    let a_log = weights.get(layout.key_width() + layout.value_width());

    let mut sound = Mask::splat(true);
    for start in passes(layout.key_width()) {
        let bias = dt_bias.pass(start).load();
        let x = bias
            + if rule.decay == Decay::Head {
                Quad::splat(g.part(job.row, job.head, 1).load_first().widen_first())
            } else {
                let g = g.part(job.row, job.head * layout.key_dim, layout.key_dim);
                g.pass(start).load().widen()
            };
        sound &= x.is_finite();
        let rate = exp(F32::splat(a_log));
        let log_decay = if rule.decay == Decay::BoundedChannel {
            (x * rate).map(sigmoid) * rule.lower_bound
        } else {
            x.map(softplus) * -rate
        };
        job.stage.decay().pass(start).store(log_decay.map(exp));
    }
    sound
}

/// β, and the output gate times the norm's weight.
#[inline(always)]
pub(super) fn gate(job: &Job) -> Mask {
    let (layout, params) = (&job.layout, job.params);
    let z_bias = job.head_weights().part(layout.key_width(), layout.value_width());
    let beta = params.beta.part(job.row, job.head, 1).load_first();

    let mut sound = Mask::splat(true);
    for start in passes(layout.value_width()) {
        let mut gain = job.norm_weight().pass(start).load();
        if params.rule.gate != Gate::None {
            let bias = z_bias.pass(start).load();
            let z = params.z.part(job.row, job.head * layout.value_dim, layout.value_dim);
            let z = z.pass(start).load().widen() + bias;
            sound &= z.is_finite();
            let factor = if params.rule.gate == Gate::Silu { z } else { Quad::splat(1.0) };
            gain = gain * (factor * z.map(sigmoid));
        }
        job.stage.gain().pass(start).store(gain);
    }

    let beta = beta.widen_first();
    job.stage.set_beta(sigmoid(beta) * params.rule.beta_scale);
    sound & beta.is_finite()
}
