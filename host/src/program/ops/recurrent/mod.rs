//! The ops that carry state from token to token, and the gate that feeds one of them.

mod convolve;
mod decay_gate;
mod delta_update;
mod mamba2;
mod rho;

pub use convolve::Convolution;
pub use decay_gate::DecayGate;
pub use delta_update::{DeltaUpdate, UpdateOperands};
use deltastep_gpu::op::Count;
pub use mamba2::{Mamba2Operands, Mamba2Step};
pub use rho::Rho;
#[cfg(feature = "grad")]
pub use rho::RhoGradients;

use crate::StateShape;
use crate::program::draft::Draft;

/// Each head's part of a `width`, which `what` names.
const fn per_head(op: &mut Draft, what: &'static str, width: usize, heads: usize) -> usize {
    op.require(width.is_multiple_of(heads), what, "a multiple of the number of heads");
    if op.has_failed() || heads == 0 { 0 } else { width / heads }
}

/// How many neighbouring heads of a state share each vector in a row of this `width`. `None` after
/// any mistake.
const fn sharing(
    op: &mut Draft,
    what: &'static str,
    width: usize,
    shape: StateShape,
) -> Option<Count> {
    if op.has_failed() {
        return None;
    }
    let groups = width / shape.depth;
    let fits = width.is_multiple_of(shape.depth) && shape.heads.is_multiple_of(groups);
    op.require(fits, what, "the state's key or state size, times a factor of its heads");
    if fits { Some(Count::new((shape.heads / groups) as u32)) } else { None }
}
