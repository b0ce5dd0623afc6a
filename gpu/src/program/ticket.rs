//! Where a block is in the list, in one word. It is all that lives across an op, since whatever else
//! the kernel kept in registers the op would spill.

use super::MAX_STAGE_OPS;

const TURN: u32 = MAX_STAGE_OPS;
const IS_LAST: u32 = 1 << (TURN + 1);
const HAS_BARRIER: u32 = IS_LAST << 1;
const KIND: u32 = 16;

/// From the lowest bit: one for each op that the block has yet to run, the stage's window, whether it
/// is the last stage, whether its barrier is yet to be passed, and the kind of the next op.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ticket(pub(super) u32);

impl Ticket {
    /// Before the first stage.
    pub(super) const START: Self = Self(HAS_BARRIER << 1);

    /// Before a resident kernel's first call.
    pub(super) const ASLEEP: Self = Self(HAS_BARRIER << 2 | IS_LAST);

    /// The block is to return.
    pub(super) const END: Self = Self(0);

    #[inline(always)]
    pub(super) fn new(ops: u32, turn: u32, is_last: bool, has_barrier: bool) -> Self {
        let flags = (u32::from(is_last) * IS_LAST) | (u32::from(has_barrier) * HAS_BARRIER);
        Self(ops | turn << TURN | flags)
    }

    #[inline(always)]
    pub(super) fn has_op(self) -> bool {
        !self.0.is_multiple_of(1 << TURN)
    }

    /// The next op's place in the window.
    #[inline(always)]
    pub(super) fn index(self) -> u32 {
        self.0.trailing_zeros()
    }

    /// 0 or 1.
    #[inline(always)]
    pub(super) fn turn(self) -> u32 {
        self.0 >> TURN & 1
    }

    #[inline(always)]
    pub(super) fn is_last(self) -> bool {
        self.0 & IS_LAST != 0
    }

    #[inline(always)]
    pub(super) fn has_barrier(self) -> bool {
        self.0 & HAS_BARRIER != 0
    }

    #[inline(always)]
    pub(super) fn without_barrier(self) -> Self {
        Self(self.0 & !HAS_BARRIER)
    }

    /// As in [`Settings::kind`](crate::ops::Settings::kind).
    #[inline(always)]
    pub fn kind(self) -> u32 {
        self.0 >> KIND
    }

    #[inline(always)]
    pub(super) fn with_kind(self, kind: u32) -> Self {
        Self((self.0 % (1 << KIND)) | kind << KIND)
    }

    /// The ticket for the op after this one, if there is one.
    #[inline(always)]
    pub(super) fn next(self) -> Self {
        let ops = self.0 % (1 << TURN);
        Self(self.0 - (ops & ops.wrapping_neg()))
    }
}
