//! The barrier across the grid: one word, which resets itself.
//!
//! A block adds 1 at each barrier, and barrier n is open once the word has reached n times the number
//! of blocks. When it leaves the kernel it adds the rest of its share. The shares sum to 2⁶⁴, so the
//! word is zero again once all have left, however far each one came.
//!
//! A share dwarfs any count of arrivals, so the word also tells whether a block has left. Before the
//! last barrier that can only be one that gave up, and then the others do too. A block that gives
//! up fails the step, and skips each op whose course depends on its inputs: they may still be changing,
//! so its warps could disagree.

use crate::commit::MAX_SHARES;
use crate::simt::{Block, Span};

const SHARE: u64 = 1 << (u64::BITS - MAX_SHARES.ilog2());

#[derive(Clone, Copy)]
pub(super) struct Barrier {
    word: Span<u64>,
    block: u32,
    blocks: u32,
}

impl Barrier {
    #[inline(always)]
    pub fn new(word: Span<u64>, block: &Block) -> Self {
        Self { word, block: block.index(), blocks: block.count() }
    }

    /// Tells the others that all of this block's writes so far are done.
    #[inline(always)]
    pub fn arrive(self) {
        if self.blocks > 1 {
            self.word.release(0, 1);
        }
    }

    /// Whether barrier `number`, from 1, opened within `patience` looks.
    #[inline(always)]
    pub fn wait(self, number: u32, is_last: bool, patience: u32) -> bool {
        if self.blocks == 1 {
            return true;
        }
        for _ in 0..patience {
            let word = self.word.acquire(0);
            if word >= u64::from(number) * u64::from(self.blocks) {
                return is_last || word < SHARE / 2;
            }
        }
        false
    }

    /// Ends a block's part, after `arrivals` calls of `arrive`.
    #[inline(always)]
    pub fn leave(self, arrivals: u32) {
        if arrivals > 0 && self.blocks > 1 {
            let shares = if self.block == 0 { MAX_SHARES - (self.blocks - 1) } else { 1 };
            self.word.add(0, u64::from(shares) * SHARE - u64::from(arrivals));
        }
    }
}
