//! The step for many tokens of one sequence, in chunks of 16, on the tensor cores.
//!
//! Let ⟨x, k⟩ₜₛ be Σᵢ xₜ[i]·kₛ[i] times the decays of channel i after token s, up to token t. Let k̃ and q̃
//! have the decays from the chunk's start up to their token, and k̂ those after its token, to the chunk's end:
//!
//! ```text
//! T = (I + diag(β)·A)⁻¹·diag(β)       Aₜₛ = ⟨k, k⟩ₜₛ for s < t
//! U = T·(V − K̃·S)
//! O = Q̃·S + B·U                       Bₜₛ = ⟨q, k⟩ₜₛ for s ≤ t
//! S = diag(all decays)·S + K̂ᵀ·U
//! ```
//!
//! | Op | A warp takes | And leaves in the `scratch` |
//! |---|---|---|
//! | [`Chunk`] | one chunk of one head | all that does not depend on S |
//! | [`Sweep`] | 16 columns of S, in its registers, through all chunks | O |
//! | [`Norm`] | a few tokens of one head | |
//!
//! Decays are only ever multiplied (`pairs`), so none is too small. S and all sums are f32, and factors
//! are rounded to f16. A lane takes four neighbouring channels or columns of each tile.

mod chunk;
mod convolve;
mod norm;
mod pairs;
mod scratch;
mod solve;
mod sweep;

pub use chunk::Chunk;
pub use norm::Norm;
pub use scratch::scratch_len;
pub use sweep::Sweep;

use super::prefill::{BETA, G, OUTPUT, Z};
use super::{Decay, Layout, Step};
use crate::op::MAX_OPERANDS;
use crate::simt::{PASS, TILE, Tensor};

/// Tiles across a key, which zeros fill. With more, 16 columns of S would not fit in the registers.
const KEY_TILES: usize = (PASS / TILE) as usize;

/// The most taps.
const TAPS: usize = 4;

/// V, U and S are multiplied by this on the way. In f16 small values would lose digits unseen, whereas
/// a large one fails the piece, which then runs in the exact mode.
const VALUE_SCALE: f32 = 64.0;

/// Whether these ops can run a step.
pub const fn takes(Layout { key_dim, value_dim, taps, .. }: &Layout) -> bool {
    *key_dim <= PASS
        && key_dim.is_multiple_of(4)
        && value_dim.is_multiple_of(4)
        && *taps <= TAPS as u32
}

/// Whether they can with these operands: if all that have a row for each head are aligned.
pub fn suits(step: &Step, operands: &[Tensor; MAX_OPERANDS]) -> bool {
    let has_patches = |number: u32| operands[number as usize].has_patches();
    [0, 1, 2, Z, OUTPUT].into_iter().all(has_patches)
        && [G, BETA].into_iter().all(|number| operands[number as usize].has_near_rows())
        && (step.rule.decay == Decay::Head || has_patches(G))
}
