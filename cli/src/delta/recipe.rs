//! The description of a seeded workload, and the tensors that follow from it.

use deltastep::{Capacity, Dtype, Footprint, Gate};
use deltastep_check::{Values, delta_shape};
use deltastep_reference::Rng;
use deltastep_reference::delta::{Config, Inputs, Weights};

use super::{Layer, Tokens};
use crate::device::Processor;
use crate::failure::Failure;
use crate::memory;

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
    /// Whether there is room for a flight recorder.
    pub records: bool,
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
            records: false,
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
        let capacity = Capacity::new(self.batch, self.batch);
        if self.records { capacity.with_recorder() } else { capacity }
    }

    /// The memory that the step needs, or the size that is out of range.
    pub fn footprint(&self, processor: &Processor) -> Result<Footprint, Failure> {
        Ok(delta_shape(&self.config).try_footprint(processor.fit(self.capacity()))?)
    }

    /// Draws the weights.
    pub fn layer(&self, rng: &mut Rng) -> Layer {
        let weights = Weights::seeded(&self.config, rng);
        let rounded = |values: &[f32]| Values::new(values, self.weight_dtype);
        let optional = |values: Option<Vec<f32>>, wanted: bool| {
            values.as_deref().filter(|_| wanted).map(rounded)
        };
        Layer {
            shape: delta_shape(&self.config),
            conv_weight: optional(weights.conv_weight, true),
            conv_bias: optional(weights.conv_bias, self.conv_and_gate_bias),
            a_log: rounded(&weights.a_log),
            dt_bias: optional(weights.dt_bias, self.dt_bias),
            norm_weight: rounded(&weights.norm_weight),
            gate_bias: optional(weights.gate_bias, self.conv_and_gate_bias),
        }
    }

    /// Draws `rows` rows of inputs.
    pub fn tokens(&self, rows: usize, rng: &mut Rng) -> Result<Tokens, Failure> {
        let shape = delta_shape(&self.config);
        let room = |dtype, width: usize| memory::values(dtype, rows * width);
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
