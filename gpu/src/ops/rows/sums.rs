//! Sums of a weight's gradient: over the groups of a row, or over the tokens of a sequence.
//!
//! A task is one pass of one sum. Term i belongs to class i mod 16. Each class is added up in rising
//! order, and then the classes are, so no atomic is needed and the bits are always the same.

use crate::op::{Context, Count, MAX_WARPS, Op, turns};
use crate::simt::{Dtype, Loading, PASS, Quad, Shared, Tensor};

/// The terms, in f32.
const TERMS: u32 = 0;
/// The sums.
const OUTPUT: u32 = 1;

const CLASSES: u32 = 16;

/// Loads that a warp has in flight.
const AT_ONCE: usize = 4;

/// What is summed over.
#[derive(Clone, Copy, Debug)]
#[repr(C, u32)]
pub enum Axis {
    /// This many groups, side by side in each row.
    Groups(u32),
    /// The tokens. The output has a row for each sequence.
    Tokens,
}

/// The op.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Sums {
    axis: Axis,
    width: u32,
    passes: Count,
}

impl Sums {
    /// For an output of `width`.
    pub const fn new(axis: Axis, width: u32) -> Self {
        Self { axis, width, passes: Count::new(width.div_ceil(PASS)) }
    }

    pub(crate) const fn shared_len(&self) -> u32 {
        CLASSES * PASS
    }
}

impl Op for Sums {
    const WARPS: u32 = MAX_WARPS;

    #[inline(always)]
    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        let rows = if matches!(self.axis, Axis::Tokens) { sequences } else { sequences * tokens };
        rows * self.passes.get()
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let terms = Tensor { dtype: Dtype::F32, ..cx.operand(TERMS) };
        // The rows that one sum spans, the number of its terms, and the step from one to the next.
        let (rows, count, row_step, column_step) = match self.axis {
            Axis::Groups(groups) => (1, groups, 0, self.width),
            Axis::Tokens => (cx.tokens(), cx.tokens(), 1, 0),
        };
        for task in cx.share.of(self.blocks(cx.sequences(), cx.tokens())) {
            let (output_row, pass) = self.passes.split(task);
            let (row, start) = (output_row * rows, pass * PASS);
            let len = PASS.min(self.width - start);
            for warp in cx.phase() {
                for class in cx.turns(0..CLASSES, warp) {
                    let mut sum = Quad::default();
                    for first in turns(0..count, class, AT_ONCE as u32 * CLASSES) {
                        let mut loading = [Loading::zeros(); AT_ONCE];
                        for turn in 0..AT_ONCE {
                            let i = first + turn as u32 * CLASSES;
                            if i < count {
                                let (row, start) = (row + i * row_step, start + i * column_step);
                                loading[turn] = terms.part(row, start, len).load();
                            }
                        }
                        for turn in 0..AT_ONCE {
                            sum = sum + loading[turn].widen();
                        }
                    }
                    cx.shared.pass(class * PASS).store(sum);
                }
            }
            for warp in cx.phase() {
                if warp == 0 {
                    let sum = sum_of_passes(cx.shared, CLASSES);
                    cx.check(row, cx.row(OUTPUT, output_row, start, len).store_checked(sum));
                }
            }
        }
    }
}

/// The sum of the first `count` passes, in rising order.
#[inline(always)]
pub(super) fn sum_of_passes(passes: Shared, count: u32) -> Quad {
    let mut sum = Quad::default();
    for pass in 0..count {
        sum = sum + passes.pass(pass * PASS).load();
    }
    sum
}
