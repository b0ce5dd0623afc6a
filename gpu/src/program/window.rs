//! A stage's instructions in shared memory, made ready for this launch and this block.

use core::mem::offset_of;

use super::{Head, Instruction, MAX_STAGE_OPS, Operand, Portion};
use crate::op::{MAX_OPERANDS, Share};
use crate::simt::{Block, PASS, Shared, Span, Table, Tensor, each_lane, lane};

/// An instruction whose operands have been found, with the block's share of its tasks.
#[repr(C)]
pub(super) struct Ready {
    pub head: Head,
    pub operands: [Tensor; MAX_OPERANDS],
    pub share: Share,
}

// Lengths and places in floats.
const READY_LEN: u32 = size_of::<Ready>() as u32 / 4;
const HEAD_LEN: u32 = size_of::<Head>() as u32 / 4;
const TENSOR_LEN: u32 = size_of::<Tensor>() as u32 / 4;
const SHARE: u32 = offset_of!(Ready, share) as u32 / 4;
const _: () = assert!(HEAD_LEN <= PASS);

#[derive(Clone, Copy)]
pub(super) struct Window(Shared);

impl Window {
    /// Floats in a window.
    pub const LEN: u32 = MAX_STAGE_OPS * READY_LEN;

    #[inline(always)]
    pub fn new(memory: Shared) -> Self {
        Self(memory)
    }

    /// One warp makes an `instruction` ready, as the window's number `index`.
    #[inline(always)]
    pub fn fill(
        self,
        block: &Block,
        instruction: Span<Instruction>,
        bases: Table<Tensor>,
        index: u32,
    ) {
        let (ready, words) = (self.0.part(index * READY_LEN, READY_LEN), instruction.cast::<f32>());
        let (head, portion) = (words.part(0u32, HEAD_LEN).load(), words.cast::<Portion>().read(0));
        for number in each_lane(MAX_OPERANDS as u32) {
            let operand = words.up_to(HEAD_LEN.into(), u64::MAX).cast::<Operand>().read(number);
            let tensor = operand.link(bases.get(operand.base.into()));
            ready.after(HEAD_LEN + number * TENSOR_LEN).write(tensor);
        }
        ready.part(0, HEAD_LEN).store(head);
        for end in each_lane(2) {
            ready.after(SHARE + end).write(portion.before(block.index() + end, block.count()));
        }
    }

    /// Only for one that `fill` made, and until the window is filled again.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn instruction(&self, index: u32) -> &Ready {
        // SAFETY: `fill` wrote all of it, and the next `fill` comes after a barrier.
        unsafe { self.0.after(index * READY_LEN).as_ref() }
    }

    /// A bit for each of the first `count` instructions, set if the block has a share of its tasks.
    #[inline(always)]
    pub fn ops_with_tasks(&self, count: u32) -> u32 {
        let (all, from) = (self.0.part(0, count * READY_LEN), lane() * READY_LEN + SHARE);
        all.pick(from).to_bits().less_than(all.pick(from + 1).to_bits()).bits()
    }
}
