//! The sizes of each kind of state, and how it lies in a bank.

use deltastep_gpu::delta::MAX_TAPS;
use deltastep_gpu::ops::recurrent::{MAX_WHOLE_LINE, Tiling, rho};
use deltastep_gpu::ops::sampling::COUNTER_LEN;

use crate::error::attempt;
use crate::executor::saturate;
use crate::{Buffer, DeltaShape, Error};

/// The limit of each size that a warp need not hold whole.
const MAX_DIM: usize = 1 << 16;

/// The sizes of a [`State`](crate::State).
///
/// Each constructor names the layout in which [`Program::read_state`](crate::Program::read_state)
/// gives it, as f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateShape {
    pub(crate) kind: Kind,
    pub(crate) heads: usize,
    /// What a kernel sums over: K, the state size, L, or the channels.
    pub(crate) depth: usize,
    /// What it does not: V, the size of a head, E, or the taps.
    pub(crate) lines: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Step { key_heads: usize, taps: usize },
    Convolution,
    DeltaRule,
    Mamba2,
    Rho,
    Sampler,
}

impl Kind {
    /// Its number in a snapshot. Caches follow.
    pub(crate) const fn code(self) -> u32 {
        match self {
            Self::Step { .. } => 1,
            Self::Convolution => 2,
            Self::DeltaRule => 3,
            Self::Mamba2 => 4,
            Self::Rho => 5,
            Self::Sampler => 6,
        }
    }
}

impl StateShape {
    /// For the fused step: S as `[H, K, V]`, and then the convolution's `[C, W − 1]`, oldest first.
    pub const fn step(shape: DeltaShape) -> Self {
        let kind = Kind::Step { key_heads: shape.key_heads(), taps: shape.taps() };
        Self { kind, heads: shape.value_heads(), depth: shape.key_dim(), lines: shape.value_dim() }
    }

    /// For a convolution: `[channels, taps − 1]`, oldest input first. There are 1 to 8 taps.
    pub const fn convolution(channels: usize, taps: usize) -> Self {
        Self { kind: Kind::Convolution, heads: 1, depth: channels, lines: taps }
    }

    /// For the delta rule's update: `[heads, key_dim, value_dim]`, with a `key_dim` of up to 256.
    pub const fn delta_rule(heads: usize, key_dim: usize, value_dim: usize) -> Self {
        Self { kind: Kind::DeltaRule, heads, depth: key_dim, lines: value_dim }
    }

    /// For Mamba-2: `[heads, head_dim, state_size]`, with a `state_size` of up to 256.
    pub const fn mamba2(heads: usize, head_dim: usize, state_size: usize) -> Self {
        Self { kind: Kind::Mamba2, heads, depth: state_size, lines: head_dim }
    }

    /// For the rho recurrence: `rho` as `[heads, query_dim, value_dim]`, and then `rho_norm` as
    /// `[heads, query_dim]`.
    pub const fn rho(heads: usize, query_dim: usize, value_dim: usize) -> Self {
        Self { kind: Kind::Rho, heads, depth: query_dim, lines: value_dim }
    }

    /// For sampling: its position, which is the number of tokens that it has seen. That is held as two
    /// whole numbers, `[position % 2²⁴, position / 2²⁴]`. Any other values fail the step.
    pub const fn sampler() -> Self {
        Self { kind: Kind::Sampler, heads: 1, depth: COUNTER_LEN as usize, lines: 1 }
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
    pub(crate) const fn as_step(&self) -> Option<DeltaShape> {
        let Kind::Step { key_heads, taps } = self.kind else { return None };
        let shape = DeltaShape::kda(self.heads, self.depth)
            .with_key_heads(key_heads)
            .with_value_dim(self.lines);
        Some(if taps == 0 { shape.without_convolution() } else { shape.with_taps(taps) })
    }

    /// `==`, for a constant.
    pub(crate) const fn is(&self, other: &Self) -> bool {
        let is_same_kind = match (self.kind, other.kind) {
            (
                Kind::Step { key_heads, taps },
                Kind::Step { key_heads: its_heads, taps: its_taps },
            ) => key_heads == its_heads && taps == its_taps,
            (Kind::Convolution, Kind::Convolution)
            | (Kind::DeltaRule, Kind::DeltaRule)
            | (Kind::Mamba2, Kind::Mamba2)
            | (Kind::Rho, Kind::Rho)
            | (Kind::Sampler, Kind::Sampler) => true,
            _ => false,
        };
        is_same_kind
            && self.heads == other.heads
            && self.depth == other.depth
            && self.lines == other.lines
    }

    pub(crate) const fn check(&self) -> Result<(), Error> {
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
        let (depth, lines, max_depth) = match self.kind {
            Kind::Mamba2 => ("the state size", "the size of a head", MAX_WHOLE_LINE as usize),
            Kind::Rho => ("the size of a query", "the size of a value", MAX_DIM),
            _ => ("the size of a key", "the size of a value", MAX_WHOLE_LINE as usize),
        };
        attempt!(Error::check_range("the number of heads", self.heads, 1, DeltaShape::MAX_HEADS));
        attempt!(Error::check_range(depth, self.depth, 1, max_depth));
        attempt!(Error::check_range(lines, self.lines, 1, MAX_DIM));
        Error::check_range("the size of the state", saturate(self.stored_len()), 1, Buffer::MAX_LEN)
    }

    /// How the matrices of the delta rule, Mamba-2 or rho lie in a bank, once they have been checked.
    pub(crate) const fn tiling(&self) -> Tiling {
        let (heads, lines, depth) = (self.heads as u32, self.lines as u32, self.depth as u32);
        match self.kind {
            Kind::Rho => Tiling::of_passes(heads, lines, depth),
            _ => Tiling::of_whole_lines(heads, lines, depth),
        }
    }

    /// Its floats in a bank, once it has been checked.
    ///
    /// A convolution has a line of channels for each earlier input, newest first. Rho's matrices are
    /// followed by a line of its norm for each head. Each line is padded to 4 floats.
    pub(crate) const fn stored_len(&self) -> u64 {
        if let Some(shape) = self.as_step() {
            return shape.layout().bank_len() as u64;
        }
        match self.kind {
            Kind::Convolution => ((self.lines - 1) * self.depth.next_multiple_of(4)) as u64,
            Kind::Sampler => self.depth.next_multiple_of(4) as u64,
            Kind::Rho => rho::bank_len(&self.tiling()),
            _ => self.tiling().floats(),
        }
    }
}
