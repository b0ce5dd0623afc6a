//! What deltastep promises, held through its public API. It is one binary, which links once and can
//! be copied to a board by itself.
//!
//! The crate `deltastep_tests` has the helpers, and says how to run these.

mod accuracy;
mod allocation;
mod arena;
mod bits;
mod digests;
mod driver;
#[allow(unsafe_code)]
mod enqueue;
#[allow(unsafe_code)]
mod enqueue_prefill;
mod errors;
mod fast;
#[allow(unsafe_code)]
mod graphs;
mod known_values;
mod lent_threads;
#[allow(unsafe_code)]
mod long;
mod non_finite;
mod prefill;
mod slots;
mod threads;
