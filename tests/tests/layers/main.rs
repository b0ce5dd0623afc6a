//! The ready layers, against transformers, the f64 reference and themselves.
//!
//! A [`Checkpoint`](checkpoint::Checkpoint) holds named tensors, a [`Subject`](subject::Subject) is
//! a layer with its checkpoint, and [`recorded`] has one for each file in `fixtures/layers`.

mod attention;
mod bits;
mod checkpoint;
mod costs;
mod faults;
mod formats;
mod options;
mod recorded;
mod refusals;
mod subject;
mod transformers;
