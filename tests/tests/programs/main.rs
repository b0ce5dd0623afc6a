//! What programs and their ops promise, held through the public API. Like `api`, it is one binary
//! that can be copied to a board by itself.

// Every op.
mod bodies;
mod cases;

// From tokens, and to them.
mod embedding;
mod sampling;

// Along rows.
mod grad_norm;
mod rows;

// With a state.
mod grad_rho;
mod recurrent;

// Linear maps and experts.
mod experts;
mod linear;
mod tuned;

// Attention.
mod attention;

// Programs as such.
mod calls;
mod commit;
mod digest;
#[allow(unsafe_code)]
mod enqueue;
mod fast;
mod faults;
mod launches;
mod memory;
mod prefill;
mod profile;
mod random;
mod slots;
