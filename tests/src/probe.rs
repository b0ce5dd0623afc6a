//! Layers whose results can be worked out by hand.
//!
//! The step has no switch for SiLU or either norm, but each can be made to do nothing:
//!
//! - silu(x) is exactly x from 32 on, so v is given times [`Probe::SCALE`].
//! - q = k = 1024·e₀ normalises to exactly e₀.
//! - An epsilon of 2⁶⁰ makes the output's norm a constant factor, which its weight takes back,
//!   along with the scale of q and that of v. The output is then o = Sᵀq itself.

use deltastep::Dtype;
use deltastep_reference::delta::{Config, Gate, Weights};

use crate::{Input, Layer, Snapshot, Token, Values};

const NORM_ROOT: f32 = (1 << 30) as f32;

/// A layer, and all inputs but v. Every column of every head does the same.
#[derive(Clone, Debug)]
pub struct Probe {
    /// The layer. `A_log` is 0.
    pub layer: Layer,
    /// The first element of q, in each key head.
    pub q: Vec<f32>,
    /// The first element of k, in all.
    pub k: f32,
    /// Every element of g. 0 gives a decay of ½.
    pub g: f32,
    /// beta. 0 gives ½.
    pub beta: f32,
}

impl Probe {
    /// The factor on v, and so on the state.
    pub const SCALE: f32 = 32.0;
    /// The first element of a q or k that normalises to e₀.
    pub const UNIT: f32 = 1024.0;
    /// The beta that gives 0.
    pub const NO_WRITE: f32 = -200.0;
    /// The beta that gives 1.
    pub const FULL_WRITE: f32 = 200.0;

    /// The delta rule alone, with a decay and a β of ½: o ← o/4 + v/2.
    pub fn delta_rule(config: Config) -> Self {
        let config = config.without_convolution().with_gate(Gate::None);
        let mut weights = Weights::default();
        weights.a_log = vec![0.0; config.value_heads];
        let norm_weight = NORM_ROOT * (config.key_dim as f32).sqrt() / Self::SCALE;
        weights.norm_weight = vec![norm_weight; config.value_dim];
        let layer = Layer::new(config.with_norm_eps(NORM_ROOT * NORM_ROOT), weights);
        Self { layer, q: vec![Self::UNIT; config.key_heads], k: Self::UNIT, g: 0.0, beta: 0.0 }
    }

    /// The convolution of v alone, with taps [1, 2, 3, 4]: a β of 1 passes it straight through.
    pub fn convolution(config: Config) -> Self {
        let mut probe = Self { beta: Self::FULL_WRITE, ..Self::delta_rule(config) };
        let qk_taps = [0.0, 0.0, 0.0, 1.0].repeat(2 * config.qk_len());
        let v_taps = [1.0, 2.0, 3.0, 4.0].repeat(config.value_len());
        probe.layer.config.taps = 4;
        probe.layer.weights.conv_weight = Some([qk_taps, v_taps].concat());
        probe
    }

    /// The output's gate alone, over `dim` channels: from a zero state, the output is −silu(z).
    ///
    /// A key head of 64 or 1 scales q exactly, so all of o is one power of two and its norm is 1.
    pub fn gate(dim: usize) -> Self {
        let config = Config::kda(1, if dim == 64 { dim } else { 1 }).with_value_dim(dim);
        let mut probe = Self { beta: Self::FULL_WRITE, ..Self::delta_rule(config) };
        probe.layer.config = probe.layer.config.with_gate(Gate::Silu).with_norm_eps(1e-6);
        probe.layer.weights.norm_weight.fill(-1.0);
        probe
    }

    /// One row for [`Self::gate`].
    pub fn gate_token(&self, z: &[f32]) -> Token {
        let mut token = self.token(1024.0);
        token.tensors[Input::Z as usize] = Values::new(z, Dtype::F32);
        token
    }

    /// The g that gives this decay.
    pub fn g_for_decay(decay: f64) -> f32 {
        (1.0 / decay - 1.0).ln() as f32
    }

    /// One row, with `v` in every channel.
    pub fn token(&self, v: f32) -> Token {
        let config = &self.layer.config;
        let along_e0 = |firsts: &[f32]| {
            let mut heads = vec![0.0; config.qk_len()];
            heads.chunks_mut(config.key_dim).zip(firsts).for_each(|(head, &x)| head[0] = x);
            heads
        };
        let tensors = [
            along_e0(&self.q),
            along_e0(&vec![self.k; config.key_heads]),
            vec![v * Self::SCALE; config.value_len()],
            vec![self.g; config.decay_len()],
            vec![self.beta; config.value_heads],
            Vec::new(),
        ];
        Token { tensors: tensors.map(|values| Values::new(&values, Dtype::F32)), rows: 1 }
    }

    /// A state of `value` everywhere, in the units of v.
    pub fn state(&self, value: f32) -> Snapshot {
        Snapshot::filled(&self.layer.config, value * Self::SCALE)
    }
}
