//! From g, beta and z to the decay, β and the gain in the stage.

use super::job::{Job, Jobs};
use super::prepare::{Pass, Prepare};
use super::{Decay, Gate, Rule};
use crate::math::{exp_of_negative, sigmoid, softplus};
use crate::simt::{Elements, F32, Loading, Mask, Quad, Span, each};

impl Rule {
    /// a, from g with its bias. `rate` is exp(A_log).
    #[inline(always)]
    pub(super) fn decay_of(&self, x: Quad, rate: f32) -> Quad {
        let log_decay = if self.decay == Decay::BoundedChannel {
            each!(sigmoid(x * rate)) * self.lower_bound
        } else {
            each!(softplus(x)) * -rate
        };
        each!(exp_of_negative(log_decay))
    }

    /// The output gate, from z with its bias.
    #[inline(always)]
    pub(super) fn gate_of(&self, z: Quad) -> Quad {
        let one = Quad::splat(1.0);
        let factor = Quad::select(Mask::splat(self.gate == Gate::Silu), z, one);
        Quad::select(Mask::splat(self.gate == Gate::None), one, factor * each!(sigmoid(z)))
    }

    /// β, from the same beta in all lanes.
    #[inline(always)]
    pub(super) fn beta_of(&self, beta: F32) -> f32 {
        sigmoid(beta).uniform() * self.beta_scale
    }
}

/// The decay of each key channel.
pub(super) struct Decays;

pub(super) struct DecayInputs {
    g: Loading,
    bias: Quad,
    /// exp(A_log).
    rate: f32,
}

#[inline(always)]
fn g_of(jobs: &Jobs, job: Job) -> Elements {
    let len = if jobs.params.rule.decay == Decay::Head { 1 } else { jobs.layout.key_dim };
    jobs.head_in(&jobs.params.g, job.row, job.head, len)
}

impl Prepare for Decays {
    const WARPS: u32 = 1;
    const VERDICT: u32 = 3;

    type Loaded = DecayInputs;

    #[inline(always)]
    fn width(jobs: &Jobs, _warp: u32) -> u32 {
        jobs.layout.key_width()
    }

    #[inline(always)]
    fn prefetch(jobs: &Jobs, _warp: u32) {
        let job = jobs.get(0);
        g_of(jobs, job).prefetch();
        jobs.head_weights(job.head).prefetch();
    }

    #[inline(always)]
    fn load(jobs: &Jobs, Pass { turn, start, .. }: Pass, _: Option<&DecayInputs>) -> DecayInputs {
        let (job, layout) = (jobs.get(turn), &jobs.layout);
        let (g, weights) = (g_of(jobs, job), jobs.head_weights(job.head));
        let is_per_head = jobs.params.rule.decay == Decay::Head;
        DecayInputs {
            g: if is_per_head { g.load_first() } else { g.pass(start).load() },
            bias: weights.part(0u32, layout.key_width()).pass(start).load(),
            rate: weights.get(layout.key_width() + layout.value_width()),
        }
    }

    #[inline(always)]
    fn work(jobs: &Jobs, Pass { turn, start, .. }: Pass, inputs: &mut DecayInputs) -> Mask {
        let x = inputs.g.widen() + inputs.bias;
        let decay = jobs.params.rule.decay_of(x, inputs.rate);
        jobs.stage(turn).decay().pass(start).store(decay);
        x.is_finite()
    }
}

/// β, and the output gate times the norm's weight.
pub(super) struct Gains;

pub(super) struct GainInputs {
    beta: Loading,
    z: Loading,
    z_bias: Quad,
    norm_weight: Quad,
}

#[inline(always)]
fn norm_weight(jobs: &Jobs) -> Span<f32> {
    jobs.params.weights.part(jobs.layout.norm_weight(), jobs.layout.value_width())
}

impl Prepare for Gains {
    const WARPS: u32 = 1;
    const VERDICT: u32 = 4;

    type Loaded = GainInputs;

    #[inline(always)]
    fn width(jobs: &Jobs, _warp: u32) -> u32 {
        jobs.layout.value_width()
    }

    #[inline(always)]
    fn prefetch(jobs: &Jobs, _warp: u32) {
        let (job, params) = (jobs.get(0), jobs.params);
        norm_weight(jobs).prefetch();
        params.beta.part(job.row, job.head, 1).prefetch();
        if params.rule.gate != Gate::None {
            jobs.head_in(&params.z, job.row, job.head, jobs.layout.value_dim).prefetch();
        }
    }

    #[inline(always)]
    fn load(jobs: &Jobs, Pass { turn, start, .. }: Pass, _: Option<&GainInputs>) -> GainInputs {
        let (job, layout, params) = (jobs.get(turn), &jobs.layout, jobs.params);
        let z_bias = jobs.head_weights(job.head).part(layout.key_width(), layout.value_width());
        GainInputs {
            beta: params.beta.part(job.row, job.head, 1).load_first(),
            z: match params.rule.gate {
                Gate::None => Loading::zeros(),
                _ => {
                    jobs.head_in(&params.z, job.row, job.head, layout.value_dim).pass(start).load()
                }
            },
            z_bias: z_bias.pass(start).load(),
            norm_weight: norm_weight(jobs).pass(start).load(),
        }
    }

    #[inline(always)]
    fn work(jobs: &Jobs, Pass { turn, start, .. }: Pass, inputs: &mut GainInputs) -> Mask {
        let (beta, z) = (inputs.beta.widen().0[0], inputs.z.widen() + inputs.z_bias);
        let (stage, rule) = (jobs.stage(turn), &jobs.params.rule);
        let gate = rule.gate_of(z);
        stage.gain().pass(start).store(inputs.norm_weight * gate);
        stage.set_beta(rule.beta_of(beta));
        z.is_finite() & beta.is_finite()
    }
}
