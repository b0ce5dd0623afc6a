//! One op in a program's list. It holds no address, so the list serves every launch.

use crate::op::{MAX_OPERANDS, Share};
use crate::ops::Settings;
use crate::simt::{Dtype, Span, Tensor};

/// The most ops in a stage: as many as a window in shared memory holds.
pub const MAX_STAGE_OPS: u32 = 8;

/// An op, and its operands.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Instruction {
    pub head: Head,
    pub operands: [Operand; MAX_OPERANDS],
}

/// An op, and its place in its stage.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(16))]
pub struct Head {
    /// Its part of the grid.
    pub portion: Portion,
    /// The number of its stage.
    pub stage: u32,
    /// The op.
    pub settings: Settings,
}

/// Rows at an offset from one of the launch's bases.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Operand {
    /// Bytes from the start of the base.
    pub offset: u64,
    /// The most that it spans. Zero for an operand that is left out.
    pub bytes: u64,
    /// Elements from one row to the next, beyond those that the base has.
    pub row_stride: u32,
    /// The number of the base.
    pub base: u8,
    /// How its elements are stored.
    pub dtype: Dtype,
}

impl Operand {
    /// One that is left out.
    pub const ABSENT: Self =
        Self { offset: 0, bytes: 0, row_stride: 0, base: 0, dtype: Dtype::F32 };

    /// The rows, given their base.
    #[inline(always)]
    pub fn link(&self, base: Tensor) -> Tensor {
        let bytes = self.bytes.min(base.bytes.bytes().saturating_sub(self.offset));
        Tensor {
            bytes: Span::new(base.bytes.address() + self.offset, bytes),
            row_stride: base.row_stride + self.row_stride,
            dtype: self.dtype,
        }
    }
}

/// An op's part of the grid. Its stage's ops lie side by side from 0 to 1, each as wide as its cost.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(8))]
pub struct Portion {
    /// Where it starts: exactly where the op before it ends.
    pub from: f32,
    /// Where it ends.
    pub to: f32,
    /// Ops of the stage before it.
    pub index: u16,
    /// Ops in the stage.
    pub count: u16,
    /// With this many blocks or more, none is shared by two ops. It is above the count.
    pub ample_blocks: u32,
}

impl Portion {
    /// That of an op which has its stage to itself.
    pub const WHOLE: Self = Self { from: 0.0, to: 1.0, index: 0, count: 1, ample_blocks: u32::MAX };

    /// How much of the op's tasks falls to the blocks before `block`, out of `blocks`.
    #[inline(always)]
    pub(super) fn before(&self, block: u32, blocks: u32) -> u32 {
        fraction(block as f32, self.edge(self.from, 0, blocks), self.edge(self.to, 1, blocks))
    }

    /// Where the portion starts or ends, in blocks. Two ops in one block run one after the other,
    /// which hurts most where each takes little more than its latency.
    #[inline(always)]
    fn edge(&self, at: f32, is_end: u32, blocks: u32) -> f32 {
        if blocks < self.ample_blocks {
            return at * blocks as f32;
        }
        ((at * (blocks - u32::from(self.count)) as f32 + 0.5) as u32
            + u32::from(self.index)
            + is_end) as f32
    }
}

/// How much of the way from `start` to `end` lies before `at`. It is rounded up, so that as many
/// blocks as tasks take one each.
#[inline(always)]
pub(super) fn fraction(at: f32, start: f32, end: f32) -> u32 {
    const ROUNDING: u32 = Share::WHOLE >> 22;
    if at <= start && at < end {
        0
    } else if at >= end {
        Share::WHOLE
    } else {
        (((at - start) / (end - start) * Share::WHOLE as f32) as u32 + ROUNDING).min(Share::WHOLE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_blocks_take_each_task_once() {
        let edges = [0.0, 1e-6, 0.3, 0.3, 0.99999, 1.0];
        for blocks in 1..200 {
            for (index, edge) in (0..).zip(edges.windows(2)) {
                let portion =
                    Portion { from: edge[0], to: edge[1], index, count: 5, ample_blocks: 20 };
                for tasks in [1, 7, blocks, 1 << 30] {
                    let end = (0..blocks).fold(0, |next, block| {
                        let [from, to] = [block, block + 1].map(|it| portion.before(it, blocks));
                        let own = Share { from, to }.of(tasks);
                        assert!(own.start == next && own.end >= next, "{portion:?} in {blocks}");
                        own.end
                    });
                    assert_eq!(end, tasks);
                }
            }
        }
    }
}
