//! What a model has room for, takes and gives.

use crate::{Builder, Capacity, Dtype, Error};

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
    /// Two bits for each input of a policy: zero for the image's type, or else one more than a type's code.
    input_types: u64,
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
            input_types: 0,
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

    /// Makes a policy take its input number `input`, from 0, as `dtype`: such as f16 features that an
    /// encoder has left on the GPU. Any other number than an input's, or a type that is no float, is
    /// ignored.
    #[must_use]
    pub const fn with_input_type(self, input: usize, dtype: Dtype) -> Self {
        if input >= Builder::MAX_PORTS {
            return self;
        }
        let (others, own) = (self.input_types & !(3 << (2 * input)), (dtype.code() as u64 + 1) % 4);
        Self { input_types: others | own << (2 * input), ..self }
    }

    /// Replaces its capacity.
    #[must_use]
    pub const fn with_capacity(self, capacity: Capacity) -> Self {
        Self { capacity, ..self }
    }

    /// Its capacity.
    pub const fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// The type that was chosen for an input, if any.
    pub(super) fn input_type(&self, input: usize) -> Option<Dtype> {
        let bits = self.input_types.checked_shr(2 * input as u32)? as u32 & 3;
        bits.checked_sub(1).map(Dtype::float_of)
    }

    pub(crate) const WORDS: usize = 4;

    /// All but the capacity, for a recording.
    pub(crate) fn words(&self) -> [u32; Self::WORDS] {
        let flags = [self.embeddings, self.hidden, self.logits, self.sampling, self.mask];
        let flags = flags.into_iter().rfold(0, |bits, flag| bits << 1 | u32::from(flag));
        [
            flags,
            self.context.unwrap_or(0) as u32,
            self.input_types as u32,
            (self.input_types >> 32) as u32,
        ]
    }

    pub(crate) fn from_words(
        [flags, context, low, high]: [u32; Self::WORDS],
        capacity: Capacity,
    ) -> Self {
        let [embeddings, hidden, logits, sampling, mask] =
            core::array::from_fn(|bit| flags >> bit & 1 == 1);
        let (context, input_types) =
            ((context > 0).then_some(context as usize), u64::from(high) << 32 | u64::from(low));
        Self { capacity, context, embeddings, hidden, logits, sampling, mask, input_types }
    }

    /// With the result that a language model gives by default.
    pub(super) const fn completed(self) -> Self {
        if self.hidden || self.sampling { self } else { self.with_logits() }
    }

    /// Refuses what only a language model can do.
    pub(super) fn check_for_policy(self) -> Result<(), Error> {
        let Self { capacity, context, input_types, .. } = self;
        let is_plain = self == Self { context, input_types, ..Self::new(capacity) };
        let remedy = "it is a policy, whose options are its capacity, its context and the types of its inputs";
        Error::check_in_model(is_plain, "tokens", remedy)
    }
}
