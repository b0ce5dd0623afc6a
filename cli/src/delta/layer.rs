//! A delta layer's shape and weights, and the way from them to a running step.

use deltastep::{Capacity, DeltaShape, DeltaStep, DeltaWeights, Device};

use crate::failure::Failure;
use crate::values::Values;

/// A shape with weights that fit it, named as in [`DeltaWeights`].
pub struct Layer {
    pub shape: DeltaShape,
    pub conv_weight: Option<Values>,
    pub conv_bias: Option<Values>,
    pub a_log: Values,
    pub dt_bias: Option<Values>,
    pub norm_weight: Values,
    pub gate_bias: Option<Values>,
}

impl Layer {
    /// Sets the layer up on `device`, with every slot at zero.
    pub fn start<'a>(
        &self,
        device: &'a Device,
        arena: &'a mut [u8],
        capacity: Capacity,
    ) -> Result<DeltaStep<'a>, Failure> {
        let mut weights = DeltaWeights::new(self.a_log.tensor(), self.norm_weight.tensor());
        if let Some(conv_weight) = &self.conv_weight {
            weights = weights.with_conv_weight(conv_weight.tensor());
        }
        if let Some(conv_bias) = &self.conv_bias {
            weights = weights.with_conv_bias(conv_bias.tensor());
        }
        if let Some(dt_bias) = &self.dt_bias {
            weights = weights.with_dt_bias(dt_bias.tensor());
        }
        if let Some(gate_bias) = &self.gate_bias {
            weights = weights.with_gate_bias(gate_bias.tensor());
        }
        Ok(DeltaStep::new(device, arena, self.shape, capacity, &weights)?)
    }
}
