//! What passes between the two ops. Lengths count words.
//!
//! The scratch holds the first terms of all inputs, and then their rests or zeros. Both are `[segments,
//! classes, tokens]` rows, so that a band's part in a stage is one run. Last, each segment has a word for
//! each token, whose bit i is set if pass i has a rest.
//!
//! A row has its chunk of each pass, as the high limbs and then the low ones. Then come each chunk's step
//! and the sum of its integers.

use crate::op::Context;
use crate::ops::linear::Linear;
use crate::ops::linear::tiling::{INTEGERS_LEN, QUARTERS, segment_passes};
use crate::prefill::SCRATCH;
use crate::simt::Span;

/// The scratch that so many tokens take.
pub const fn scratch_len(op: &Linear, tokens: u32) -> u64 {
    op.sizes.segments as u64 * tokens as u64 * (2 * QUARTERS * row_len(op.layout.bits) + 1) as u64
}

/// Where a row has the step of a pass.
#[inline(always)]
pub(super) const fn notes(bits: u32, pass: u32) -> u32 {
    segment_passes(bits) * INTEGERS_LEN + 2 * pass
}

/// An odd number of fours, which puts eight rows in different banks.
#[inline(always)]
pub(super) const fn row_len(bits: u32) -> u32 {
    notes(bits, segment_passes(bits)) | 4
}

/// That of one launch.
#[derive(Clone, Copy)]
pub(super) struct Scratch {
    all: Span<f32>,
    segments: u32,
    tokens: u32,
    row_len: u32,
}

impl Scratch {
    #[inline(always)]
    pub fn new(op: &Linear, cx: &Context, bits: u32) -> Self {
        Self {
            all: cx.flat(SCRATCH),
            segments: op.sizes.segments,
            tokens: cx.tokens(),
            row_len: row_len(bits),
        }
    }

    /// From one class to the next.
    #[inline(always)]
    pub fn class_len(&self) -> u32 {
        self.tokens * self.row_len
    }

    /// All classes of a segment.
    #[inline(always)]
    pub fn terms(&self, segment: u32, is_rest: bool) -> Span<f32> {
        self.all.part(
            self.start(if is_rest { self.segments + segment } else { segment }),
            QUARTERS * self.class_len(),
        )
    }

    /// The words that tell of a segment's rests.
    #[inline(always)]
    pub fn rests(&self, segment: u32) -> Span<u32> {
        self.all
            .part(self.start(2 * self.segments) + u64::from(segment * self.tokens), self.tokens)
            .cast()
    }

    #[inline(always)]
    fn start(&self, number: u32) -> u64 {
        u64::from(number) * u64::from(QUARTERS * self.class_len())
    }
}
