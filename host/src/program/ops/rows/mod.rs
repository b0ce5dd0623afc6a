//! Ops along rows: elementwise ones, norms, softmax and top-k.

mod elementwise;
#[cfg(feature = "grad")]
mod gradients;
mod grouped;
mod norms;
mod ranking;
mod rms_norm;

pub use elementwise::Activation;
#[cfg(feature = "grad")]
pub use gradients::RmsNormGradients;
pub use norms::{L2Norm, LayerNorm};
pub use rms_norm::RmsNorm;
