//! `deltastep replay`: runs the `tensors` of a `case` file, or a flight recorder's `dump`.

pub mod archive;
mod case;
mod dump;
mod tensors;
mod transcript;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use deltastep::{Error, Flaw, PrefillMode, Recording};
use deltastep_pack::OutputFile;

use crate::device::Choice;
use crate::failure::Failure;
use crate::prefill;

/// The options of `replay`.
#[derive(clap::Args)]
pub struct Args {
    /// A flight recorder's dump, or a safetensors file with a layer's weights and its inputs
    #[arg(value_name = "DUMP|CASE.safetensors")]
    file: PathBuf,

    /// The image of the model that made the dump
    #[arg(long)]
    image: Option<PathBuf>,

    /// List the dump's events, and run nothing
    #[arg(long, conflicts_with = "out")]
    events: bool,

    /// Take a case's tokens as one prefill, which in the exact mode must give the bits of stepping
    #[arg(long, conflicts_with_all = ["events", "image"])]
    prefill: bool,

    /// The mode of that prefill; fast rounds to f16 on a GPU's tensor cores
    #[arg(long, value_name = "MODE", default_value_t, requires = "prefill", value_parser = prefill::mode())]
    prefill_mode: PrefillMode,

    /// Write a case's `output`, `state` and `conv_state` here, or a dump's inputs and outputs
    #[arg(long, value_name = "OUT.safetensors")]
    out: Option<PathBuf>,

    /// The largest relative L2 error against a case's expected tensors that passes [default: 1e-4,
    /// or 1e-2 in the fast mode]
    #[arg(long, value_name = "X", value_parser = tolerance, allow_hyphen_values = true)]
    tolerance: Option<f64>,
}

impl Args {
    /// OUT, if it is wanted and replaces no input.
    fn output_file(&self) -> Result<Option<OutputFile>, Failure> {
        let Some(out) = self.out.as_ref().map(OutputFile::new).transpose()? else {
            return Ok(None);
        };
        self.image.iter().chain([&self.file]).try_for_each(|input| out.spare(input))?;
        Ok(Some(out))
    }
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    match text.parse::<f64>() {
        Ok(tolerance) if tolerance.is_finite() && tolerance >= 0.0 => Ok(tolerance),
        _ => Err("expected a finite number of 0 or more, such as 1e-4"),
    }
}

/// Runs the command.
pub fn run(choice: Choice, args: &Args) -> Result<(), Failure> {
    if is_dump(&args.file) { dump::run(choice, args) } else { tensors::run(choice, args) }
}

/// Whether it starts as one. Opening a pipe might never end.
fn is_dump(path: &Path) -> bool {
    let mut start = [0; 8];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && !matches!(Recording::open(&start), Err(Error::Stored { flaw: Flaw::NotOne, .. }))
}
