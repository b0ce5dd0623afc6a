//! Owned tensors for the delta step, and seeded work to check and time it with.

mod layer;
mod recipe;
mod tokens;
mod workload;

pub use layer::Layer;
pub use recipe::Recipe;
pub use tokens::Tokens;
pub use workload::{Accuracy, Workload};
