//! Why text and tokens cannot be turned into each other.

use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

/// All that can go wrong in this crate.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The image's reader failed.
    #[error(transparent)]
    Image(#[from] deltastep::Error),
    /// The image's source had no tokenizer that `pack` could read.
    #[error("the image has no tokenizer, so it runs on token ids only")]
    NoTokenizer,
    /// The model was not made for chats.
    #[error("the image has no chat template")]
    NoChatTemplate,
    /// The tokenizer is not valid, or fails on this text.
    #[error("the image's tokenizer fails: {0}")]
    Tokenizer(String),
    /// The template is not valid, or refuses this chat.
    #[error("the image's chat template fails: {0}")]
    Template(String),
    /// The tokenizer would turn some of the text into this control token, and no other spelling
    /// avoids that.
    #[error("the text cannot be told from the control token {0:?}; take that out")]
    ControlToken(String),
}

impl Error {
    /// Not a `From`, which would make other crates' errors a part of the public interface.
    pub(crate) fn tokenizer(cause: impl Display) -> Self {
        Self::Tokenizer(cause.to_string())
    }

    pub(crate) fn template(cause: impl Display) -> Self {
        Self::Template(cause.to_string())
    }
}

/// Runs another crate's `work` on a file's contents, on some of which it panics.
pub(crate) fn guarded<T, E: Display>(work: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err("it made the library that runs it panic".into()),
    }
}
