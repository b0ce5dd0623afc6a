//! `deltastep latency`: checks the results of the KDA step or of an image's model, then times it.

mod measure;
mod model;
mod report;
mod step;
mod timings;
mod traffic;

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use deltastep::{Capacity, DeltaShape, Error};

use crate::console;
use crate::device::{Choice, Processor, one_to};
use crate::failure::Failure;

const MAX_STEPS: usize = 1_000_000_000;

/// Far above any GPU; the device then holds the option to its own count.
const MAX_SMS: usize = 4096;

const MAX_CONTEXT: u64 = 1 << 20;

/// The options of `latency`.
#[derive(clap::Args)]
pub struct Args {
    /// Time this image's model, and not one KDA step
    #[arg(conflicts_with_all = ["heads", "head_dim"])]
    image: Option<PathBuf>,

    /// Tokens that are in the image's caches when the timed steps start [default: 0]
    #[arg(long, value_name = "N", requires = "image", value_parser = RangedU64ValueParser::<usize>::new().range(..=MAX_CONTEXT))]
    context: Option<usize>,

    /// Do not run the image on the CPU first, to compare the bits
    #[arg(long, requires = "image")]
    no_cpu_check: bool,

    #[command(flatten)]
    options: Options,
}

impl From<Options> for Args {
    fn from(options: Options) -> Self {
        Self { image: None, context: None, no_cpu_check: false, options }
    }
}

// Those that the bare command takes too. A doc comment here would become its help text.
#[derive(clap::Args)]
pub struct Options {
    /// Steps to time [default: 10000, or as many as fit in 2 s]
    #[arg(long, value_name = "N", value_parser = one_to(MAX_STEPS))]
    steps: Option<usize>,

    /// Heads in the layer
    #[arg(long, value_name = "H", default_value_t = 32, value_parser = one_to(DeltaShape::MAX_HEADS))]
    heads: usize,

    /// Width of each head
    #[arg(long, value_name = "D", default_value_t = 128, value_parser = one_to(DeltaShape::MAX_KEY_DIM))]
    head_dim: usize,

    /// Sequences in each step
    #[arg(long, value_name = "B", default_value_t = 1, value_parser = one_to(Capacity::MAX_BATCH))]
    batch: usize,

    /// Confine the work to N of the GPU's SMs
    #[arg(long, value_name = "N", value_parser = one_to(MAX_SMS))]
    sms: Option<usize>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Runs the command.
pub fn run(choice: Choice, args: &Args) -> Result<(), Failure> {
    match &args.image {
        Some(path) => model::run(choice, path, args),
        None => step::run(choice, &args.options),
    }
}

/// Applies `--sms`.
fn confine(
    processor: &Processor,
    sms: Option<usize>,
    set_sm_limit: impl FnOnce(Option<usize>) -> Result<(), Error>,
) -> Result<(), Failure> {
    if processor.device.gpu().is_some() {
        set_sm_limit(sms)?;
    } else if sms.is_some() {
        console::note("--sms confines nothing on the CPU");
    }
    Ok(())
}
