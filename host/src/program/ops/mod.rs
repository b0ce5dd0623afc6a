//! The builder's methods that add ops, with their settings: one file for each family.

mod linear;
mod step;

pub use linear::{Gating, Linear, Norm};
pub use step::DeltaOperands;

// From tokens, and to them.
mod embedding;
mod sampling;
pub use sampling::{Sampler, Sampling};

// Along rows.
mod rows;
pub use rows::*;

// With a state.
mod recurrent;
pub use recurrent::*;

// Experts.
mod experts;
pub use experts::{Activate, Compacted, ExpertBias, Route, Router};

// Attention.
mod attention;
pub use attention::{Attention, AttentionOperands, Rope};
