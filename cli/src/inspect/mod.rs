//! `deltastep inspect`: verifies an image, and describes it.

mod description;
mod text;

use std::path::PathBuf;

use deltastep::{Capacity, ModelOptions};

use crate::device::{Choice, one_to};
use crate::failure::Failure;
use crate::{console, images};
use description::{Description, Memory};

/// The options of `inspect`.
#[derive(clap::Args)]
pub struct Args {
    /// A file that `pack` wrote
    image: PathBuf,

    /// Give the memory for N sequences that step together
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = one_to(Capacity::MAX_BATCH))]
    batch: usize,

    /// Give the memory for caches of N tokens [default: the image's own]
    #[arg(long, value_name = "N", value_parser = images::context())]
    context: Option<usize>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Runs the command.
pub fn run(choice: Choice, args: &Args) -> Result<(), Failure> {
    let in_image = |failure: Failure| failure.within(args.image.display());
    let image = images::open(&args.image)?;
    let identified = image.verify_identity(&mut vec![0; images::PIECE_BYTES]);
    identified.map_err(|error| in_image(error.into()))?;
    let device = choice.device.open()?.device;

    let context = image.context().map(|own| args.context.unwrap_or(own));
    let options = ModelOptions::new(Capacity::new(args.batch, args.batch));
    let footprint = images::footprint(&image, images::with_context(options, context));
    let memory = Memory::new(footprint.map_err(in_image)?, args.batch, context);
    let description = Description::new(&image, &device, memory).map_err(in_image)?;
    if args.json { console::json(&description) } else { text::print(&description) }
}
