//! Tests of the public interface, on small tokenizers in images that they write.

mod control_tokens;
mod fixtures;
mod refusals;
mod streams;
mod transformers;
