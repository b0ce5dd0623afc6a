//! How rows are cut into groups, groups into tasks, and tasks gathered into tiles.

use super::Place;
use crate::op::{Count, MAX_WARPS};
use crate::ops::squares::STRETCH;
use crate::simt::PASS;

/// The widest group that one block takes whole.
const MAX_WHOLE_LEN: u32 = MAX_WARPS * STRETCH;

/// A pass for each warp: the size of a piece of a wide group, and of a tile of narrow ones.
const TILE_LEN: u32 = MAX_WARPS * PASS;

/// An SM starts instructions for this many warps at once. A block is given no more passes than that
/// while other SMs are idle.
const SCHEDULERS: u32 = 4;

/// Which phases an op has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Role {
    /// All four. A task is a group.
    Whole,
    /// The first op of a wide group writes the summaries to scratch. A task is a piece.
    Survey,
    /// The second reads them all, and writes the outputs. A task is a piece.
    Finish,
}

/// The shape of the work.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Groups {
    /// [`Role::Survey`] from the start if the groups are wide.
    pub role: Role,
    /// Elements in a group.
    pub(super) len: u32,
    /// Floats in the summaries of a group.
    pub(super) summaries_len: u32,
    pub(super) tasks_in_tile: u32,
    pub(super) tasks_in_row: Count,
    pub(super) tasks_in_group: Count,
    /// Passes in a task.
    pub(super) passes: Count,
    /// Stretches in a task.
    pub(super) stretches: Count,
}

impl Groups {
    /// The widest group, whose summaries shared memory still holds.
    pub const MAX_LEN: u32 = 1 << 20;

    /// Rows of `count` groups, each of 1 to [`Self::MAX_LEN`] elements.
    pub const fn new(count: u32, len: u32) -> Self {
        let (role, task_len) =
            if len <= MAX_WHOLE_LEN { (Role::Whole, len) } else { (Role::Survey, TILE_LEN) };
        let (passes, tasks) = (task_len.div_ceil(PASS), len.div_ceil(task_len));
        Self {
            role,
            len,
            summaries_len: 4 * len.div_ceil(STRETCH),
            tasks_in_tile: if passes < MAX_WARPS { MAX_WARPS / passes } else { 1 },
            tasks_in_row: Count::new(count * tasks),
            tasks_in_group: Count::new(tasks),
            passes: Count::new(passes),
            stretches: Count::new(task_len.div_ceil(STRETCH)),
        }
    }

    /// The width of the f32 scratch that wide groups need.
    pub const fn scratch_width(&self) -> u32 {
        self.tasks_in_row.get() / self.tasks_in_group.get() * self.summaries_len
    }

    /// Floats in one plane of a task.
    #[inline(always)]
    pub(super) const fn plane_len(&self) -> u32 {
        self.passes.get() * PASS
    }

    /// Each task of a tile has its conclusion, its group's summaries and its planes, in this order.
    #[inline(always)]
    pub(super) const fn task_shared_len(&self, planes: u32) -> u32 {
        4 + self.summaries_len + planes * self.plane_len()
    }

    #[inline(always)]
    pub(super) const fn shared_len(&self, planes: u32) -> u32 {
        self.tasks_in_tile * self.task_shared_len(planes)
    }

    pub(super) fn blocks(&self, rows: u32) -> u32 {
        (rows * self.tasks_in_row.get()).div_ceil((SCHEDULERS / self.passes.get().max(1)).max(1))
    }

    /// What a task has of the `len` elements from `start` on, which may be nothing.
    #[inline(always)]
    pub(super) fn place(&self, task: u32, start: u32, len: u32) -> Place {
        let (row, task) = self.tasks_in_row.split(task);
        let (group, piece) = self.tasks_in_group.split(task);
        let start = (piece * TILE_LEN + start).min(self.len);
        Place {
            row,
            group,
            start,
            column: group * self.len + start,
            len: len.min(self.len - start),
        }
    }
}
