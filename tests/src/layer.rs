//! One layer, described for the reference and for the step alike.

use deltastep::{
    Capacity, DeltaShape, DeltaStep, DeltaWeights, Device, Dtype, Error, Gate, Memory,
};
use deltastep_reference::Rng;
use deltastep_reference::delta::{self as reference, Config, Rule, Weights};

use crate::{Rig, Token, Values};

/// A shape and its weights.
#[derive(Clone, Debug)]
pub struct Layer {
    /// Its sizes and options.
    pub config: Config,
    /// Its weights, which `dtypes` can hold exactly.
    pub weights: Weights,
    /// How the step is given `a_log`, the norm's weight, the taps, and the three biases.
    dtypes: [Dtype; 6],
}

impl Layer {
    /// With these f32 weights.
    pub fn new(config: Config, weights: Weights) -> Self {
        Self { config, weights, dtypes: [Dtype::F32; 6] }
    }

    /// With random f32 weights, and every bias.
    pub fn seeded(config: Config, rng: &mut Rng) -> Self {
        Self::new(config, Weights::seeded(&config, rng))
    }

    /// Rounds each weight to its type, in which the step then gets it.
    #[must_use]
    pub fn with_dtypes(mut self, dtypes: [Dtype; 6]) -> Self {
        self.dtypes = dtypes;
        let [a_log, norm_weight, conv_weight, conv_bias, dt_bias, gate_bias] =
            self.tensors().map(|tensor| tensor.as_ref().map(Values::widened));
        let weights = &mut self.weights;
        (weights.a_log, weights.norm_weight) = (a_log.unwrap(), norm_weight.unwrap());
        (weights.conv_weight, weights.conv_bias) = (conv_weight, conv_bias);
        (weights.dt_bias, weights.gate_bias) = (dt_bias, gate_bias);
        self
    }

    /// The step's name for `config`.
    pub fn shape(&self) -> DeltaShape {
        let config = &self.config;
        let (heads, dim) = (config.value_heads, config.key_dim);
        let shape = match config.rule {
            Rule::Kda => DeltaShape::kda(heads, dim),
            Rule::BoundedKda(bound) => DeltaShape::kda(heads, dim).with_lower_bound(bound),
            Rule::Gdn => DeltaShape::gdn(heads, dim),
            rule => panic!("the tests do not know {rule:?}"),
        };
        let gate = match config.gate {
            reference::Gate::None => Gate::None,
            reference::Gate::Sigmoid => Gate::Sigmoid,
            reference::Gate::Silu => Gate::Silu,
            gate => panic!("the tests do not know {gate:?}"),
        };
        let shape = shape
            .with_key_heads(config.key_heads)
            .with_value_dim(config.value_dim)
            .with_gate(gate)
            .with_norm_eps(config.norm_eps);
        let shape = match config.taps {
            0 => shape.without_convolution(),
            taps => shape.with_taps(taps),
        };
        if config.negative_eigenvalues { shape.with_negative_eigenvalues() } else { shape }
    }

    /// [`DeltaStep::new`] with this shape and these weights.
    pub fn set_up<'a>(
        &self,
        device: &'a Device,
        memory: impl Into<Memory<'a>>,
        capacity: Capacity,
    ) -> Result<DeltaStep<'a>, Error> {
        let [a_log, norm_weight, optional @ ..] = &self.tensors();
        let mut weights = DeltaWeights::new(a_log.as_ref().unwrap(), norm_weight.as_ref().unwrap());
        let setters = [
            DeltaWeights::with_conv_weight,
            DeltaWeights::with_conv_bias,
            DeltaWeights::with_dt_bias,
            DeltaWeights::with_gate_bias,
        ];
        for (set, tensor) in setters.iter().zip(optional) {
            weights = tensor.as_ref().map_or(weights, |tensor| set(weights, tensor));
        }
        DeltaStep::new(device, memory, self.shape(), capacity, &weights)
    }

    /// Set up with `slots` slots, all of which fit in a batch.
    #[track_caller]
    pub fn on<'d>(&self, device: &'d Device, slots: usize) -> Rig<'d> {
        Rig::new(self, device, Capacity::new(slots, slots)).unwrap()
    }

    /// The same on the CPU, as the yardstick for another device.
    #[track_caller]
    pub fn on_cpu(&self, slots: usize) -> Rig<'static> {
        static CPU: Device = Device::cpu();
        self.on(&CPU, slots)
    }

    /// Random f32 inputs.
    pub fn token(&self, rows: usize, rng: &mut Rng) -> Token {
        Token::seeded(&self.config, rows, [Dtype::F32; 6], rng)
    }

    fn tensors(&self) -> [Option<Values>; 6] {
        let weights = &self.weights;
        let tensors = [
            Some(&weights.a_log),
            Some(&weights.norm_weight),
            weights.conv_weight.as_ref(),
            weights.conv_bias.as_ref(),
            weights.dt_bias.as_ref(),
            weights.gate_bias.as_ref(),
        ];
        std::array::from_fn(|i| tensors[i].map(|values| Values::new(values, self.dtypes[i])))
    }
}
