//! Chooses a token from each row of logits.
//!
//! Tokens rank by their logit, the lower index first in a tie. Those that the mask forbids, or whose
//! logit is minus infinity, take no part. At temperature 0 the best one is chosen. Otherwise:
//!
//! ```text
//! mass = exp((logit − best logit) / temperature)
//! top-k keeps the k best
//! top-p keeps, of those, each whose betters have less than p of their mass
//! a kept token is chosen in proportion to its mass
//! ```
//!
//! Nothing is sorted. A draw takes the token at which the running sum of masses, by index, passes a
//! uniform number times their total. If top-p would not have kept it, the next draw is among its
//! betters. Those hold all that top-p keeps, so the distribution is exact, and it takes at most
//! 1 + ln(1/p) draws on average.
//!
//! # Work split
//!
//! A row is cut into segments of 512. In the first op, [`Survey`], all blocks find each segment's
//! best logit and its mass. In the second, [`Choice`], one block takes the row. It goes back only to
//! segments whose best logit could matter: few for a peaked row, and all for a flat one.
//!
//! # Order of sums
//!
//! In a segment each lane adds up its four passes, then the four sums as a tree, and a balanced tree
//! joins the lanes. `lots` has the order of the running sums.

mod choice;
mod header;
mod lots;
mod row;
mod segment;
mod skip;
mod survey;
mod top_k;

pub use choice::Choice;
pub use header::{COUNTER_LEN, Rule};
pub use skip::Skip;
pub use survey::Survey;

use crate::simt::Span;
use header::Header;
use lots::MAX_LOTS;
use segment::SEGMENT;

/// The most logits in a row.
pub const MAX_VOCABULARY: u32 = MAX_LOTS * SEGMENT;

/// The sizes of a row, and of the two f32 buffers that pass from the survey to the choice.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Vocabulary {
    len: u32,
}

impl Vocabulary {
    /// Of 1 to [`MAX_VOCABULARY`] tokens.
    pub const fn new(len: u32) -> Self {
        Self { len }
    }

    /// The width of the summary: a header, and two words for each segment. Those are its best logit,
    /// and then either the first token with that logit, at temperature 0, or its mass relative to it.
    #[inline(always)]
    pub const fn summary_len(self) -> u32 {
        Header::LEN + 2 * self.segments()
    }

    /// The width of the candidates: the logits as whole segments of f32, with minus infinity for each
    /// token that takes no part. At temperature 0 they are neither written nor read.
    #[inline(always)]
    pub const fn candidates_len(self) -> u32 {
        self.segments() * SEGMENT
    }

    #[inline(always)]
    const fn segments(self) -> u32 {
        self.len.div_ceil(SEGMENT)
    }
}

/// A row of an operand whose rows follow each other without a gap.
#[inline(always)]
fn row_of<T: Copy>(rows: Span<T>, row: u32, width: u32) -> Span<T> {
    rows.part(row * width, width)
}
