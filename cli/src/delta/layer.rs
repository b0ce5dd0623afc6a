//! A delta layer's shape and weights, and the way from them to a running step.

use deltastep::{Capacity, DeltaShape, DeltaStep, DeltaWeights};
use deltastep_check::{Values, delta_weights};

use crate::device::Processor;
use crate::failure::Failure;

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
    /// Sets the layer up on `processor`, with every slot at zero.
    pub fn start<'a>(
        &self,
        processor: &'a Processor,
        arena: &'a mut [u8],
        capacity: Capacity,
    ) -> Result<DeltaStep<'a>, Failure> {
        let (capacity, weights) = (processor.fit(capacity), self.weights());
        let mut step = DeltaStep::new(&processor.device, arena, self.shape, capacity, &weights)?;
        step.set_threads(Some(&processor.pool));
        Ok(step)
    }

    /// As a step takes them.
    pub fn weights(&self) -> DeltaWeights<'_> {
        let optional = [&self.conv_weight, &self.conv_bias, &self.dt_bias, &self.gate_bias];
        delta_weights(&self.a_log, &self.norm_weight, optional)
    }
}
