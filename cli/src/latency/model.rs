//! The work with an image: one step of a language model or of a policy.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use deltastep::{Capacity, Image, Model, StepProfile, Tensor, TensorMut};
use deltastep_latency::Subject;
use deltastep_reference::Digest;
use serde_json::json;

use super::Args;
use super::measure::{Profiled, RECORDED_STEPS, configure, timed};
use super::prompt::{FirstToken, Prompt};
use super::report::{Report, Work};
use crate::device::{Choice, Processor};
use crate::failure::Failure;
use crate::traffic::Traffic;
use crate::{console, images, memory, prefill};

/// Enough for state and caches to be written and read back. The CPU may take seconds for each.
const CHECKED_STEPS: usize = 3;

/// Attention slows as its cache fills, so the cache is filled anew after so many timed steps.
const WINDOW_STEPS: usize = 128;

/// Checks the model against the CPU's bits, and times it.
pub fn run<'a>(choice: Choice, path: &Path, args: &'a Args) -> Result<Report<'a>, Failure> {
    let (mut startup, batch) = (Duration::ZERO, args.options.batch);
    let image = timed(&mut startup, || images::open(path))?;
    let processor = timed(&mut startup, || choice.open(usize::MAX))?;
    let start = args.context.unwrap_or(0);
    let window = image.context().map(|_| start..start + WINDOW_STEPS);
    if window.is_none() && args.context.is_some() {
        console::note("--context changes nothing, since this image has no cache");
    }

    // First, so that the two copies of the weights are never in memory together.
    let twin = choice.cpu(if processor.device.gpu().is_some() { usize::MAX } else { 1 });
    let expected = (!args.no_cpu_check).then(|| digest_alone(&image, &twin)).transpose()?;
    drop(twin);

    let piece_tokens =
        args.piece_tokens.or(args.prompt_tokens.map(|all| processor.piece_tokens(all)));
    let prompt =
        args.prompt_tokens.zip(piece_tokens).map(|(all, piece)| Prompt::new(&image, all, piece));
    let prompt = prompt.transpose()?;
    let capacity = Capacity::new(batch, batch).with_prefill(piece_tokens.unwrap_or(0));
    let capacity = processor.fit(capacity.with_prefill_mode(args.prefill_mode));
    let capacity = if args.options.record { capacity.with_recorder() } else { capacity };
    let options = Traffic::options(&image, capacity);
    let context = window
        .as_ref()
        .map(|window| window.end.max(args.prompt_tokens.unwrap_or(0)))
        .max(image.context());
    let (options, mut arena) = (images::with_context(options, context), Vec::new());
    let footprint = images::footprint(&image, options)?;
    let ring_bytes = args.options.record.then(|| footprint.recording_bytes(RECORDED_STEPS));
    let mut ring = ring_bytes.map(|bytes| memory::filled(0, bytes)).transpose()?;
    let mut model = timed(&mut startup, || -> Result<_, Failure> {
        let mut model = images::start(&image, options, &processor, &mut arena)?;
        configure!(&mut model, processor.device, &args.options)?;
        ring.as_deref_mut().map_or(Ok(()), |ring| model.record(0, ring))?;
        Ok(model)
    })?;
    prefill::note_fallback(args.prefill_mode, model.prefill_mode(), &processor.device);
    let (mut traffic, slots) = (Traffic::new(&image, batch)?, Vec::from_iter(0..batch));
    let digest = digest(&mut model, &slots, &mut traffic)?;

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
        startup,
    };
    let (inputs, outputs) = (traffic.inputs.views(), traffic.outputs.views());
    let mut subject = Steps { model, slots, inputs, outputs, window, len: CHECKED_STEPS, prompt };
    subject.prepare()?;
    Report::measure(&mut subject, work, (choice, &processor), &args.options)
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
    prompt: Option<Prompt>,
}

impl Steps<'_, '_> {
    fn reset(&mut self) -> Result<(), Failure> {
        self.len = 0;
        Ok(self.slots.iter().try_for_each(|&slot| self.model.reset(slot))?)
    }
}

impl Subject for Steps<'_, '_> {
    type Error = Failure;

    /// Brings the length of the cache into the window.
    fn prepare(&mut self) -> Result<bool, Failure> {
        let Some(window) = self.window.clone().filter(|window| !window.contains(&self.len)) else {
            return Ok(false);
        };
        if self.len >= window.end {
            self.reset()?;
        }
        (self.len..window.start).try_for_each(|_| self.step()).map(|()| true)
    }

    fn step(&mut self) -> Result<(), Failure> {
        let (program, inputs) = (self.model.program(), &self.inputs[self.len % self.inputs.len()]);
        self.len += 1;
        Ok(program.step_batch(&self.slots, 1, inputs, &mut self.outputs)?)
    }
}

impl Profiled for Steps<'_, '_> {
    fn profile(&mut self) -> Result<Option<StepProfile>, Failure> {
        let (program, inputs) = (self.model.program(), &self.inputs[self.len % self.inputs.len()]);
        self.len += 1;
        Ok(program.step_profiled(&self.slots, 1, inputs, &mut self.outputs)?)
    }

    fn first_token(&mut self) -> Result<Option<FirstToken>, Failure> {
        let Some(prompt) = &mut self.prompt else { return Ok(None) };
        let times = prompt.measure(&mut self.model)?;
        self.reset().map(|()| Some(times))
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
