//! One layer, described for the reference and for the step alike.

use deltastep::{Capacity, DeltaShape, DeltaStep, DeltaWeights, Device, Dtype, Error, Memory};
use deltastep_check::{delta_shape, delta_weights};
use deltastep_reference::Rng;
use deltastep_reference::delta::{Config, Weights};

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
        delta_shape(&self.config)
    }

    /// [`DeltaStep::new`] with this shape and these weights.
    pub fn set_up<'a>(
        &self,
        device: &'a Device,
        memory: impl Into<Memory<'a>>,
        capacity: Capacity,
    ) -> Result<DeltaStep<'a>, Error> {
        self.with_weights(|weights| DeltaStep::new(device, memory, self.shape(), capacity, weights))
    }

    /// Shows `take` the weights as a step gets them.
    pub fn with_weights<T>(&self, take: impl FnOnce(&DeltaWeights<'_>) -> T) -> T {
        let [a_log, norm_weight, optional @ ..] = &self.tensors();
        let [a_log, norm_weight] = [a_log, norm_weight].map(|it| it.as_ref().unwrap());
        take(&delta_weights(a_log, norm_weight, optional.each_ref()))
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
