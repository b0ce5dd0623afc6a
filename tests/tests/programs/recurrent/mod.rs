//! The ops with state: values that can be worked out by hand, and what they refuse.

mod known_values;
mod mistakes;
pub mod rho;
mod staged;
