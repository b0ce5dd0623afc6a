//! A stage's instructions in shared memory, made ready for this launch and this block.

use core::mem::offset_of;

use super::{FIRST_FETCHING_WARP, Head, MAX_STAGE_OPS, Operand, Params, Portion};
use crate::op::{MAX_OPERANDS, Share};
use crate::simt::{Block, PASS, Shared, Table, Tensor, each_lane, lane};

/// An instruction whose operands have been found, with the block's share of its tasks.
#[repr(C)]
pub(super) struct Ready {
    pub head: Head,
    pub operands: [Tensor; MAX_OPERANDS],
    pub share: Share,
    /// Its place in the launch's list.
    pub number: u32,
}

// Lengths and places in floats.
const READY_LEN: u32 = size_of::<Ready>() as u32 / 4;
const HEAD_LEN: u32 = size_of::<Head>() as u32 / 4;
const TENSOR_LEN: u32 = size_of::<Tensor>() as u32 / 4;
const SHARE: u32 = offset_of!(Ready, share) as u32 / 4;
const NUMBER: u32 = offset_of!(Ready, number) as u32 / 4;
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

    /// A warp's part in filling it with the instructions from `first` on. Those past the end of the
    /// stage come too, as its length is in the first, and the L2 cache fetches as many again.
    #[inline(always)]
    pub fn fetch(
        self,
        block: &Block,
        params: &Params,
        bases: Table<Tensor>,
        first: u32,
        warp: u32,
    ) {
        let (all, index) = (params.instructions, FIRST_FETCHING_WARP.wrapping_sub(warp));
        if index >= MAX_STAGE_OPS || first + index >= all.len() {
            return;
        }
        let (ready, number) = (self.0.part(index * READY_LEN, READY_LEN), first + index);
        let words = all.part(number, 1).cast::<f32>();
        let (head, portion) = (words.part(0u32, HEAD_LEN).load(), words.cast::<Portion>().read(0));
        for own in each_lane(MAX_OPERANDS as u32) {
            let operand = words.up_to(HEAD_LEN.into(), u64::MAX).cast::<Operand>().read(own);
            let tensor = operand.link(bases.get(operand.base.into()));
            ready.after(HEAD_LEN + own * TENSOR_LEN).write(tensor);
        }
        ready.part(0, HEAD_LEN).store(head);
        for end in each_lane(2) {
            let edge = params.team.first + block.index() + end;
            ready.after(SHARE + end).write(portion.before(edge, params.team.count));
        }
        ready.set(NUMBER, f32::from_bits(number));
        all.part((number + MAX_STAGE_OPS).min(all.len() - 1), 1).prefetch();
    }

    /// Only for one that `fetch` made, and until the window is filled again.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn instruction(&self, index: u32) -> &Ready {
        // SAFETY: `fetch` wrote all of it, and the next `fetch` comes after a barrier.
        unsafe { self.0.after(index * READY_LEN).as_ref() }
    }

    /// A bit for each of the first `count` instructions, set if the block has a share of its tasks.
    #[inline(always)]
    pub fn ops_with_tasks(&self, count: u32) -> u32 {
        let (all, from) = (self.0.part(0, count * READY_LEN), lane() * READY_LEN + SHARE);
        all.pick(from).to_bits().less_than(all.pick(from + 1).to_bits()).bits()
    }
}
