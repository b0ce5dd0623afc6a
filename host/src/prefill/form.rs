//! The form of a piece: all that its launches and its places follow from. Recordings hold it.

/// No step's form has this bit.
const IS_PIECE: u32 = 1 << 31;

/// Two for each tensor of a `DeltaStep`.
const TYPE_BITS: u32 = 14;

/// Some tokens of a prefill, which commit together.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    /// At most [`Capacity::MAX_PREFILL`](crate::Capacity::MAX_PREFILL).
    pub tokens: usize,
    /// For a `DeltaStep` the form of its steps, and else zero.
    pub types: u32,
}

impl Piece {
    /// `None` for the form of a step.
    pub const fn of(form: u32) -> Option<Self> {
        let (tokens, types) = (((form & !IS_PIECE) >> TYPE_BITS) as usize, form % (1 << TYPE_BITS));
        if form & IS_PIECE == 0 { None } else { Some(Self { tokens, types }) }
    }

    pub const fn form(self) -> u32 {
        IS_PIECE | (self.tokens as u32) << TYPE_BITS | self.types
    }
}
