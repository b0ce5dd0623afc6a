//! The description of a seeded workload, and the tensors that follow from it.

use deltastep::{Capacity, DeltaShape, Dtype, Footprint, Gate};
use deltastep_reference::Rng;
use deltastep_reference::delta::{self as reference, Config, Inputs, Rule, Weights};

use super::{Layer, Tokens};
use crate::failure::Failure;
use crate::values::Values;

/// What a [`Workload`](super::Workload) is made from.
#[derive(Clone, Copy)]
pub struct Recipe {
    pub config: Config,
    /// Sequences stepped together, each in a slot of its own.
    pub batch: usize,
    /// The types of q, k, v, g, beta and z.
    pub input_dtypes: [Dtype; 6],
    pub weight_dtype: Dtype,
    pub output_dtype: Dtype,
    pub conv_and_gate_bias: bool,
    pub dt_bias: bool,
}

impl Recipe {
    /// One sequence, all in f32, with `dt_bias` as the only bias.
    pub const fn new(config: Config) -> Self {
        Self {
            config,
            batch: 1,
            input_dtypes: [Dtype::F32; 6],
            weight_dtype: Dtype::F32,
            output_dtype: Dtype::F32,
            conv_and_gate_bias: false,
            dt_bias: true,
        }
    }

    /// Gives all inputs and the output one type.
    pub const fn with_activations(self, dtype: Dtype) -> Self {
        Self { input_dtypes: [dtype; 6], output_dtype: dtype, ..self }
    }

    /// Sets the number of sequences.
    pub const fn with_batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// One slot for each sequence.
    pub const fn capacity(&self) -> Capacity {
        Capacity::new(self.batch, self.batch)
    }

    /// The memory that the step needs, or the size that is out of range.
    pub fn footprint(&self) -> Result<Footprint, Failure> {
        Ok(self.shape()?.try_footprint(self.capacity())?)
    }

    /// The library's description of what the configuration describes to the reference.
    fn shape(&self) -> Result<DeltaShape, Failure> {
        let config = &self.config;
        let unknown = || Failure::Input(format!("this command cannot run {config:?}"));
        let (heads, key_dim) = (config.value_heads, config.key_dim);
        let mut shape = match config.rule {
            Rule::Kda => DeltaShape::kda(heads, key_dim),
            Rule::BoundedKda(bound) => DeltaShape::kda(heads, key_dim).with_lower_bound(bound),
            Rule::Gdn => DeltaShape::gdn(heads, key_dim),
            _ => return Err(unknown()),
        };
        shape = match config.taps {
            0 => shape.without_convolution(),
            taps => shape.with_taps(taps),
        };
        shape = shape.with_gate(match config.gate {
            reference::Gate::None => Gate::None,
            reference::Gate::Sigmoid => Gate::Sigmoid,
            reference::Gate::Silu => Gate::Silu,
            _ => return Err(unknown()),
        });
        if config.negative_eigenvalues {
            shape = shape.with_negative_eigenvalues();
        }
        Ok(shape
            .with_key_heads(config.key_heads)
            .with_value_dim(config.value_dim)
            .with_norm_eps(config.norm_eps))
    }

    /// Draws the weights.
    pub fn layer(&self, rng: &mut Rng) -> Result<Layer, Failure> {
        let weights = Weights::seeded(&self.config, rng);
        let rounded = |values: &[f32]| Values::rounded(self.weight_dtype, values);
        let optional = |values: Option<Vec<f32>>, wanted: bool| {
            values.as_deref().filter(|_| wanted).map(rounded).transpose()
        };
        Ok(Layer {
            shape: self.shape()?,
            conv_weight: optional(weights.conv_weight, true)?,
            conv_bias: optional(weights.conv_bias, self.conv_and_gate_bias)?,
            a_log: rounded(&weights.a_log)?,
            dt_bias: optional(weights.dt_bias, self.dt_bias)?,
            norm_weight: rounded(&weights.norm_weight)?,
            gate_bias: optional(weights.gate_bias, self.conv_and_gate_bias)?,
        })
    }

    /// Draws `rows` rows of inputs.
    pub fn tokens(&self, rows: usize, rng: &mut Rng) -> Result<Tokens, Failure> {
        let shape = self.shape()?;
        let room = |dtype, width: usize| Values::with_capacity(dtype, rows * width);
        let [q, k, v, g, beta, z] = self.input_dtypes;
        let gated = shape.gate() != Gate::None;
        let mut tokens = Tokens {
            shape,
            q: room(q, shape.qk_len())?,
            k: room(k, shape.qk_len())?,
            v: room(v, shape.value_len())?,
            g: room(g, shape.decay_len())?,
            beta: room(beta, shape.value_heads())?,
            z: gated.then(|| room(z, shape.value_len())).transpose()?,
        };
        for _ in 0..rows {
            tokens.push(Inputs::seeded(&self.config, rng));
        }
        Ok(tokens)
    }
}
