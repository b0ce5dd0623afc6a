//! The work without an image: one KDA step.

use std::time::Duration;

use deltastep::{DeltaStep, Dtype, StepProfile};
use deltastep_check::Values;
use deltastep_latency::Subject;
use deltastep_reference::delta::Config;
use serde_json::json;

use super::Options;
use super::measure::{Profiled, RECORDED_STEPS, configure, timed};
use super::report::{Report, Work};
use crate::delta::{Accuracy, Recipe, Workload};
use crate::device::Choice;
use crate::failure::Failure;
use crate::memory;

/// One more than the convolution has taps, so that its window fills and moves on.
const CHECKED_STEPS: usize = 5;

/// Checks the step against the f64 reference, and times it.
pub fn run(choice: Choice, options: &Options) -> Result<Report<'_>, Failure> {
    let &Options { heads, head_dim, batch, .. } = options;
    let mut startup = Duration::ZERO;
    let processor = timed(&mut startup, || choice.open(heads * batch))?;
    let recipe =
        Recipe::new(Config::kda(heads, head_dim)).with_activations(Dtype::Bf16).with_batch(batch);
    let recipe = Recipe { records: options.record, ..recipe };

    // The arena comes first: where memory is short, that shows before any inputs are drawn.
    let footprint = recipe.footprint(&processor)?;
    let mut arena = memory::arena(&processor.device, footprint)?;
    let workload = Workload::new(recipe)?;
    let ring_bytes = options.record.then(|| footprint.recording_bytes(RECORDED_STEPS));
    let mut ring = ring_bytes.map(|bytes| memory::filled(0, bytes)).transpose()?;
    let mut step = timed(&mut startup, || -> Result<_, Failure> {
        let mut step = workload.start(&processor, &mut arena)?;
        configure!(&mut step, processor.device, options)?;
        ring.as_deref_mut().map_or(Ok(()), |ring| workload.record(&mut step, ring))?;
        Ok(step)
    })?;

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
        startup,
    };
    let mut subject = Step { output: workload.output()?, step, workload: &workload, index: 0 };
    Report::measure(&mut subject, work, (choice, &processor), options)
}

struct Step<'a> {
    step: DeltaStep<'a>,
    workload: &'a Workload,
    output: Values,
    index: usize,
}

impl Subject for Step<'_> {
    type Error = Failure;

    fn step(&mut self) -> Result<(), Failure> {
        self.index += 1;
        let inputs = self.workload.inputs(self.index);
        Ok(self.step.step_batch(&self.workload.slots, &inputs, &mut self.output)?)
    }
}

impl Profiled for Step<'_> {
    fn profile(&mut self) -> Result<Option<StepProfile>, Failure> {
        self.index += 1;
        let inputs = self.workload.inputs(self.index);
        Ok(self.step.step_profiled(&self.workload.slots, &inputs, &mut self.output)?)
    }
}
