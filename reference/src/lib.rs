//! The ops of deltastep as plain f64 loops, and the tools to hold a kernel against them.
//!
//! Nothing here is fast, and nothing is shared with the kernels: a mistake would have to be made
//! twice to go unseen.
//!
//! This crate serves the tests and the `deltastep` command. Its interface is not kept stable.
//!
//! - [`delta`] is the fused delta step, with one function for each of its stages.
//! - [`activation`] has the scalar functions that ops share.
//! - [`check`], [`relative_l2`] and [`Comparison`] compare a result with the reference.
//! - [`Rng`] and [`Digest`] make and summarise runs that have the same bits on every platform.
//!
//! ```
//! use deltastep_reference::delta::{self, Config, Inputs, State, Weights};
//! use deltastep_reference::{Rng, check};
//!
//! let config = Config::kda(2, 16);
//! let mut rng = Rng::new(7);
//! let weights = Weights::seeded(&config, &mut rng);
//! let mut state = State::zero(&config);
//!
//! let inputs = Inputs::seeded(&config, &mut rng);
//! let expected = delta::step(&config, &weights, &inputs, &mut state);
//!
//! let narrowed: Vec<f32> = expected.iter().map(|&x| x as f32).collect();
//! assert!(check(&narrowed, &expected, 1e-5).is_ok());
//! assert!(check(&narrowed, &expected, 1e-12).is_err());
//! ```

pub mod activation;
pub mod affine;
pub mod attention;
mod compare;
pub mod delta;
mod differences;
mod digest;
pub mod experts;
pub mod linear;
pub mod recurrent;
mod rng;
pub mod rows;
pub mod sampling;

pub use compare::{Comparison, Mismatch, check, relative_l2};
pub use differences::slopes;
pub use digest::Digest;
pub use rng::Rng;
