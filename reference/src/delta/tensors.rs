//! What a delta step reads and keeps. All tensors are flat and row-major.

use super::{Config, Gate};
use crate::Rng;

/// A layer's parameters.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Weights {
    /// `[C, W]`; the last tap meets the newest input. Present exactly when there are taps.
    pub conv_weight: Option<Vec<f32>>,
    /// `[C]`, added before SiLU. Only with taps.
    pub conv_bias: Option<Vec<f32>>,
    /// `[H]`: the logarithm of each head's rate of decay.
    pub a_log: Vec<f32>,
    /// Added to g, and shaped like it.
    pub dt_bias: Option<Vec<f32>>,
    /// `[V]`, shared by all heads.
    pub norm_weight: Vec<f32>,
    /// `[H, V]`, added to z. Only with a gate.
    pub gate_bias: Option<Vec<f32>>,
}

impl Weights {
    /// Random weights with every bias that `config` allows. Set one to `None` to go without it.
    ///
    /// With [`Inputs::seeded`], decays run from nearly 0 to nearly 1, so both old state and new
    /// input show in the output.
    pub fn seeded(config: &Config, rng: &mut Rng) -> Self {
        let (convolved, gated) = (config.taps > 0, config.gate != Gate::None);
        Self {
            conv_weight: convolved.then(|| rng.uniform(config.channels() * config.taps, -1.0, 1.0)),
            conv_bias: convolved.then(|| rng.uniform(config.channels(), -0.5, 0.5)),
            a_log: rng.uniform(config.value_heads, -1.0, 1.0),
            dt_bias: Some(rng.uniform(config.decay_len(), -4.0, 0.0)),
            norm_weight: rng.uniform(config.value_dim, 0.5, 1.5),
            gate_bias: gated.then(|| rng.uniform(config.value_len(), -0.5, 0.5)),
        }
    }

    /// These weights with `f` applied to every value, such as a rounding to bf16.
    pub fn map(&self, f: impl Fn(f32) -> f32) -> Self {
        let map = |values: &Vec<f32>| values.iter().map(|&x| f(x)).collect();
        Self {
            conv_weight: self.conv_weight.as_ref().map(map),
            conv_bias: self.conv_bias.as_ref().map(map),
            a_log: map(&self.a_log),
            dt_bias: self.dt_bias.as_ref().map(map),
            norm_weight: map(&self.norm_weight),
            gate_bias: self.gate_bias.as_ref().map(map),
        }
    }
}

/// One token's inputs.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Inputs {
    /// `[Hk, K]`, before the convolution.
    pub q: Vec<f32>,
    /// `[Hk, K]`, before the convolution.
    pub k: Vec<f32>,
    /// `[H, V]`, before the convolution.
    pub v: Vec<f32>,
    /// `[H, K]`, or `[H]` for GDN: the decay's input.
    pub g: Vec<f32>,
    /// `[H]`, before the sigmoid.
    pub beta: Vec<f32>,
    /// `[H, V]`, before the gate's activation. Present exactly when there is a gate.
    pub z: Option<Vec<f32>>,
}

impl Inputs {
    /// Random inputs between −2 and 2.
    pub fn seeded(config: &Config, rng: &mut Rng) -> Self {
        let mut draw = |len| rng.uniform(len, -2.0, 2.0);
        Self {
            q: draw(config.qk_len()),
            k: draw(config.qk_len()),
            v: draw(config.value_len()),
            g: draw(config.decay_len()),
            beta: draw(config.value_heads),
            z: (config.gate != Gate::None).then(|| draw(config.value_len())),
        }
    }

    /// These inputs with `f` applied to every value, such as a rounding to bf16.
    pub fn map(&self, f: impl Fn(f32) -> f32) -> Self {
        let map = |values: &Vec<f32>| values.iter().map(|&x| f(x)).collect();
        Self {
            q: map(&self.q),
            k: map(&self.k),
            v: map(&self.v),
            g: map(&self.g),
            beta: map(&self.beta),
            z: self.z.as_ref().map(map),
        }
    }

    /// The rows of a batch, one after another in each tensor.
    pub fn concat(rows: &[Self]) -> Self {
        let mut batch = Self::default();
        for row in rows {
            batch.q.extend(&row.q);
            batch.k.extend(&row.k);
            batch.v.extend(&row.v);
            batch.g.extend(&row.g);
            batch.beta.extend(&row.beta);
            if let Some(z) = &row.z {
                batch.z.get_or_insert_default().extend(z);
            }
        }
        batch
    }
}

/// What one sequence carries from token to token.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct State {
    /// `[H, K, V]`: each head's matrix S.
    pub recurrent: Vec<f64>,
    /// `[C, W−1]`: each channel's last raw inputs, oldest first.
    pub conv: Vec<f64>,
}

impl State {
    /// The state before the first token.
    pub fn zero(config: &Config) -> Self {
        Self { recurrent: vec![0.0; config.state_len()], conv: vec![0.0; config.conv_state_len()] }
    }
}
