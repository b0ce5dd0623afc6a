//! A stage's instructions in shared memory, each with this block's share of its tasks.

use super::{Instruction, MAX_STAGE_OPS, Portion};
use crate::op::Share;
use crate::simt::{Block, PASS, Shared, Span};

/// Floats in an instruction, which one load of a warp fetches.
const INSTRUCTION_LEN: u32 = size_of::<Instruction>() as u32 / 4;
const _: () = assert!(INSTRUCTION_LEN <= PASS);

/// An instruction, and a share with its padding.
const ENTRY_LEN: u32 = INSTRUCTION_LEN + 4;

#[derive(Clone, Copy)]
pub(super) struct Window(Shared);

impl Window {
    /// Floats in a window.
    pub const LEN: u32 = MAX_STAGE_OPS * ENTRY_LEN;

    #[inline(always)]
    pub fn new(memory: Shared) -> Self {
        Self(memory)
    }

    /// One warp's part of fetching the instructions from `first` on. Those past the end of the stage
    /// come too, as its length is in the first.
    #[inline(always)]
    pub fn fill(self, block: &Block, instructions: Span<Instruction>, first: u32, warp: u32) {
        if first + warp >= instructions.len() {
            return;
        }
        let words = instructions.part(first + warp, 1).cast::<f32>();
        if warp >= MAX_STAGE_OPS {
            return words.prefetch();
        }
        let (entry, all) = (self.entry(warp), words.load());
        let (index, count) = (words.get(2).to_bits(), words.get(3).to_bits());
        let portion = Portion { from: words.get(0), to: words.get(1), index, count };
        let share = portion.share(block.index(), block.count());
        entry.part(0, INSTRUCTION_LEN).store(all);
        entry.set(INSTRUCTION_LEN, f32::from_bits(share.from));
        entry.set(INSTRUCTION_LEN + 1, f32::from_bits(share.to));
    }

    /// Only for an instruction that `fill` fetched, and until the window is filled again.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn instruction(&self, index: u32) -> &Instruction {
        // SAFETY: the entry is a copy of an instruction, and the next `fill` comes after a barrier.
        unsafe { self.entry(index).as_ref() }
    }

    #[inline(always)]
    pub fn share(&self, index: u32) -> Share {
        let words = self.entry(index).after(INSTRUCTION_LEN);
        Share { from: words.get(0).to_bits(), to: words.get(1).to_bits() }
    }

    #[inline(always)]
    fn entry(&self, index: u32) -> Shared {
        self.0.part(index * ENTRY_LEN, ENTRY_LEN)
    }
}
