//! A map of 4 or 8 bits for many tokens, on the integer tensor cores, with the same bits.
//!
//! [`Round`] norms and rounds each token's inputs once, and leaves them in the `scratch` as the tensor
//! cores take them. In [`Product`] a block then takes some tiles for a band of tokens, one segment at a
//! time. It copies the band's inputs to shared memory. Each warp holds a piece of the weights in its
//! registers, and takes it through the band in turns of 16 tokens (`terms`). The totals wait in the
//! scratch for the next segment, and the last one finishes the `outputs`.
//!
//! The tensor cores are not the limit. Each chunk's term takes five operations on floats for each row
//! and token, which no other order could have and keep the bits of decoding.

mod outputs;
mod product;
mod round;
mod scratch;
mod terms;

pub use product::Product;
pub use round::Round;
pub use scratch::scratch_len;

use super::Linear;

/// Whether these ops can run a map. They know no experts.
pub const fn takes(op: &Linear) -> bool {
    matches!(op.layout.bits, 4 | 8) && op.experts == 1 && op.routes.get() == 1
}
