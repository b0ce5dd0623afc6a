//! What `pack`, `run` and `selftest` do with a policy.

mod comparison;
pub mod pack;
pub mod run;
pub mod selftest;
mod sequences;
