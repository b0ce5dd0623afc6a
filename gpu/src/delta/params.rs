//! The argument of a launch.

use super::Layout;
use crate::commit::MAX_SHARES;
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
    /// A raw q, k or v of this magnitude fails its step.
    pub input_limit: f32,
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

/// How the blocks of a launch share its jobs.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Split {
    /// From one job of a block to its next.
    pub(super) stride: u32,
    pub(super) per_stride: Divisor,
    /// Further blocks for each job, which store its state.
    pub(super) writers: u32,
}

impl Split {
    /// One writer would take as long as a block that does everything. More than two only add
    /// traffic, as the block that gives the output is then the slowest.
    const WRITERS: u32 = 2;

    /// The most blocks for one job.
    pub(super) const MAX_BLOCKS: u32 = 1 + Self::WRITERS;

    /// At most `max_blocks` blocks, which take `jobs` jobs in turn.
    #[inline]
    pub fn in_turn(jobs: u32, max_blocks: u32) -> Self {
        let stride = jobs.min(max_blocks).max(1);
        Self { stride, per_stride: Divisor::new(stride), writers: 0 }
    }

    /// Adds writers, if `sms` SMs have room for them.
    #[must_use]
    #[inline]
    pub fn with_writers(self, sms: u32) -> Self {
        let has_room = self.stride * Self::MAX_BLOCKS <= sms.min(MAX_SHARES);
        if has_room { Self { writers: Self::WRITERS, ..self } } else { self }
    }

    /// Blocks in the launch.
    #[inline]
    pub fn blocks(&self) -> u32 {
        self.stride * (1 + self.writers)
    }
}

/// All that a launch needs. What the first loads depend on comes first, up to the first slots, so
/// that one miss in the constant cache fetches it all.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// Sizes, and where things lie in `weights` and `banks`.
    pub layout: Layout,
    /// Rows in the batch, at least one.
    pub rows: u32,
    /// Floats from one bank to the next: [`Layout::bank_len`], or more in a program.
    pub bank_len: u32,
    /// Divides by the number of value heads.
    pub per_row: Divisor,
    /// Divides by the number of value heads that share a key head.
    pub per_key_head: Divisor,
    /// How the blocks share the jobs.
    pub split: Split,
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
    /// The choices in the formula.
    pub rule: Rule,
    /// Each row's slot. No slot comes twice.
    pub slots: [u16; MAX_BATCH],
    /// β before the sigmoid.
    pub beta: Tensor,
    /// The output gate before its activation.
    pub z: Tensor,
    /// The output.
    pub output: Tensor,
    /// Where to tell the host.
    pub report: Report,
}

impl Params {
    /// Whether each tensor that is moved four elements at a time is aligned for that.
    #[inline]
    pub const fn is_aligned(&self) -> bool {
        let [q, k, v] = &self.qkv;
        let g = matches!(self.rule.decay, Decay::Head) || self.g.is_aligned();
        let z = matches!(self.rule.gate, Gate::None) || self.z.is_aligned();
        q.is_aligned() && k.is_aligned() && v.is_aligned() && g && z && self.output.is_aligned()
    }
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
