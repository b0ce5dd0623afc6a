//! The form of a piece: all that its launches and its places follow from. Recordings hold it.

use super::PrefillMode;

/// No step's form has this bit.
const IS_PIECE: u32 = 1 << 31;

/// No recorded piece has this one.
const IS_FAST: u32 = 1 << 30;

/// Two for each tensor of a `DeltaStep`.
const TYPE_BITS: u32 = 14;

/// Some tokens of a prefill, which commit together.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    /// At most [`Capacity::MAX_PIECE_TOKENS`](crate::Capacity::MAX_PREFILL).
    pub tokens: usize,
    /// For a `DeltaStep` the form of its steps, and else zero.
    pub types: u32,
    pub mode: PrefillMode,
}

impl Piece {
    /// `None` for the form of a step.
    pub const fn of(form: u32) -> Option<Self> {
        let (tokens, types) = ((form % IS_FAST) as usize >> TYPE_BITS, form % (1 << TYPE_BITS));
        let mode = if form & IS_FAST == 0 { PrefillMode::Exact } else { PrefillMode::Fast };
        if form & IS_PIECE == 0 { None } else { Some(Self { tokens, types, mode }) }
    }

    pub const fn form(self) -> u32 {
        let mode = if self.is_fast() { IS_FAST } else { 0 };
        IS_PIECE | mode | (self.tokens as u32) << TYPE_BITS | self.types
    }

    pub const fn is_fast(self) -> bool {
        matches!(self.mode, PrefillMode::Fast)
    }
}
