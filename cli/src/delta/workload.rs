//! Seeded weights and inputs for a delta step, and the check of a device's results on them.

use deltastep::{DeltaInputs, DeltaStep, Dtype, Tensor};
use deltastep_check::{Values, delta_shape};
use deltastep_reference::delta::{self as reference, State, Weights};
use deltastep_reference::{Comparison, Digest, Mismatch, Rng};

use super::{Layer, Recipe, Tokens};
use crate::device::Processor;
use crate::failure::Failure;
use crate::memory;

/// The relative L2 error that f32 arithmetic must keep to against f64.
const TOLERANCE: f64 = 1e-5;

/// Steps until the inputs repeat.
const PERIOD_STEPS: usize = 16;

const SEED: u64 = 1;

/// How close a device came to the reference.
pub struct Accuracy {
    /// The relative L2 error of all outputs.
    pub output_error: f64,
    /// The relative L2 error of the final states.
    pub state_error: f64,
    /// Of the outputs and the final states, in f32.
    pub digest: Digest,
}

/// A layer and an endless supply of inputs for it, with the same bits on every platform.
pub struct Workload {
    /// Each row's slot. They run backwards, so that a row mistaken for a slot shows.
    pub slots: Vec<usize>,
    recipe: Recipe,
    layer: Layer,
    /// A step's batch is a window on these rows that moves on by one each step. So every sequence
    /// sees changing inputs, and a large batch is stored little more than once.
    tokens: Tokens,
}

impl Workload {
    /// Draws the weights and inputs.
    pub fn new(recipe: Recipe) -> Result<Self, Failure> {
        // Refuses sizes that are out of range before anything is allocated for them.
        delta_shape(&recipe.config).try_footprint(recipe.capacity())?;
        let mut rng = Rng::new(SEED);
        Ok(Self {
            layer: recipe.layer(&mut rng),
            tokens: recipe.tokens(recipe.batch + PERIOD_STEPS - 1, &mut rng)?,
            slots: (0..recipe.batch).rev().collect(),
            recipe,
        })
    }

    /// Sets the layer up on `processor`.
    pub fn start<'a>(
        &self,
        processor: &'a Processor,
        arena: &'a mut [u8],
    ) -> Result<DeltaStep<'a>, Failure> {
        self.layer.start(processor, arena, self.recipe.capacity())
    }

    /// Starts a flight recorder for the first slot.
    pub fn record<'a>(&self, step: &mut DeltaStep<'a>, ring: &'a mut [u8]) -> Result<(), Failure> {
        Ok(step.record(0, ring, &self.layer.weights())?)
    }

    /// The inputs of the step with this index.
    pub fn inputs(&self, index: usize) -> DeltaInputs<Tensor<'_>> {
        let first = index % PERIOD_STEPS;
        self.tokens.rows(first..first + self.recipe.batch)
    }

    /// Room for one step's output.
    pub fn output(&self) -> Result<Values, Failure> {
        memory::poisoned(self.recipe.output_dtype, self.output_len())
    }

    /// Runs `steps` steps from zero state, and holds outputs and state against the reference.
    pub fn check(&self, step: &mut DeltaStep<'_>, steps: usize) -> Result<Accuracy, Failure> {
        let outputs = self.run(step, steps, Dtype::F32)?;
        let accuracy = self.compare(step, &outputs)?;
        let dtype = self.recipe.output_dtype;
        if dtype != Dtype::F32 {
            for (narrow, wide) in self.run(step, steps, dtype)?.iter().zip(&outputs) {
                if *narrow != Values::new(&wide.widened(), dtype) {
                    return Err(Failure::Check(format!(
                        "the {dtype:?} output is not the f32 output, rounded"
                    )));
                }
            }
        }
        Ok(accuracy)
    }

    fn output_len(&self) -> usize {
        self.recipe.batch * self.layer.shape.value_len()
    }

    /// Resets every slot, and returns the output of each step.
    fn run(
        &self,
        step: &mut DeltaStep<'_>,
        steps: usize,
        dtype: Dtype,
    ) -> Result<Vec<Values>, Failure> {
        for &slot in &self.slots {
            step.reset(slot)?;
        }
        let run_one = |index| {
            let mut output = memory::poisoned(dtype, self.output_len())?;
            step.step_batch(&self.slots, &self.inputs(index), &mut output)?;
            Ok(output)
        };
        (0..steps).map(run_one).collect()
    }

    /// Goes sequence by sequence, so that only one state is ever held in f64.
    fn compare(&self, step: &mut DeltaStep<'_>, outputs: &[Values]) -> Result<Accuracy, Failure> {
        let (config, weights) = (&self.recipe.config, widened_weights(&self.layer));
        let mut state = memory::filled(f32::NAN, config.state_len())?;
        let mut conv_state = memory::filled(f32::NAN, config.conv_state_len())?;
        let [mut of_output, mut of_state, mut of_conv_state] = [Comparison::default(); 3];
        let mut digest = Digest::new();

        for (row, &slot) in self.slots.iter().enumerate() {
            let mut expected_state = State::zero(config);
            for (index, output) in outputs.iter().enumerate() {
                let inputs = self.tokens.widened_row(index % PERIOD_STEPS + row);
                let expected = reference::step(config, &weights, &inputs, &mut expected_state);
                let output = output.widened_slice(row * expected.len()..(row + 1) * expected.len());
                of_output.add(&output, &expected).map_err(wrong("output"))?;
                digest.update(&output);
            }
            step.read_state(slot, &mut state, &mut conv_state)?;
            of_state.add(&state, &expected_state.recurrent).map_err(wrong("state"))?;
            of_conv_state.add(&conv_state, &expected_state.conv).map_err(wrong("conv_state"))?;
            digest.update(&state);
            digest.update(&conv_state);
        }
        // The convolution's state is copies of inputs, so it must be exact.
        of_conv_state.check(0.0).map_err(wrong("conv_state"))?;
        Ok(Accuracy {
            output_error: of_output.check(TOLERANCE).map_err(wrong("output"))?,
            state_error: of_state.check(TOLERANCE).map_err(wrong("state"))?,
            digest,
        })
    }
}

fn wrong(tensor: &str) -> impl Fn(Mismatch) -> Failure {
    move |mismatch| Failure::Check(format!("{tensor} differs from the f64 reference: {mismatch}"))
}

/// The reference gets the weights as they were rounded for the device.
fn widened_weights(layer: &Layer) -> Weights {
    let mut weights = Weights::default();
    weights.conv_weight = layer.conv_weight.as_ref().map(Values::widened);
    weights.conv_bias = layer.conv_bias.as_ref().map(Values::widened);
    weights.a_log = layer.a_log.widened();
    weights.dt_bias = layer.dt_bias.as_ref().map(Values::widened);
    weights.norm_weight = layer.norm_weight.widened();
    weights.gate_bias = layer.gate_bias.as_ref().map(Values::widened);
    weights
}

#[cfg(test)]
mod tests {
    use deltastep_reference::delta::Config;

    use super::*;

    #[test]
    fn a_step_that_computes_something_else_fails_the_check() {
        let config = Config::kda(2, 16);
        let [kda, bounded] = [config, config.with_lower_bound(-5.0)]
            .map(|config| Workload::new(Recipe::new(config)).unwrap());
        let cpu = Processor::plain_cpu();
        let mut arena = memory::arena(&cpu.device, kda.recipe.footprint(&cpu).unwrap()).unwrap();
        let mut step = kda.start(&cpu, &mut arena).unwrap();

        assert!(kda.check(&mut step, 3).is_ok());
        assert!(matches!(bounded.check(&mut step, 3), Err(Failure::Check(_))));
    }
}
