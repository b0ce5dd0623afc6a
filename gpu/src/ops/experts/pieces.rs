//! The work split of the four stages: a warp's task is one pass over one piece of a row.

use core::ops::Range;

use crate::op::{Context, Count};
use crate::simt::{Elements, PASS};

/// Few, so that even one token's loads spread over many SMs.
pub(super) const WARPS: u32 = 4;

/// Rows that are cut into equal pieces.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Pieces {
    /// Pieces in a row.
    pub(super) count: Count,
    /// Elements in a piece.
    pub(super) len: u32,
    passes: Count,
}

/// One task.
pub(super) struct Pass {
    /// The piece's number in the launch.
    pub route: u32,
    pub row: u32,
    /// The piece's number in its row.
    pub place: u32,
    /// Where the pass starts in its piece.
    pub start: u32,
    pub len: u32,
}

impl Pieces {
    /// Rows of `count` pieces of `len`. Neither is zero.
    pub const fn new(count: u32, len: u32) -> Self {
        Self { count: Count::new(count), len, passes: Count::new(len.div_ceil(PASS)) }
    }

    /// The blocks that give each warp one task.
    pub(super) fn blocks(&self, rows: u32) -> u32 {
        self.tasks_in(rows).div_ceil(WARPS)
    }

    /// The block's tasks.
    #[inline(always)]
    pub(super) fn tasks(&self, cx: &Context) -> Range<u32> {
        cx.share.of(self.tasks_in(cx.rows()))
    }

    #[inline(always)]
    fn tasks_in(&self, rows: u32) -> u32 {
        rows * self.count.get() * self.passes.get()
    }

    #[inline(always)]
    pub(super) fn pass(&self, task: u32) -> Pass {
        let (route, pass) = self.passes.split(task);
        let ((row, place), start) = (self.count.split(route), pass * PASS);
        Pass { route, row, place, start, len: (self.len - start).min(PASS) }
    }
}

impl Pass {
    /// Its elements in an operand whose pieces lie `step` apart.
    #[inline(always)]
    pub fn within(&self, cx: &Context, operand: u32, step: u32) -> Elements {
        cx.row(operand, self.row, self.place * step + self.start, self.len)
    }
}
