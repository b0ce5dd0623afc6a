//! What a model has room for, takes and gives.

use crate::{Capacity, Error};

/// The choices that are fixed when a [`Model`](crate::Model) is made.
///
/// A language model always takes token ids. It works out each result that is named here at every
/// step, whether or not the call asks for it. With none named, it gives logits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModelOptions {
    pub(super) capacity: Capacity,
    pub(super) context: Option<usize>,
    pub(super) embeddings: bool,
    pub(super) hidden: bool,
    pub(super) logits: bool,
    pub(super) sampling: bool,
    pub(super) mask: bool,
}

impl ModelOptions {
    /// A model with these slots, batch and tokens in a call.
    pub const fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            context: None,
            embeddings: false,
            hidden: false,
            logits: false,
            sampling: false,
            mask: false,
        }
    }

    /// Makes each attention cache hold so many tokens, and not the image's
    /// [`context`](crate::Image::context). No result depends on it.
    #[must_use]
    pub const fn with_context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// Lets each call feed either token ids or [embeddings](crate::Feed::embeddings). That takes two
    /// barriers more.
    #[must_use]
    pub const fn with_embeddings(self) -> Self {
        Self { embeddings: true, ..self }
    }

    /// Gives the hidden state, after the final norm. If that is the only result, the output map is
    /// not run, and takes no memory of its own.
    #[must_use]
    pub const fn with_hidden(self) -> Self {
        Self { hidden: true, ..self }
    }

    /// Gives the logits.
    #[must_use]
    pub const fn with_logits(self) -> Self {
        Self { logits: true, ..self }
    }

    /// Gives a token that is sampled on the device, as each call's
    /// [`with_sampling`](crate::Feed::with_sampling) says.
    #[must_use]
    pub const fn with_sampling(self) -> Self {
        Self { sampling: true, ..self }
    }

    /// The same, and lets each call confine that token to a [mask](crate::Feed::with_mask).
    #[must_use]
    pub const fn with_mask(self) -> Self {
        Self { mask: true, ..self.with_sampling() }
    }

    /// With the result that a language model gives by default.
    pub(super) const fn completed(self) -> Self {
        if self.hidden || self.sampling { self } else { self.with_logits() }
    }

    /// Refuses what only a language model can do.
    pub(super) fn check_for_policy(self) -> Result<(), Error> {
        let is_plain = self == Self { context: self.context, ..Self::new(self.capacity) };
        let remedy = "it is a policy, whose options are its capacity and context";
        Error::check_in_model(is_plain, "tokens", remedy)
    }
}
