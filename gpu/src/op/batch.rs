//! The sequences that a launch steps, and their commit.

use super::turns;
use crate::commit::LedgerView;
use crate::delta::MAX_BATCH;
use crate::report::Report;
use crate::simt::{Block, Span, Table};

/// The sequences of a launch. Row `sequence·tokens + token` of a buffer belongs to each token.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Batch {
    /// At least one.
    pub sequences: u32,
    /// Tokens of each sequence, at least one.
    pub tokens: u32,
    /// Whether this is the last launch of its step.
    pub commits: bool,
    /// A ledger for each slot.
    pub ledgers: Span<u64>,
    /// Where to tell the host.
    pub report: Report,
    /// Each sequence's slot. No slot comes twice.
    pub slots: [u16; MAX_BATCH],
}

impl Batch {
    /// The slots of a batch that lies at `offset` bytes in the launch's argument.
    #[inline(always)]
    pub(crate) fn slots(&self, block: &Block, offset: usize) -> Table<u16> {
        block.table(offset + core::mem::offset_of!(Self, slots), &self.slots)
    }

    /// The last thing that a block does. The step commits only if every block is `sound`.
    #[inline(always)]
    pub(crate) fn leave(&self, block: &Block, warps: u32, slots: Table<u16>, sound: bool) {
        if !self.commits && sound {
            return;
        }
        for warp in block.phase() {
            for sequence in turns(0..self.sequences, warp, warps) {
                let ledger = LedgerView::of(self.ledgers, slots.get(sequence).into());
                if self.commits {
                    ledger.arrive(block.index(), block.count(), sound);
                } else {
                    ledger.fail();
                }
            }
        }
        if self.commits && block.is_warp(0) {
            self.report.sign(block.index(), block.sm());
        }
    }
}
