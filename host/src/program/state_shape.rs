//! The sizes of each kind of state, and how it lies in a bank.

use deltastep_gpu::delta::MAX_TAPS;

use super::Buffer;
use crate::error::attempt;
use crate::{DeltaShape, Error};

/// The sizes of a [`State`](crate::State).
///
/// Each constructor names the layout in which [`Program::read_state`](crate::Program::read_state)
/// gives it, as f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateShape {
    pub(super) kind: Kind,
    pub(super) heads: usize,
    /// What a kernel sums over: K, the state size, L, or the channels.
    pub(super) depth: usize,
    /// What it does not: V, the size of a head, E, or the taps.
    pub(super) lines: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Step { key_heads: usize, taps: usize },
    Convolution,
    DeltaRule,
    Mamba2,
    Rho,
}

impl StateShape {
    /// For the fused step: S as `[H, K, V]`, and then the convolution's `[C, W − 1]`, oldest first.
    pub const fn step(shape: DeltaShape) -> Self {
        let kind = Kind::Step { key_heads: shape.key_heads(), taps: shape.taps() };
        Self { kind, heads: shape.value_heads(), depth: shape.key_dim(), lines: shape.value_dim() }
    }

    /// For a convolution: `[channels, taps − 1]`, oldest input first.
    pub const fn convolution(channels: usize, taps: usize) -> Self {
        Self { kind: Kind::Convolution, heads: 1, depth: channels, lines: taps }
    }

    /// For the delta rule's update: `[heads, key_dim, value_dim]`.
    pub const fn delta_rule(heads: usize, key_dim: usize, value_dim: usize) -> Self {
        Self { kind: Kind::DeltaRule, heads, depth: key_dim, lines: value_dim }
    }

    /// For Mamba-2: `[heads, head_dim, state_size]`.
    pub const fn mamba2(heads: usize, head_dim: usize, state_size: usize) -> Self {
        Self { kind: Kind::Mamba2, heads, depth: state_size, lines: head_dim }
    }

    /// For the rho recurrence: `rho` as `[heads, query_dim, value_dim]`, and then `rho_norm` as
    /// `[heads, query_dim]`.
    pub const fn rho(heads: usize, query_dim: usize, value_dim: usize) -> Self {
        Self { kind: Kind::Rho, heads, depth: query_dim, lines: value_dim }
    }

    /// Its floats.
    #[expect(clippy::len_without_is_empty, reason = "it is no container")]
    pub const fn len(&self) -> usize {
        let lines = match self.kind {
            Kind::Convolution => self.lines.saturating_sub(1),
            Kind::Rho => self.lines.saturating_add(1),
            _ => self.lines,
        };
        let windows = if let Some(shape) = self.as_step() { shape.conv_state_len() } else { 0 };
        self.heads.saturating_mul(self.depth).saturating_mul(lines).saturating_add(windows)
    }

    /// A step with a state of this shape.
    pub(super) const fn as_step(&self) -> Option<DeltaShape> {
        let Kind::Step { key_heads, taps } = self.kind else { return None };
        let shape = DeltaShape::kda(self.heads, self.depth)
            .with_key_heads(key_heads)
            .with_value_dim(self.lines);
        Some(if taps == 0 { shape.without_convolution() } else { shape.with_taps(taps) })
    }

    /// `==`, for a constant.
    pub(super) const fn is(&self, other: &Self) -> bool {
        let is_same_kind = match (self.kind, other.kind) {
            (
                Kind::Step { key_heads, taps },
                Kind::Step { key_heads: its_heads, taps: its_taps },
            ) => key_heads == its_heads && taps == its_taps,
            (Kind::Convolution, Kind::Convolution)
            | (Kind::DeltaRule, Kind::DeltaRule)
            | (Kind::Mamba2, Kind::Mamba2)
            | (Kind::Rho, Kind::Rho) => true,
            _ => false,
        };
        is_same_kind
            && self.heads == other.heads
            && self.depth == other.depth
            && self.lines == other.lines
    }

    pub(super) const fn check(&self) -> Result<(), Error> {
        if let Some(shape) = self.as_step() {
            return shape.check();
        } else if matches!(self.kind, Kind::Convolution) {
            attempt!(Error::check_range(
                "the number of channels",
                self.depth,
                1,
                Buffer::MAX_WIDTH
            ));
            return Error::check_range("the number of taps", self.lines, 1, MAX_TAPS as usize);
        }
        attempt!(Error::check_range("the number of heads", self.heads, 1, DeltaShape::MAX_HEADS));
        attempt!(Error::check_range("the size of a key or query", self.depth, 1, 1 << 16));
        Error::check_range("the size of a value", self.lines, 1, 1 << 16)
    }

    /// Its floats in a bank, once it has been checked.
    ///
    /// Apart from the fused step's, a state is lines over its depth, each padded to 4 floats. A
    /// convolution has one for each earlier input, newest first. The others have a multiple of 8 for
    /// each head, and after all those rho has one more for each head, its norm.
    pub(super) const fn stored_len(&self) -> u64 {
        if let Some(shape) = self.as_step() {
            return shape.layout().bank_len() as u64;
        }
        let lines = match self.kind {
            Kind::Convolution => self.lines - 1,
            Kind::Rho => self.lines.next_multiple_of(8) + 1,
            _ => self.lines.next_multiple_of(8),
        };
        (self.heads * lines) as u64 * self.depth.next_multiple_of(4) as u64
    }

    /// The index in the plain layout of a stored float, unless it is padding.
    pub(super) fn plain_index(&self, stored: usize) -> Option<usize> {
        let Self { kind, heads, depth, lines } = *self;
        let (line, at) = (stored / depth.next_multiple_of(4), stored % depth.next_multiple_of(4));
        let (head, own) = (line / lines.next_multiple_of(8), line % lines.next_multiple_of(8));
        let index = match kind {
            Kind::Convolution => (at + 1) * (lines - 1) - 1 - line,
            Kind::Rho if head >= heads => {
                (heads * lines + line - heads * lines.next_multiple_of(8)) * depth + at
            }
            _ if own >= lines => return None,
            Kind::Mamba2 => (head * lines + own) * depth + at,
            _ => (head * depth + at) * lines + own,
        };
        (at < depth).then_some(index)
    }
}
