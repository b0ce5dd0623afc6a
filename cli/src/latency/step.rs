//! The work without an image: one KDA step.

use std::time::Duration;

use deltastep::{DeltaStep, Dtype, StepProfile};
use deltastep_check::Values;
use deltastep_reference::delta::Config;
use serde_json::json;

use super::measure::{self, Subject};
use super::report::{Report, Work};
use super::{Options, confine};
use crate::delta::{Accuracy, Recipe, Workload};
use crate::device::Choice;
use crate::failure::Failure;
use crate::memory;

/// One more than the convolution has taps, so that its window fills and moves on.
const CHECKED_STEPS: usize = 5;

/// Checks the step against the f64 reference, and times it.
pub fn run(choice: Choice, options: &Options) -> Result<(), Failure> {
    let &Options { heads, head_dim, batch, .. } = options;
    let processor = choice.open(heads * batch)?;
    let recipe =
        Recipe::new(Config::kda(heads, head_dim)).with_activations(Dtype::Bf16).with_batch(batch);

    // The arena comes first: where memory is short, that shows before any inputs are drawn.
    let footprint = recipe.footprint(&processor)?;
    let mut arena = memory::arena(&processor.device, footprint)?;
    let workload = Workload::new(recipe)?;
    let mut step = workload.start(&processor, &mut arena)?;
    confine(&processor, options.sms, |sms| step.set_sm_limit(sms))?;

    let Accuracy { output_error, state_error, .. } = workload.check(&mut step, CHECKED_STEPS)?;
    let work = Work {
        description: format!(
            "KDA step, {heads} heads of {head_dim}, batch {batch}, bf16 in and out"
        ),
        check: format!("error against f64: output {output_error:.1e}, state {state_error:.1e}"),
        keys: json!({
            "heads": heads,
            "head_dim": head_dim,
            "output_error": output_error,
            "state_error": state_error,
        }),
        footprint,
    };
    let mut subject = Step { output: workload.output()?, step, workload: &workload };
    Report::measure(&mut subject, work, &processor, options)?.print()
}

struct Step<'a> {
    step: DeltaStep<'a>,
    workload: &'a Workload,
    output: Values,
}

impl Subject for Step<'_> {
    fn round_trip(&mut self, index: usize) -> Result<Duration, Failure> {
        let inputs = self.workload.inputs(index);
        measure::time(|| self.step.step_batch(&self.workload.slots, &inputs, &mut self.output))
    }

    fn profile(&mut self, index: usize) -> Result<Option<StepProfile>, Failure> {
        let inputs = self.workload.inputs(index);
        Ok(self.step.step_profiled(&self.workload.slots, &inputs, &mut self.output)?)
    }
}
