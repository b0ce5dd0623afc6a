//! `deltastep run`: steps a language model through a prompt or token ids, or a policy through a file.
//!
//! All that can be known to be wrong is refused before the weights are loaded.

mod cache;
mod logits;
mod prompt;
mod sequence;
mod tokens;

use std::path::{Path, PathBuf};

use clap::ArgGroup;
use deltastep::{PrefillMode, Sampling};
use deltastep_pack::OutputFile;

use crate::device::Choice;
use crate::failure::Failure;
use crate::{console, pack, policy, prefill};
use sequence::Setting;

/// The options of `run`.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("feed").required(true)))]
pub struct Args {
    /// An image, or what `pack` takes, which is then packed into a cache
    #[arg(value_name = "IMAGE|SOURCE")]
    model: PathBuf,

    /// Stream a reply to this message
    #[arg(long, group = "feed", value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,

    /// Put this system message before it
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["tokens", "raw"], allow_hyphen_values = true)]
    system: Option<String>,

    /// Continue the prompt as it is, without the chat template
    #[arg(long, conflicts_with = "tokens")]
    raw: bool,

    /// Step these token ids
    #[arg(long, group = "feed", value_name = "1,2,3", value_parser = tokens::parse, allow_hyphen_values = true)]
    tokens: Option<tokens::Ids>,

    /// Write `logits`, f32 [tokens, vocabulary], here
    #[arg(long, value_name = "OUT.safetensors", conflicts_with = "prompt")]
    logits: Option<PathBuf>,

    /// Step a policy through these inputs, each [steps, width] or [sequences, steps, width]
    #[arg(
        long,
        group = "feed",
        value_name = "IN.safetensors",
        requires = "outputs",
        conflicts_with_all = ["system", "raw", "logits", "max_tokens", "temperature", "top_k", "top_p", "seed"]
    )]
    inputs: Option<PathBuf>,

    /// Write the policy's outputs here
    #[arg(long, value_name = "OUT.safetensors", conflicts_with_all = ["prompt", "tokens"])]
    outputs: Option<PathBuf>,

    /// How to read the prompt or the inputs; fast rounds to f16 on a GPU's tensor cores
    #[arg(long, value_name = "MODE", default_value_t, value_parser = prefill::mode())]
    prefill_mode: PrefillMode,

    /// The most tokens to generate [default: 256 after a prompt, 1 after token ids]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    max_tokens: Option<usize>,

    /// Divides the logits; 0 always takes the likeliest token
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_hyphen_values = true)]
    temperature: f32,

    /// Sample among the K likeliest tokens; 0 means all
    #[arg(long, value_name = "K", default_value_t = 0, allow_hyphen_values = true)]
    top_k: usize,

    /// Sample among the fewest tokens that together have this probability
    #[arg(long, value_name = "P", default_value_t = 1.0, allow_hyphen_values = true)]
    top_p: f32,

    /// In the exact mode, the same seed gives the same tokens on any device
    #[arg(long, value_name = "N", default_value_t = 0, allow_hyphen_values = true)]
    seed: u64,

    #[command(
        flatten,
        next_help_heading = "For a SOURCE, as for pack; --context also for an IMAGE"
    )]
    packing: pack::Choices,
}

/// Runs the command.
pub fn run(choice: Choice, args: &Args) -> Result<(), Failure> {
    let sampling =
        Sampling::new(args.temperature, args.seed).with_top_k(args.top_k).with_top_p(args.top_p);
    sampling.words()?;
    let out = args.logits.as_ref().or(args.outputs.as_ref());
    let out = out.map(|path| place(path, &args.model)).transpose()?;
    let processor = choice.open(usize::MAX)?;
    let image = cache::image_of(&args.model, &args.packing, choice)?;
    if let (Some(inputs), Some(out)) = (&args.inputs, &out) {
        return policy::run::run(&image, &processor, args.prefill_mode, inputs, out);
    }

    let context = args.packing.context.map(|tokens| tokens as usize);
    let setting = Setting::new(&image, &processor, context, sampling, args.prefill_mode)?;
    if args.tokens.is_some() && args.prefill_mode != PrefillMode::Exact {
        console::note(
            "the results are exact: --tokens steps each id for its logits, and has no prefill",
        );
    }
    match &args.tokens {
        Some(ids) => tokens::run(&setting, ids, out, args.max_tokens),
        None => prompt::run(&setting, args),
    }
}

/// Checks that a file can be written without harm to `model`.
fn place(path: &Path, model: &Path) -> Result<OutputFile, Failure> {
    let out = OutputFile::new(path)?;
    out.spare(model)?;
    deltastep_pack::spare_source(&out, model)?;
    Ok(out)
}
