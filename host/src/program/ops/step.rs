//! The fused delta step as an op.

use deltastep_gpu::ops::Settings;

use crate::delta::NAMES;
use crate::{Buffer, Builder, Fault, State, StateShape, StepWeights};

/// The inputs of a fused step, in the shapes of [`DeltaInputs`](crate::DeltaInputs).
#[derive(Clone, Copy, Debug)]
pub struct DeltaOperands {
    required: [Buffer; 5],
    z: Option<Buffer>,
}

impl DeltaOperands {
    /// The inputs that every shape takes.
    pub const fn new(q: Buffer, k: Buffer, v: Buffer, g: Buffer, beta: Buffer) -> Self {
        Self { required: [q, k, v, g, beta], z: None }
    }

    /// Adds `z`, which a shape takes exactly if it has a gate.
    #[must_use]
    pub const fn with_z(self, z: Buffer) -> Self {
        Self { z: Some(z), ..self }
    }
}

impl Builder<'_> {
    /// The step of [`DeltaStep`](crate::DeltaStep), with the same bits. Its state has
    /// [`StateShape::step`] of the weights' shape.
    pub const fn delta_step(
        &mut self,
        weights: StepWeights,
        state: State,
        inputs: DeltaOperands,
        output: Buffer,
    ) {
        let (mut op, widths, mut number) = (self.begin("delta_step"), weights.shape.row_lens(), 0);
        while number < inputs.required.len() {
            op.reads(NAMES[number], inputs.required[number], widths[number]);
            number += 1;
        }
        if inputs.z.is_none() && widths[number] > 0 {
            op.fail(Fault::Width { operand: "z", expected: widths[number], actual: 0 });
        }
        op.may_read("z", inputs.z, widths[number]);
        op.writes("output", output, weights.shape.value_len());
        op.uses("weights", weights.key);
        op.steps(state, StateShape::step(weights.shape));
        if !op.has_failed() {
            op.end(Settings::Step(weights.shape.settings()));
        }
    }
}
