//! A map of 4 or 8 bits for many tokens, on the integer tensor cores, with the same bits.
//!
//! [`Round`] norms and rounds each token's inputs once, and leaves them in the `scratch`. In [`Product`] a
//! block then takes a band of 64 tokens through a panel of 128 rows. A `stage` is one class of one segment,
//! so a warp needs the sums of only one class at a time, and has the registers for 32 tokens and 32 rows
//! (`terms`). Each stage arrives in shared memory while the warps work on the one before.
//!
//! The tensor cores are not the limit. Each chunk's term takes five operations on floats for each row
//! and token, which no other order could have and keep the bits of decoding.

mod product;
mod round;
mod scratch;
mod stage;
mod terms;

pub use product::Product;
pub use round::Round;
pub use scratch::scratch_len;

use super::{IDS, Linear, patches};
use crate::op::MAX_OPERANDS;
use crate::simt::{TILE, Tensor};

/// A warp has so many tiles of tokens, and of rows. Its five sets of sums then take most of its registers.
const TILES: usize = 2;

/// Warps side by side across a panel: one on each of an SM's schedulers.
const STRIPS: u32 = 4;
const WARPS: u32 = 2 * STRIPS;

/// The tokens of a warp, and of a block.
const TURN: u32 = TILES as u32 * TILE;
const BAND: u32 = WARPS / STRIPS * TURN;

/// Whether these ops can run a map. They know no experts.
pub const fn takes(op: &Linear) -> bool {
    matches!(op.layout.bits, 4 | 8) && op.experts == 1 && op.routes.get() == 1
}

/// Whether they can with these operands. They would not check the ids for a stack of one.
pub fn suits(op: &Linear, operands: &[Tensor; MAX_OPERANDS]) -> bool {
    patches::are_aligned(op, operands) && operands[IDS as usize].bytes.bytes() == 0
}
