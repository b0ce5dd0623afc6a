//! Holds deltastep against its f64 reference.
//!
//! This crate serves the tests and the `deltastep` command. Its interface is not kept stable.

mod delta;
mod values;

pub use delta::{delta_shape, delta_weights};
pub use values::{DTYPES, POISON, Values, rounded};
