//! From g, beta and z to the decay, β and the gain in the stage.
//!
//! The sigmoid and softplus could each hide an infinity, so their inputs are checked.

use super::job::Jobs;
use super::stage::{DECAY_VERDICT, GATE_VERDICT};
use super::{Decay, Gate};
use crate::math::{exp_of_negative, sigmoid, softplus};
use crate::simt::{Crew, Mask, Quad, STARTS_EARLY, await_launch_ahead, issue_loads, passes};

/// One warp, for the decay of each key channel.
pub(super) struct DecayCrew<'p>(pub Jobs<'p>);

impl Crew for DecayCrew<'_> {
    type Registers = ();

    #[inline(always)]
    fn warps(&self) -> u32 {
        1
    }

    #[inline(always)]
    fn start(&self, _warp: u32) {}

    #[inline(always)]
    fn phase(&self, turn: u32, _warp: u32, (): &mut ()) {
        let jobs = &self.0;
        if turn >= jobs.count() {
            return;
        }
        let (job, stage, layout) = (jobs.get(turn), jobs.stage(turn), &jobs.layout);
        let rule = &jobs.params.rule;
        let weights = jobs.head_weights(job.head);
        let len = if rule.decay == Decay::Head { 1 } else { layout.key_dim };
        let g = jobs.head_in(&jobs.params.g, job.row, job.head, len);
        if STARTS_EARLY && turn == 0 {
            weights.prefetch();
            g.prefetch();
            await_launch_ahead();
        }

        let mut sound = Mask::splat(true);
        for start in passes(layout.key_width()) {
            let g = if rule.decay == Decay::Head { g.load_first() } else { g.pass(start).load() };
            let bias = weights.part(0u32, layout.key_width()).pass(start).load();
            let rate = weights.get(layout.key_width() + layout.value_width());
            issue_loads();

            let x = g.widen() + bias;
            sound &= x.is_finite();
            let log_decay = if rule.decay == Decay::BoundedChannel {
                (x * rate).map(sigmoid) * rule.lower_bound
            } else {
                x.map(softplus) * -rate
            };
            stage.decay().pass(start).store(log_decay.map(exp_of_negative));
        }
        stage.set_verdict(DECAY_VERDICT, sound);
    }
}

/// One warp, for β and for the output gate times the norm's weight.
pub(super) struct GateCrew<'p>(pub Jobs<'p>);

impl Crew for GateCrew<'_> {
    type Registers = ();

    #[inline(always)]
    fn warps(&self) -> u32 {
        1
    }

    #[inline(always)]
    fn start(&self, _warp: u32) {}

    #[inline(always)]
    fn phase(&self, turn: u32, _warp: u32, (): &mut ()) {
        let jobs = &self.0;
        if turn >= jobs.count() {
            return;
        }
        let (job, stage, layout) = (jobs.get(turn), jobs.stage(turn), &jobs.layout);
        let (params, width) = (jobs.params, layout.value_width());
        let norm_weight = params.weights.part(layout.norm_weight(), width);
        let z_bias = jobs.head_weights(job.head).part(layout.key_width(), width);
        let beta = params.beta.part(job.row, job.head, 1);
        let is_gated = params.rule.gate != Gate::None;
        let z = || jobs.head_in(&params.z, job.row, job.head, layout.value_dim);
        if STARTS_EARLY && turn == 0 {
            norm_weight.prefetch();
            beta.prefetch();
            if is_gated {
                z().prefetch();
            }
            await_launch_ahead();
        }

        let beta = beta.load_first();
        let mut sound = Mask::splat(true);
        for start in passes(width) {
            let mut gain = norm_weight.pass(start).load();
            if is_gated {
                let (z, bias) = (z().pass(start).load(), z_bias.pass(start).load());
                issue_loads();

                let z = z.widen() + bias;
                sound &= z.is_finite();
                let factor = if params.rule.gate == Gate::Silu { z } else { Quad::splat(1.0) };
                gain = gain * (factor * z.map(sigmoid));
            }
            stage.gain().pass(start).store(gain);
        }
        let beta = beta.widen().0[0];
        stage.set_beta(sigmoid(beta).uniform() * params.rule.beta_scale);
        stage.set_verdict(GATE_VERDICT, sound & beta.is_finite());
    }
}
