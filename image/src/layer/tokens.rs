//! The two ends of a language model.

use super::Needs;
use crate::Role;
use crate::settings::settings;

settings! {
    /// Gives the row of `weight` that a token id names.
    struct Embedding {
        /// The number of token ids.
        vocabulary: u32,
        /// The width of a row.
        hidden: u32,
    }

    /// The hidden state is the RMSNorm of its value, with the weight `input_norm`. The logits are
    /// `weight` times that.
    struct Head {
        /// As for the embedding.
        vocabulary: u32,
        /// As for the embedding.
        hidden: u32,
        /// The norm's epsilon.
        norm_eps: f32,
        /// The norm multiplies by 1 + its weight.
        norm_shift: bool,
        /// It has no `weight` of its own, and uses the embedding's.
        tied: bool,
    }
}

impl Embedding {
    pub(super) fn list_needs(&self, needs: &mut Needs) {
        needs.matrix(Role::Weight, self.vocabulary, self.hidden);
    }
}

impl Head {
    pub(super) fn list_needs(&self, needs: &mut Needs) {
        needs.vector(Role::InputNorm, self.hidden);
        if !self.tied {
            needs.matrix(Role::Weight, self.vocabulary, self.hidden);
        }
    }
}
