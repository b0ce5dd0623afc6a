//! The constants that tune these ops, and what passes between them. Lengths count words.
//!
//! The scratch holds the first terms of all inputs, then their rests or zeros, and then the totals.
//! Terms are `[segments, turns, passes, OCTETS, QUARTERS]` chunks, so that a band of one segment is one
//! run. Tokens of zeros fill the last turn.

use crate::op::Context;
use crate::ops::linear::Linear;
use crate::ops::linear::tiling::{QUARTERS, segment_passes};
use crate::ops::squares::PASSES;
use crate::prefill::SCRATCH;
use crate::simt::{PASS, Span};

/// Tokens in a tensor core's product.
pub(super) const OCTET: u32 = 8;

/// Octets in a turn. They share the unpacking of the codes, and more would not fit in the registers.
pub(super) const OCTETS: u32 = 2;
pub(super) const TURN: u32 = OCTETS * OCTET;

/// Turns in a band: as many as shared memory holds of a segment.
pub(super) const BAND_TURNS: u32 = 4;

/// A chunk of an octet starts with four words for each lane: its column of the high limbs, and that of
/// the low. Then come each token's step and the sum of its integers.
pub(super) const NOTES: u32 = PASS;
pub(super) const CHUNK_LEN: u32 = NOTES + 2 * OCTET;

/// One pass of a turn.
pub(super) const PASS_LEN: u32 = OCTETS * QUARTERS * CHUNK_LEN;

/// A tile's totals for a turn: a quad in each lane for each octet.
const TOTALS_LEN: u32 = OCTETS * PASS;

/// The scratch that so many tokens take.
pub const fn scratch_len(op: &Linear, tokens: u32) -> u64 {
    let turns = tokens.div_ceil(TURN);
    2 * terms_len(op, turns) + (op.tiles.get() * op.sides) as u64 * (turns * TOTALS_LEN) as u64
}

#[inline(always)]
const fn terms_len(op: &Linear, turns: u32) -> u64 {
    (op.sizes.stretches * PASSES as u32 * PASS_LEN) as u64 * turns as u64
}

/// A segment of a turn.
#[inline(always)]
pub(super) const fn turn_len(bits: u32) -> u32 {
    segment_passes(bits) * PASS_LEN
}

/// That of one launch.
#[derive(Clone, Copy)]
pub(super) struct Scratch {
    pub turns: u32,
    all: Span<f32>,
    terms_len: u64,
    turn_len: u32,
}

impl Scratch {
    #[inline(always)]
    pub fn new(op: &Linear, cx: &Context, bits: u32) -> Self {
        let turns = cx.tokens().div_ceil(TURN);
        Self {
            turns,
            all: cx.flat(SCRATCH),
            terms_len: terms_len(op, turns),
            turn_len: turn_len(bits),
        }
    }

    /// The first terms of a segment, for `count` turns from `turn` on.
    #[inline(always)]
    pub fn terms(&self, segment: u32, turn: u32, count: u32) -> Span<f32> {
        self.all.part(self.start(segment, turn), count * self.turn_len)
    }

    /// The rests of one turn.
    #[inline(always)]
    pub fn rests(&self, segment: u32, turn: u32) -> Span<f32> {
        self.all.part(self.terms_len + self.start(segment, turn), self.turn_len)
    }

    /// A strip is one side of one tile.
    #[inline(always)]
    pub fn totals(&self, strip: u32, turn: u32) -> Span<f32> {
        let number = u64::from(strip) * u64::from(self.turns) + u64::from(turn);
        self.all.part(2 * self.terms_len + number * u64::from(TOTALS_LEN), TOTALS_LEN)
    }

    #[inline(always)]
    fn start(&self, segment: u32, turn: u32) -> u64 {
        u64::from(segment * self.turns + turn) * u64::from(self.turn_len)
    }
}
