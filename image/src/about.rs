//! What an image says about itself.

use crate::settings::settings;
use crate::{Float, Label, Name};

settings! {
    /// The settings of an image as a whole.
    struct About {
        /// The user's own words.
        label: Label,
        /// The kind of source: a `model_type`, or `policy`. Nothing depends on it.
        family: Name,
        /// The tokens that each attention layer's cache holds, or 0 if there is no such layer.
        context: u32,
        /// The type of those caches.
        cache: Float,
    }
}

/// The names of the attachments that deltastep itself writes. A reader ignores those it does not know.
pub mod attachment {
    /// A `tokenizer.json` of Hugging Face's `tokenizers`.
    pub const TOKENIZER: &str = "tokenizer";
    /// A Jinja template.
    pub const CHAT_TEMPLATE: &str = "chat_template";
    /// A JSON object of the strings that the template may name, such as `bos_token`.
    pub const SPECIAL_TOKENS: &str = "special_tokens";
    /// The ids that end a reply, each a little-endian `u32`.
    pub const STOP_TOKENS: &str = "stop_tokens";
    /// A short piece of a policy's rollout, to check it with, as little-endian `f32`s: a tolerance, a
    /// size for each output, and then all inputs and all outputs of each step. No element may differ
    /// by more than the tolerance times its output's size.
    pub const ROLLOUT: &str = "rollout";
}
