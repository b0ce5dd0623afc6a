//! What the user chooses.

use std::num::NonZeroUsize;

use deltastep_image::Label;

use crate::error::{Result, refuse};

/// How to pack. By default, weights stay as they are stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub(crate) bits: Option<u8>,
    pub(crate) group: Option<u8>,
    pub(crate) context: Option<u32>,
    pub(crate) label: String,
    pub(crate) threads: Option<NonZeroUsize>,
}

impl Options {
    /// The longest context.
    pub const MAX_CONTEXT: u32 = 1 << 24;

    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stores matrices quantised to 2, 3, 4, 5, 6 or 8 bits, or as floats of 16 or 32.
    pub fn with_bits(self, bits: u8) -> Self {
        Self { bits: Some(bits), ..self }
    }

    /// Lets 32, 64 or 128 quantised weights share a scale and a bias. The default is 64.
    pub fn with_group(self, group: u8) -> Self {
        Self { group: Some(group), ..self }
    }

    /// Sets the tokens that each attention layer's cache holds.
    pub fn with_context(self, tokens: u32) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// Puts up to 255 bytes of the user's own words into the image.
    pub fn with_label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    /// Works on so many threads, not on one for each core. The image does not depend on it.
    pub fn with_threads(self, threads: NonZeroUsize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if let Some(bits) = self.bits.filter(|bits| !matches!(bits, 2..=6 | 8 | 16 | 32)) {
            refuse!("weights cannot have {bits} bits; choose 2, 3, 4, 5, 6, 8, 16 or 32");
        }
        if let Some(group) = self.group.filter(|group| !matches!(group, 32 | 64 | 128)) {
            refuse!("a group cannot have {group} weights; choose 32, 64 or 128");
        }
        let most = Self::MAX_CONTEXT;
        if let Some(context) = self.context.filter(|context| !(1..=most).contains(context)) {
            refuse!("a context cannot have {context} tokens; choose 1 to {most}");
        }
        if Label::new(&self.label).is_none() {
            refuse!("the label has {} bytes; shorten it to 255", self.label.len());
        }
        Ok(())
    }
}
