//! Where a block is in a stage, in one word: all else that it kept in registers, the ops would lack.

use super::MAX_STAGE_OPS;

const TURN: u32 = MAX_STAGE_OPS;
const IS_LAST: u32 = TURN + 1;
const BARRIER: u32 = IS_LAST + 1;

/// From the lowest bit: one for each op that the block has yet to run, the stage's window, whether it
/// is the last stage, and the number of the barrier that is yet to be passed, or zero.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(pub(super) u32);

impl Ticket {
    #[inline(always)]
    pub(super) fn new(ops: u32, turn: u32, is_last: bool, barrier: u32) -> Self {
        Self(ops | (turn % 2) << TURN | u32::from(is_last) << IS_LAST | barrier << BARRIER)
    }

    #[inline(always)]
    pub(super) fn has_op(self) -> bool {
        self.index() < MAX_STAGE_OPS
    }

    /// The next op's place in the window.
    #[inline(always)]
    pub(super) fn index(self) -> u32 {
        self.0.trailing_zeros()
    }

    #[inline(always)]
    pub(super) fn turn(self) -> u32 {
        self.0 >> TURN & 1
    }

    #[inline(always)]
    pub(super) fn is_last(self) -> bool {
        self.0 >> IS_LAST & 1 == 1
    }

    #[inline(always)]
    pub(super) fn barrier(self) -> u32 {
        self.0 >> BARRIER
    }

    #[inline(always)]
    pub(super) fn without_barrier(self) -> Self {
        Self(self.0 % (1 << BARRIER))
    }

    /// The ticket for the op after this one, if there is one.
    #[inline(always)]
    pub(super) fn next(self) -> Self {
        let ops = self.0 % (1 << TURN);
        Self(self.0 - (ops & ops.wrapping_neg())).without_barrier()
    }
}
