//! Turns published checkpoints into deltastep's model images.
//!
//! Nothing here holds a model in memory. A `Plan` says where each tensor's rows lie, every name and
//! shape is checked, and only then do the rows stream into the image.
//!
//! - `tensors` finds tensors in safetensors files, and `weights` cuts and joins their rows.
//! - `plan` lists an image's records, and `storage` chooses each tensor's layout.
//! - `write` streams a plan through `quantise` and `rows` into an [`OutputFile`].

#![expect(dead_code, reason = "the families come next")]

mod error;
mod options;
mod output;
mod plan;
mod progress;
mod quantise;
mod report;
mod rows;
mod storage;
mod tensors;
mod weights;
mod write;

pub use error::Error;
pub use options::Options;
pub use output::{Draft, OutputFile};
pub use progress::{Progress, Stage};
pub use report::Report;
