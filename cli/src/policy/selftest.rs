//! `deltastep selftest IMAGE`: a policy against the rollout in its image and, on a GPU, the CPU's
//! bits.

use std::fs::File;
use std::path::Path;

use deltastep::{Capacity, Error, Image, ModelOptions, RolloutCheck};
use deltastep_image::attachment;

use super::sequences::ports;
use crate::device::{Choice, Processor};
use crate::failure::Failure;
use crate::{console, images, memory};

/// Runs the command.
pub fn run(choice: Choice, path: &Path) -> Result<(), Failure> {
    let image = images::open(path)?;
    if image.attachment_bytes(attachment::ROLLOUT)?.is_none() {
        return Err(Failure::Input(format!(
            "{} has no rollout to check; `pack --check` embeds one in a policy, and `latency` \
             holds any image against the CPU's bits",
            path.display()
        )));
    }
    let processor = choice.open(usize::MAX)?;
    console::field("device", &processor.device)?;
    console::field("identity", image.identity())?;
    let RolloutCheck { steps, error, tolerance, digest, .. } = check(&image, &processor)?;
    console::field("error", format_args!("{error:.1e}, of at most {tolerance:e}"))?;
    console::field("digest", format_args!("{digest:016x}"))?;
    if processor.device.gpu().is_none() {
        return console::line(format_args!("all {steps} steps match the rollout"));
    }
    let on_cpu = check(&image, &choice.cpu(usize::MAX));
    let cpu_digest = on_cpu.map_err(|failure| failure.within("on the CPU"))?.digest;
    if cpu_digest != digest {
        return Err(Failure::Check(format!("the digest differs from the CPU's {cpu_digest:016x}")));
    }
    console::line(format_args!("all {steps} steps match the rollout and the CPU's bits"))
}

fn check(image: &Image<File>, processor: &Processor) -> Result<RolloutCheck, Failure> {
    let (options, mut arena) = (ModelOptions::new(processor.fit(Capacity::ONE)), Vec::new());
    let mut model = images::start(image, options, processor, &mut arena)?;
    let (inputs, outputs) = (ports(image.inputs())?, ports(image.outputs())?);
    let mut scratch = memory::filled(0.0, inputs.iter().chain(&outputs).map(|it| it.1).sum())?;
    model.check_rollout(image, 0, &mut scratch).map_err(|error| match error {
        Error::RolloutMismatch { output, .. } => Failure::from(error).within(&outputs[output].0),
        _ => error.into(),
    })
}
