//! The argument of a launch.

use super::Layout;
use crate::report::Report;
use crate::simt::{Span, Tensor};

/// The most rows in a launch. Their slot numbers travel in the argument, which may have 4 KiB.
pub const MAX_BATCH: usize = 512;

/// How the decay follows from g.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Decay {
    /// KDA: by softplus, for each key channel.
    Channel,
    /// KDA with a lower bound: by the sigmoid, for each key channel.
    BoundedChannel,
    /// Gated DeltaNet: by softplus, for each head.
    Head,
}

/// The activation of the output gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Gate {
    /// No gate, and no z.
    None,
    /// σ(z).
    Sigmoid,
    /// z·σ(z).
    Silu,
}

/// The choices in the formula.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rule {
    /// How the decay follows from g.
    pub decay: Decay,
    /// The activation of the output gate.
    pub gate: Gate,
    /// L, for [`Decay::BoundedChannel`].
    pub lower_bound: f32,
    /// The factor on σ(beta): 1, or 2 to allow negative eigenvalues.
    pub beta_scale: f32,
    /// The factor on the normalised q.
    pub query_scale: f32,
    /// The epsilon of the output's norm.
    pub norm_eps: f32,
}

/// Division by a multiplication, since a GPU has no integer divider and every load waits on a
/// quotient. Exact while dividend × divisor is at most 2³¹.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Divisor(u32);

impl Divisor {
    /// Prepares division by `divisor`, which is not zero.
    pub const fn new(divisor: u32) -> Self {
        Self((1u32 << 31).div_ceil(divisor))
    }

    #[inline(always)]
    pub(super) fn divide(self, dividend: u32) -> u32 {
        ((u64::from(dividend * 2) * u64::from(self.0)) >> 32) as u32
    }
}

/// All that a launch needs. What the first loads depend on comes first, to share a cache line.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Sizes, and where things lie in `weights` and `banks`.
    pub layout: Layout,
    /// Rows in the batch, at least one.
    pub rows: u32,
    /// Divides by the number of value heads.
    pub per_row: Divisor,
    /// Divides by the number of value heads that share a key head.
    pub per_key_head: Divisor,
    /// Divides by the number of blocks.
    pub per_block: Divisor,
    /// A ledger for each slot.
    pub ledgers: Span<u64>,
    /// Two banks for each slot.
    pub banks: Span<f32>,
    /// The weights.
    pub weights: Span<f32>,
    /// The raw q, k and v.
    pub qkv: [Tensor; 3],
    /// The input of the decay.
    pub g: Tensor,
    /// β before the sigmoid.
    pub beta: Tensor,
    /// The output gate before its activation.
    pub z: Tensor,
    /// The output.
    pub output: Tensor,
    /// The choices in the formula.
    pub rule: Rule,
    /// Where to tell the host.
    pub report: Report,
    /// Each row's slot. No slot comes twice.
    pub slots: [u16; MAX_BATCH],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn division_is_exact_around_every_multiple() {
        for divisor in 1..=crate::commit::MAX_SHARES {
            let limit = (MAX_BATCH as u32 + 1) * crate::commit::MAX_SHARES;
            for quotient in (1..=limit / divisor).rev().take(2000) {
                assert_eq!(Divisor::new(divisor).divide(quotient * divisor), quotient);
                assert_eq!(Divisor::new(divisor).divide(quotient * divisor - 1), quotient - 1);
            }
        }
    }
}
