//! Mixers with a state of fixed size.

use super::needs::{sum, times};
use super::{Frame, Needs};
use crate::Role;
use crate::settings::{settings, words};

words! {
    /// The activation of a delta step's output gate.
    enum Gate as "gate" {
        None = "none",
        Sigmoid = "sigmoid",
        Silu = "silu",
    }
}

settings! {
    /// The delta step. Its tensors are `conv` (channels in the order q, k, v; the last tap meets the
    /// newest input), `conv_bias`, `a_log`, `dt_bias` and `out_norm`.
    struct Step {
        /// Heads of q and k. They divide the value heads.
        key_heads: u32,
        /// Heads of v.
        value_heads: u32,
        /// The size of a key head.
        key_dim: u32,
        /// The size of a value head.
        value_dim: u32,
        /// Of the convolution. With 0 there is SiLU alone.
        taps: u32,
        /// The convolution has a bias.
        conv_bias: bool,
        /// The output gate.
        gate: Gate,
        /// β is 2·σ(b·x), and not σ(b·x).
        negative_eigenvalues: bool,
        /// Of the norm of each head's output, whose weight has no 1 added.
        out_norm_eps: f32,
    }

    /// `out`·step(`qkv`·x, decay from `a`·x, β from `b`·x, gate from `z`·x).
    struct Gdn {
        /// What stands around it.
        frame: Frame,
        /// The step, with one decay for each value head.
        step: Step,
    }

    /// `out`·step(`q`·x, `k`·x, `v`·x, decay from `f_b`·`f_a`·x, β from `b`·x, gate from
    /// `g_b`·`g_a`·x + `gate_bias`).
    struct Kda {
        /// What stands around it.
        frame: Frame,
        /// The step, with one decay for each key channel of each value head.
        step: Step,
        /// The rows of `f_a` and `g_a`.
        rank: u32,
        /// Chooses the decay with this lower bound on its logarithm.
        lower_bound: Option<f32>,
        /// The gate, if there is one, has a bias.
        gate_bias: bool,
    }

    /// The rows of `in` give z, x, B, C and dt. x, B and C pass through `conv`. Then comes the step
    /// with `a_log`, `dt_bias` and `d`; the gate and `out_norm` over each group; and `out`.
    struct Mamba2 {
        /// What stands around it.
        frame: Frame,
        /// The number of heads.
        heads: u32,
        /// The size of a head.
        head_dim: u32,
        /// The size of B and of C in a group.
        state_size: u32,
        /// Groups of neighbouring heads.
        groups: u32,
        /// Of the convolution.
        taps: u32,
        /// The convolution has a bias.
        conv_bias: bool,
        /// `in` and `out` have biases.
        biases: bool,
        /// The least time step.
        min_time_step: f32,
        /// The greatest, if there is one.
        max_time_step: Option<f32>,
        /// Of `out_norm`.
        out_norm_eps: f32,
    }
}

impl Step {
    /// The elements of q, and of k.
    pub const fn key_len(&self) -> u32 {
        times(self.key_heads, self.key_dim)
    }

    /// The elements of v.
    pub const fn value_len(&self) -> u32 {
        times(self.value_heads, self.value_dim)
    }

    /// The elements of q, k and v together.
    pub fn channels(&self) -> u32 {
        sum([self.key_len(), self.key_len(), self.value_len()])
    }

    /// Also lists the maps that GDN and KDA share.
    fn list_needs(&self, needs: &mut Needs, hidden: u32, decays: u32) {
        needs.matrix(Role::B, self.value_heads, hidden);
        if self.taps > 0 {
            needs.floats(Role::Conv, self.channels(), self.taps);
            needs.vector_if(self.conv_bias, Role::ConvBias, self.channels());
        }
        needs.vector(Role::ALog, self.value_heads);
        needs.vector(Role::DtBias, decays);
        needs.vector(Role::OutNorm, self.value_dim);
        needs.matrix(Role::Out, hidden, self.value_len());
    }
}

impl Gdn {
    pub(super) fn list_needs(&self, needs: &mut Needs) {
        let (step, hidden) = (self.step, self.frame.hidden);
        needs.matrix(Role::Qkv, step.channels(), hidden);
        if step.gate != Gate::None {
            needs.matrix(Role::Z, step.value_len(), hidden);
        }
        needs.matrix(Role::A, step.value_heads, hidden);
        step.list_needs(needs, hidden, step.value_heads);
    }
}

impl Kda {
    pub(super) fn list_needs(&self, needs: &mut Needs) {
        let (step, hidden) = (self.step, self.frame.hidden);
        let decays = times(step.value_heads, step.key_dim);
        needs.matrix(Role::Q, step.key_len(), hidden);
        needs.matrix(Role::K, step.key_len(), hidden);
        needs.matrix(Role::V, step.value_len(), hidden);
        needs.matrix(Role::Fa, self.rank, hidden);
        needs.matrix(Role::Fb, decays, self.rank);
        if step.gate != Gate::None {
            needs.matrix(Role::Ga, self.rank, hidden);
            needs.matrix(Role::Gb, step.value_len(), self.rank);
            needs.vector_if(self.gate_bias, Role::GateBias, step.value_len());
        }
        step.list_needs(needs, hidden, decays);
    }
}

impl Mamba2 {
    pub(super) fn list_needs(&self, needs: &mut Needs) {
        let (inner, hidden) = (times(self.heads, self.head_dim), self.frame.hidden);
        let shared = times(self.groups, self.state_size);
        let channels = sum([inner, shared, shared]);
        let projected = sum([inner, channels, self.heads]);
        needs.matrix(Role::In, projected, hidden);
        needs.vector_if(self.biases, Role::InBias, projected);
        needs.floats(Role::Conv, channels, self.taps);
        needs.vector_if(self.conv_bias, Role::ConvBias, channels);
        for role in [Role::ALog, Role::DtBias, Role::D] {
            needs.vector(role, self.heads);
        }
        needs.vector(Role::OutNorm, inner);
        needs.matrix(Role::Out, hidden, inner);
        needs.vector_if(self.biases, Role::OutBias, hidden);
    }
}
