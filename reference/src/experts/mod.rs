//! Mixtures of experts: the [`Router`], and the four stages around the experts' linear maps.
//!
//! A token takes k routes, each to one expert. Route r is number r % k of token r / k.
//!
//! 1. [`compact`] gathers one input row for each route, sorted by expert.
//! 2. [`bias`] starts each output row at its expert's bias.
//! 3. [`Gating::activate`] joins gate and up.
//! 4. [`route`] weighs a token's k rows and sums them.

mod gating;
mod router;
mod stages;

pub use gating::{GateUp, Gating};
pub use router::{Groups, Router, Routes, Score};
pub use stages::{Compacted, bias, compact, route};
