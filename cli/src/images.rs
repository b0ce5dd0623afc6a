//! From an image's path to a running model. The file is read in pieces, and never held or mapped.

use std::fs::{self, File};
use std::path::Path;

use clap::builder::RangedU64ValueParser;
use deltastep::{Capacity, Error, Footprint, Image, ImageErrorKind, Model, ModelOptions};

use crate::device::{Processor, one_to};
use crate::failure::Failure;
use crate::memory;

/// Large enough that the calls to read a file cost little.
pub const PIECE_BYTES: usize = 1 << 16;

/// Opens an image and verifies its checksums.
pub fn open(path: &Path) -> Result<Image<File>, Failure> {
    let open = || {
        let unreadable = |error| Failure::Input(format!("cannot be read: {error}"));
        // Opening a pipe might never end.
        if !fs::metadata(path).map_err(unreadable)?.is_file() {
            let advice = "`deltastep pack` makes an image from a checkpoint's folder";
            return Err(Failure::Input(format!("is not a regular file; {advice}")));
        }
        let image =
            Image::open_with(File::open(path).map_err(unreadable)?, &mut vec![0; PIECE_BYTES]);
        image.map_err(|error| match (error, deltastep_pack::explain_foreign_file(path)) {
            (Error::Image(it), Some(advice)) if it.kind() == ImageErrorKind::NotAnImage => {
                Failure::Input(format!("is not a deltastep image: {advice}"))
            }
            _ => error.into(),
        })
    };
    open().map_err(|failure| failure.within(path.display()))
}

/// The exact memory of a model with these options.
pub fn footprint(image: &Image<File>, options: ModelOptions) -> Result<Footprint, Failure> {
    Ok(image.footprint(options, &mut memory::filled(0, image.planning_bytes())?)?)
}

/// Loads a model, and gives `arena` the size that it needs. The capacity in `options` should come
/// from [`Processor::fit`].
pub fn start<'a>(
    image: &Image<File>,
    options: ModelOptions,
    processor: &'a Processor,
    arena: &'a mut Vec<u8>,
) -> Result<Model<'a>, Failure> {
    *arena = memory::arena(&processor.device, footprint(image, options)?)?;
    let mut model = Model::new(&processor.device, &mut arena[..], image, options)?;
    model.set_threads(Some(&processor.pool));
    Ok(model)
}

/// Parses the tokens that a cache is to hold.
pub fn context() -> RangedU64ValueParser<usize> {
    one_to(deltastep_pack::Options::MAX_CONTEXT as usize)
}

/// Parses the tokens that a cache holds when a measurement starts.
pub fn start_of_context() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(..=1 << 20)
}

/// Parses the tokens in a piece of a prefill.
pub fn piece_tokens() -> RangedU64ValueParser<usize> {
    one_to(Capacity::MAX_PIECE_TOKENS)
}

/// `options` with caches of so many tokens, or else of the image's own size.
pub fn with_context(options: ModelOptions, tokens: Option<usize>) -> ModelOptions {
    tokens.map_or(options, |tokens| options.with_context(tokens))
}
