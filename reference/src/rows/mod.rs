//! The ops without state or matrices, each for one row.
//!
//! Adding, multiplying, clamping and copying need no function here: f64 has them.

mod activations;
mod gradients;
mod norms;
mod ranking;

pub use activations::Activation;
pub use gradients::Gradients;
pub use norms::{Normed, RmsNorm, l2_norm, layer_norm};
pub use ranking::{softmax, top_k};
