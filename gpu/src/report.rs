//! How a launch tells a waiting host that it is done, and which rows failed.
//!
//! Only the device writes these words, and each carries the launch's sequence number, so the host
//! never clears them and cannot mistake an old one for news.

use crate::simt::Span;

const SM_BITS: u32 = 10;

/// Where a launch reports to.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Report {
    /// Counts launches from 1. Zero asks for no report.
    pub sequence: u64,
    /// A word for each row, set to `sequence` if the row fails. A program has one more, for a
    /// barrier that did not open.
    pub failures: Span<u64>,
    /// A [`Receipt`] for each block, written last.
    pub receipts: Span<u64>,
}

impl Report {
    /// For a launch that no host waits on.
    pub const NONE: Self = Self { sequence: 0, failures: Span::EMPTY, receipts: Span::EMPTY };

    #[inline(always)]
    pub(crate) fn fail(&self, row: u32) {
        if self.sequence != 0 {
            self.failures.publish(row, self.sequence);
        }
    }

    /// Says that a block gave up at a barrier.
    #[inline(always)]
    pub(crate) fn stall(&self) {
        self.fail(self.failures.len().wrapping_sub(1));
    }

    /// The last thing that a block does.
    #[inline(always)]
    pub(crate) fn sign(&self, block: u32, sm: u32) {
        if self.sequence != 0 {
            let sm = sm % Receipt::MAX_SMS;
            self.receipts.publish(block, self.sequence << SM_BITS | u64::from(sm));
        }
    }
}

/// A block's word that all its results are in place.
#[derive(Clone, Copy, Debug)]
pub struct Receipt(pub u64);

impl Receipt {
    /// SM numbers are below this.
    pub const MAX_SMS: u32 = 1 << SM_BITS;

    /// The launch that the block belonged to.
    pub const fn sequence(self) -> u64 {
        self.0 >> SM_BITS
    }

    /// The SM that ran it.
    pub const fn sm(self) -> u32 {
        self.0 as u32 % Self::MAX_SMS
    }
}
