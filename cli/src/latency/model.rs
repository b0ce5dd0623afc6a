//! The work with an image: one step of a language model or of a policy.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use deltastep::{Capacity, Image, Model, StepProfile, Tensor, TensorMut};
use deltastep_reference::Digest;
use serde_json::json;

use super::measure::{self, Subject};
use super::report::{Report, Work};
use super::traffic::Traffic;
use super::{Args, confine};
use crate::device::{Choice, Processor};
use crate::failure::Failure;
use crate::{console, images};

/// Enough for state and caches to be written and read back. The CPU may take seconds for each.
const CHECKED_STEPS: usize = 3;

/// Attention slows as its cache fills, so the cache is filled anew after so many timed steps.
const WINDOW_STEPS: usize = 128;

/// Checks the model against the CPU's bits, and times it.
pub fn run(choice: Choice, path: &Path, args: &Args) -> Result<(), Failure> {
    let (image, batch) = (images::open(path)?, args.options.batch);
    let processor = choice.open(usize::MAX)?;
    let start = args.context.unwrap_or(0);
    let window = image.context().map(|_| start..start + WINDOW_STEPS);
    if window.is_none() && args.context.is_some() {
        console::note("--context changes nothing, since this image has no cache");
    }

    // First, so that the two copies of the weights are never in memory together.
    let twin = choice.cpu(if processor.device.gpu().is_some() { usize::MAX } else { 1 });
    let expected = (!args.no_cpu_check).then(|| digest_alone(&image, &twin)).transpose()?;
    drop(twin);

    let options = Traffic::options(&image, processor.fit(Capacity::new(batch, batch)));
    let context = window.as_ref().map(|window| window.end).max(image.context());
    let (options, mut arena) = (images::with_context(options, context), Vec::new());
    let mut model = images::start(&image, options, &processor, &mut arena)?;
    confine(&processor, args.options.sms, |sms| model.program().set_sm_limit(sms))?;
    let (mut traffic, slots) = (Traffic::new(&image, batch)?, Vec::from_iter(0..batch));
    let digest = digest(&mut model, &slots, &mut traffic)?;

    let footprint = images::footprint(&image, options)?;
    let work = Work {
        description: describe(&image, batch, window.as_ref()),
        check: verdict(digest, expected)?,
        keys: json!({
            "identity": image.identity().to_string(),
            "context": window.as_ref().map(|window| window.start),
            "digest": digest.to_string(),
            "weights_bytes": footprint.weights_bytes,
            "cache_bytes": footprint.cache_bytes,
        }),
        footprint,
    };
    let (inputs, outputs) = (traffic.inputs.views(), traffic.outputs.views());
    let mut subject = Steps { model, slots, inputs, outputs, window, len: CHECKED_STEPS };
    subject.refill()?;
    Report::measure(&mut subject, work, &processor, &args.options)?.print()
}

/// The [`digest`] of a model that has one slot.
fn digest_alone(image: &Image<File>, processor: &Processor) -> Result<Digest, Failure> {
    let options = Traffic::options(image, processor.fit(Capacity::ONE));
    let options = images::with_context(options, image.context().map(|_| CHECKED_STEPS));
    let (mut arena, mut traffic) = (Vec::new(), Traffic::new(image, 1)?);
    let model = images::start(image, options, processor, &mut arena);
    let mut model = model.map_err(|failure| failure.within("the check on the CPU"))?;
    digest(&mut model, &[0], &mut traffic)
}

/// Takes the first steps, and gives the digest of the first slot's outputs.
fn digest(
    model: &mut Model<'_>,
    slots: &[usize],
    traffic: &mut Traffic,
) -> Result<Digest, Failure> {
    let mut digest = Digest::new();
    for inputs in &traffic.inputs.views()[..CHECKED_STEPS] {
        model.program().step_batch(slots, 1, inputs, &mut traffic.outputs.views())?;
        traffic.outputs.check(&mut digest)?;
    }
    Ok(digest)
}

fn verdict(digest: Digest, expected: Option<Digest>) -> Result<String, Failure> {
    match expected {
        None => Ok(format!("{CHECKED_STEPS} steps are finite, digest {digest}")),
        Some(expected) if expected == digest => {
            Ok(format!("{CHECKED_STEPS} steps have the bits of a run on the CPU, digest {digest}"))
        }
        Some(expected) => Err(Failure::Check(format!(
            "the results have the digest {digest}, but those of a run on the CPU have {expected}"
        ))),
    }
}

fn describe(image: &Image<File>, batch: usize, window: Option<&Range<usize>>) -> String {
    let step = if image.vocabulary().is_some() { "token in, token out" } else { "one step" };
    let context = window.map(|it| format!(", context {} to {}", it.start, it.end));
    format!("{}, {step}, batch {batch}{}", image.family(), context.unwrap_or_default())
}

struct Steps<'m, 't> {
    model: Model<'m>,
    slots: Vec<usize>,
    inputs: Vec<Vec<Tensor<'t>>>,
    outputs: Vec<TensorMut<'t>>,
    /// The lengths of the cache at which a timed step may start, if there is a cache.
    window: Option<Range<usize>>,
    len: usize,
}

impl Steps<'_, '_> {
    /// Brings the length of the cache into the window, by steps that are not timed.
    fn refill(&mut self) -> Result<(), Failure> {
        let Some(window) = self.window.clone() else { return Ok(()) };
        if self.len >= window.end {
            self.slots.iter().try_for_each(|&slot| self.model.reset(slot))?;
            self.len = 0;
        }
        (self.len..window.start).try_for_each(|_| self.step().map(drop))
    }

    fn step(&mut self) -> Result<Duration, Failure> {
        let (program, inputs) = (self.model.program(), &self.inputs[self.len % self.inputs.len()]);
        self.len += 1;
        measure::time(|| program.step_batch(&self.slots, 1, inputs, &mut self.outputs))
    }
}

impl Subject for Steps<'_, '_> {
    fn round_trip(&mut self, _: usize) -> Result<Duration, Failure> {
        self.refill()?;
        self.step()
    }

    fn profile(&mut self, _: usize) -> Result<Option<StepProfile>, Failure> {
        self.refill()?;
        let (program, inputs) = (self.model.program(), &self.inputs[self.len % self.inputs.len()]);
        self.len += 1;
        Ok(program.step_profiled(&self.slots, 1, inputs, &mut self.outputs)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_that_differ_from_the_cpus_fail_the_check() {
        let mut other = Digest::new();
        other.update(&[1.0]);
        assert!(matches!(verdict(other, Some(Digest::new())), Err(Failure::Check(_))));
    }
}
