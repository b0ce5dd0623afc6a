//! `deltastep run` for a policy: a file of inputs in, a file of outputs out.

use std::fs::File;
use std::path::Path;

use deltastep::{Image, PrefillMode};
use deltastep_pack::OutputFile;

use super::sequences::{self, Sequences};
use crate::console;
use crate::device::Processor;
use crate::failure::Failure;

/// Steps through every sequence of `inputs`. If a step fails, nothing is written.
pub fn run(
    image: &Image<File>,
    processor: &Processor,
    mode: PrefillMode,
    inputs: &Path,
    outputs: &OutputFile,
) -> Result<(), Failure> {
    if image.vocabulary().is_some() {
        let advice = "this is a language model; give it --prompt or --tokens, not --inputs";
        return Err(Failure::Input(advice.into()));
    }
    outputs.spare(inputs)?;
    let inputs = Sequences::read(inputs, sequences::ports(image.inputs())?)?;
    let results = inputs.through(image, processor, mode)?;
    outputs.write(&results.serialize()?)?;

    console::field("device", &processor.device)?;
    let names: Vec<_> = results.tracks.iter().map(|track| &*track.name).collect();
    console::field("outputs", format_args!("{}: {}", names.join(", "), results.extent()))
}
