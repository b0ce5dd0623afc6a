//! `deltastep inspect`: verifies an image, and describes it.

mod description;
mod text;

use std::path::PathBuf;

use deltastep::{Capacity, ModelOptions, PrefillMode};

use crate::device::{Choice, one_to};
use crate::failure::Failure;
use crate::{console, images, prefill};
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

    /// Give the memory for a language model that takes or gives these [default: logits]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    with: Vec<Feature>,

    /// Give the memory with room for a flight recorder, and for a recording of N steps
    #[arg(long, value_name = "N", value_parser = one_to(1 << 30))]
    record_steps: Option<usize>,

    /// Give the memory with room for a prefill in pieces of N tokens
    #[arg(long, value_name = "N", value_parser = images::piece_tokens())]
    piece_tokens: Option<usize>,

    /// Give the memory for that prefill in this mode
    #[arg(long, value_name = "MODE", default_value_t, requires = "piece_tokens", value_parser = prefill::mode())]
    prefill_mode: PrefillMode,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// One of the [`ModelOptions`].
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Feature {
    Embeddings,
    Hidden,
    Logits,
    Sampling,
    Mask,
}

impl Feature {
    fn added_to(options: ModelOptions, feature: &Self) -> ModelOptions {
        match feature {
            Self::Embeddings => options.with_embeddings(),
            Self::Hidden => options.with_hidden(),
            Self::Logits => options.with_logits(),
            Self::Sampling => options.with_sampling(),
            Self::Mask => options.with_mask(),
        }
    }
}

/// Runs the command.
pub fn run(choice: Choice, args: &Args) -> Result<(), Failure> {
    let in_image = |failure: Failure| failure.within(args.image.display());
    let image = images::open(&args.image)?;
    let identified = image.verify_identity(&mut vec![0; images::PIECE_BYTES]);
    identified.map_err(|error| in_image(error.into()))?;
    let device = choice.device.open()?.device;

    let context = image.context().map(|own| args.context.unwrap_or(own));
    let capacity = Capacity::new(args.batch, args.batch)
        .with_prefill(args.piece_tokens.unwrap_or(0))
        .with_prefill_mode(args.prefill_mode);
    let capacity = args.record_steps.map_or(capacity, |_| capacity.with_recorder());
    let is_default = args.with.is_empty() && image.vocabulary().is_some();
    let with = if is_default { &[Feature::Logits] } else { &args.with[..] };
    let options = with.iter().fold(ModelOptions::new(capacity), Feature::added_to);
    let footprint = images::footprint(&image, images::with_context(options, context));
    let memory = Memory::new(footprint.map_err(in_image)?, args, with, context);
    let description = Description::new(&image, &device, memory).map_err(in_image)?;
    if args.json { console::json(&description) } else { text::print(&description) }
}
