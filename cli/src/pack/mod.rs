//! `deltastep pack`: a checkpoint becomes an image.

mod bar;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

pub use bar::Bar;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use deltastep_pack::{Options, Policy, Report};
use deltastep_text::{Chat, Error as TextError, Tokenizer};

use crate::device::{Choice, DeviceChoice};
use crate::failure::Failure;
use crate::{console, images, policy};

#[derive(clap::Args)]
pub struct Args {
    /// A checkpoint's folder, a Hugging Face id such as HuggingFaceTB/SmolLM2-135M-Instruct, a
    /// shape with random weights such as seeded:qwen3.5-0.8b, or a policy's layer list or the folder
    /// that has it as policy.json
    source: PathBuf,

    /// The image to write
    #[arg(short, long, value_name = "IMAGE")]
    output: PathBuf,

    #[command(flatten)]
    choices: Choices,

    /// Your own words for the image, up to 255 bytes
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,

    #[command(flatten)]
    rollout: policy::pack::Check,
}

/// How weights and caches are stored, wherever a command packs.
#[derive(clap::Args, Debug, Default, PartialEq, Eq, Hash)]
pub struct Choices {
    /// Bits for each weight of a matrix; 8 or fewer quantise [default: as stored]
    #[arg(long, value_parser = one_of(&["2", "3", "4", "5", "6", "8", "16", "32"]))]
    pub bits: Option<u8>,

    /// Quantised weights that share a scale and a bias [default: 64]
    #[arg(long, value_parser = one_of(&["32", "64", "128"]))]
    pub group: Option<u8>,

    /// Tokens that each attention cache holds [default: 2048, or less if the model is made for less]
    #[arg(
        long,
        value_name = "N",
        value_parser = clap::value_parser!(u32).range(1..=i64::from(Options::MAX_CONTEXT))
    )]
    pub context: Option<u32>,
}

impl Choices {
    /// The same for the library, with the threads of `choice`.
    pub fn options(&self, choice: Choice) -> Options {
        let threads = choice.threads.and_then(NonZeroUsize::new);
        let options = threads.into_iter().fold(Options::new(), Options::with_threads);
        let options = self.bits.into_iter().fold(options, Options::with_bits);
        let options = self.group.into_iter().fold(options, Options::with_group);
        self.context.into_iter().fold(options, Options::with_context)
    }
}

impl Args {
    fn options(&self, choice: Choice) -> Options {
        self.label.iter().fold(self.choices.options(choice), Options::with_label)
    }
}

/// Packs, and reports the image's size and error.
pub fn run(choice: Choice, args: &Args) -> Result<(), Failure> {
    // Packing needs no GPU, but one that is asked for must exist, as with every command.
    if let DeviceChoice::Cuda(_) = choice.device {
        choice.device.open()?;
    }
    if let Some(found) = Policy::find(&args.source)? {
        return policy::pack::run(
            choice,
            found,
            &args.output,
            &args.options(choice),
            &args.rollout,
        );
    }
    args.rollout.refuse_for(&args.source)?;
    let (options, mut bar) = (args.options(choice), Bar::new());
    let report = deltastep_pack::pack(&args.source, &args.output, &options, |progress| {
        bar.show(progress);
    })?;
    drop(bar);
    try_text(&args.output);
    print_report(&report)
}

/// Says now, and not on the robot, if an image's tokenizer or chat template cannot be used.
pub fn try_text(image: &Path) {
    let Ok(image) = images::open(image) else { return };
    let chat = Chat::new().with_message("user", "Hello");
    match Tokenizer::from_image(&image).and_then(|tokenizer| tokenizer.encode_chat(&chat)) {
        Ok(_) | Err(TextError::NoTokenizer | TextError::NoChatTemplate) => {}
        Err(error) => console::note(format_args!(
            "the image runs on token ids, but a prompt will fail: {error}"
        )),
    }
}

/// Prints the figures as results and the notes as messages.
pub fn print_report(report: &Report) -> Result<(), Failure> {
    report.notes.iter().for_each(console::note);
    console::field("device", "cpu (packing needs no GPU)")?;
    console::field("family", &report.family)?;
    let bits = 8.0 * report.weights_bytes as f64 / report.weights.max(1) as f64;
    console::field("weights", format_args!("{}, at {bits:.2} bits each", report.weights))?;
    let (size, source) = (console::size(report.size_bytes), console::size(report.source_bytes));
    console::field(
        "size",
        format_args!("{size} ({} bytes), from {source} of weights", report.size_bytes),
    )?;
    match &report.worst {
        Some((name, worst)) => console::field(
            "error",
            format_args!("{:.2e} relative L2; at most {worst:.2e}, in {name}", report.error),
        )?,
        None => console::field("error", "0: no weight was rounded")?,
    }
    if let Some(context) = report.context {
        console::field("context", format_args!("{context} tokens"))?;
    }
    console::field("identity", &report.identity)
}

fn one_of(numbers: &'static [&'static str]) -> impl TypedValueParser<Value = u8> {
    PossibleValuesParser::new(numbers.iter().copied()).try_map(|number| number.parse::<u8>())
}
