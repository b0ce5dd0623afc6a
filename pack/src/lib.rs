//! Turns published checkpoints into deltastep's model images.
//!
//! ```no_run
//! use deltastep_pack::{Options, pack};
//!
//! let options = Options::new().with_bits(4).with_context(1024);
//! let report = pack("HuggingFaceTB/SmolLM2-135M-Instruct", "smol.dstep", &options, |_| ())?;
//! println!("{} bytes, with a relative error of {}", report.size_bytes, report.error);
//! # Ok::<(), deltastep_pack::Error>(())
//! ```
//!
//! Nothing here holds a model in memory. A `Plan` says where each tensor's rows lie, every name and
//! shape is checked, and only then do the rows stream into the image.
//!
//! - `source` finds a checkpoint's files, and `json` reads its settings.
//! - `families` turns those into layers, with one file for each `model_type`.
//! - `policy` does the same for a layer list beside a state dict.
//! - `seeded` stands in for both, with a published shape and random weights.
//! - `tensors` finds tensors in safetensors files, and `weights` cuts and joins their rows.
//! - `plan` lists an image's records, and `storage` chooses each tensor's layout.
//! - `write` streams a plan through `quantise` and `rows` into an `OutputFile`.

mod error;
mod families;
mod json;
mod options;
mod output;
mod plan;
mod policy;
mod progress;
mod quantise;
mod report;
mod rows;
mod seeded;
mod source;
mod storage;
mod tensors;
mod weights;
mod write;

use std::path::Path;

pub use error::Error;
pub use options::Options;
pub use output::{Draft, OutputFile};
pub use policy::Policy;
pub use progress::{Progress, Stage};
pub use report::Report;
pub use source::{fetch, is_hub_id};
#[doc(hidden)]
pub use tensors::foreign::identify as explain_foreign_file;

/// Packs a language model's checkpoint, a folder or an id to [`fetch`], into the image `output`. Or
/// packs a policy: a layer list, or a folder with one that is called `policy.json`.
///
/// The source `seeded:NAME`, such as `seeded:qwen3.5-0.8b`, is a published model's shape with
/// random weights, and `seeded:NAME:N` has only its first N layers.
///
/// The same weights, settings and options always give the same bytes.
///
/// # Errors
///
/// If anything is missing, wrong or not implemented. `output` is then as it was before.
pub fn pack(
    source: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &Options,
    mut watch: impl FnMut(Progress<'_>),
) -> Result<Report, Error> {
    options.check()?;
    let output = OutputFile::new(output)?;
    if let Some(policy) = Policy::find(source.as_ref())? {
        let (draft, report) = policy.draft(&output, options, watch)?;
        return draft.commit().map(|()| report);
    }
    if let Some(wish) = seeded::wish(source.as_ref()) {
        return seeded::plan(wish, options)?.write(&output, options, &mut watch);
    }
    let folder = fetch(source.as_ref(), &mut watch)?;
    let config = source::read_config(&folder)?;
    let family = families::Family::of(&folder.join(source::CONFIG).to_string_lossy(), &config)?;
    let weight_files = source::weight_files(&folder)?;
    spare_source(&output, &folder)?;

    let mut plan = family.plan(&tensors::Tensors::open(&weight_files)?)?;
    let vocabulary = family.config.size("vocab_size")?;
    source::text::attach(&mut plan, &folder, [&family.outer, &family.config], vocabulary)?;
    plan.write(&output, options, &mut watch)
}

/// Checks that writing `output` replaces no file that packing a local `source` reads. Not a stable
/// interface.
#[doc(hidden)]
pub fn spare_source(output: &OutputFile, source: &Path) -> Result<(), Error> {
    if let Some(policy) = Policy::find(source)? {
        return policy.spare(output);
    }
    let weights = source::weight_files(source).unwrap_or_default();
    source::small_files(source).chain(weights).try_for_each(|file| output.spare(file))
}

/// Whether `source` names a shape with random weights. Not a stable interface.
#[doc(hidden)]
pub fn is_seeded(source: &Path) -> bool {
    seeded::wish(source).is_some()
}
