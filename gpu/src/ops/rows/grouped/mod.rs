//! Ops that need a few numbers about a whole group of a row before they can write any of it: the
//! norms and softmax.
//!
//! Each is a `Formula` on one frame. A block works on a tile of groups, in four phases:
//!
//! 1. **Read** the inputs into shared memory, a pass to a warp.
//! 2. **Summarise** each stretch of 512 elements in four numbers.
//! 3. **Conclude** from each group's summaries what its outputs need, such as 1/rms.
//! 4. **Write** the outputs, a pass to a warp.
//!
//! All reads of a group come before its first write, so an output may be an input.
//!
//! A group that is too wide for one block is cut into pieces, and takes two ops with a scratch
//! buffer between them: see [`Role`]. Either way, sums have the order that `squares` describes.

mod heads_backward;
mod layer_norm;
mod layout;
mod phases;
mod rms_norm;
mod rms_norm_backward;
mod softmax;

pub use heads_backward::HeadsBackward;
pub use layer_norm::LayerNorm;
pub use layout::{Groups, Role};
pub use rms_norm::{Gate, RmsNorm};
pub use rms_norm_backward::RmsNormBackward;
pub use softmax::Softmax;

use super::padded;
use crate::op::{Context, MAX_WARPS, Op};
use crate::ops::squares::PASSES;
use crate::simt::{Dtype, Elements, F32, Loading, Mask, Quad, Shared, Tensor, WARP, lane};
use phases::Tile;

/// The operand that is normed.
const INPUT: u32 = 0;
/// An optional operand as wide as the input.
const GATE: u32 = 1;
/// An optional vector.
const WEIGHT: u32 = 2;
/// An optional input that only one formula has.
const OWN_INPUT: u32 = 3;
/// The scratch between the two ops of a wide group.
const SUMMARIES: u32 = 4;
/// The result.
const OUTPUT: u32 = 5;
/// The first of two optional outputs that only one formula has.
const OWN_OUTPUT: u32 = 6;

/// What one op does on the frame.
pub(crate) trait Formula {
    /// The values that an element keeps in shared memory, 1 or 2.
    const PLANES: usize;

    /// What a pass keeps, and whether all was finite that later phases would not notice.
    fn read(&self, cx: &Context, place: Place) -> ([Quad; 2], Mask);

    /// The summary of a stretch of `len` elements, the same in all lanes.
    fn summarise(planes: &[[Quad; PASSES]; 2], len: u32) -> Quad;

    /// What `write` needs to know of a group of `len` elements, the same in all lanes.
    fn conclude(&self, summaries: Summaries, len: u32) -> Quad;

    /// Writes a pass. Returns whether it is finite.
    fn write(&self, cx: &Context, place: Place, planes: [Quad; 2], conclusion: Quad) -> Mask;
}

/// The op of a formula.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Grouped<F> {
    /// How rows are cut.
    pub groups: Groups,
    /// What is worked out.
    pub formula: F,
}

#[expect(private_bounds, reason = "the method is private too")]
impl<F: Formula> Grouped<F> {
    #[inline(always)]
    pub(crate) const fn shared_len(&self) -> u32 {
        self.groups.shared_len(F::PLANES as u32)
    }
}

impl<F: Formula> Op for Grouped<F> {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        self.groups.blocks(sequences * tokens)
    }

    #[inline(always)]
    fn prefetch(&self, cx: &Context, warp: u32, warps: u32) {
        if cx.has(WEIGHT) && self.groups.role == Role::Whole {
            cx.flat::<f32>(WEIGHT).prefetch_among(warp, warps);
        }
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let Self { groups, formula } = self;
        let mut tasks = cx.share.of(cx.rows() * groups.tasks_in_row.get());
        while !tasks.is_empty() {
            let count = groups.tasks_in_tile.min(tasks.end - tasks.start);
            let tile = Tile { cx, groups, formula, first: tasks.start, count };
            tile.read();
            if groups.role == Role::Finish {
                tile.fetch_summaries();
            } else {
                tile.summarise();
            }
            if groups.role != Role::Survey {
                tile.conclude();
                tile.write();
            }
            tasks.start += count;
        }
    }
}

/// A run of elements in one group.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    row: u32,
    /// The number of the group in its row.
    group: u32,
    /// Where the run starts in its group.
    start: u32,
    /// Where it starts in its row.
    column: u32,
    len: u32,
}

impl Place {
    #[inline(always)]
    fn of(self, cx: &Context, operand: u32) -> Elements {
        cx.row(operand, self.row, self.column, self.len)
    }

    /// Has the L2 cache fetch the run, unless the operand was left out.
    #[inline(always)]
    fn prefetch(self, cx: &Context, operand: u32) {
        if cx.has(operand) {
            self.of(cx, operand).prefetch();
        }
    }

    /// Starts to load a pass of an operand. One that was left out gives zeros.
    #[inline(always)]
    fn load_optional(self, cx: &Context, operand: u32) -> Loading {
        if cx.has(operand) { self.of(cx, operand).load() } else { Loading::zeros() }
    }

    /// The same for a vector. It is f32, and saying so drops the code for other types.
    #[inline(always)]
    fn load_vector(self, cx: &Context, operand: u32) -> Loading {
        let vector = Tensor { dtype: Dtype::F32, ..cx.operand(operand) };
        if cx.has(operand) {
            vector.part(0, self.column, self.len).load()
        } else {
            Loading::zeros()
        }
    }

    /// Writes a pass of an operand. Returns whether it is finite.
    #[inline(always)]
    fn store(self, cx: &Context, operand: u32, value: Quad) -> Mask {
        self.of(cx, operand).store_checked(padded(value, self.len, 0.0))
    }
}

/// The summaries of a group's stretches.
#[derive(Clone, Copy)]
pub(crate) struct Summaries(Shared);

impl Summaries {
    /// How many times a warp must `take` one for each lane, to have had all.
    #[inline(always)]
    fn rounds(self) -> u32 {
        self.0.len().div_ceil(4 * WARP)
    }

    /// A summary for each lane. Past the last one they are all zeros.
    #[inline(always)]
    fn take(self, round: u32) -> Quad {
        self.0.gather(lane() + round * WARP)
    }

    /// The sum of one of the four numbers, over all stretches.
    #[inline(always)]
    fn total(self, number: usize) -> f32 {
        // Most heads are one stretch, and five shuffles would only add zeros to it.
        if self.0.len() == 4 {
            return self.0.get(number as u32);
        }
        let mut sum = F32::splat(0.0);
        for round in 0..self.rounds() {
            sum = sum + self.take(round).0[number];
        }
        sum.sum()
    }
}

/// Four numbers for all lanes: a summary, or a conclusion.
#[inline(always)]
fn numbers([a, b, c, d]: [f32; 4]) -> Quad {
    Quad([a.into(), b.into(), c.into(), d.into()])
}

/// The sum of a stretch's elements.
#[inline(always)]
fn sum(stretch: &[Quad; PASSES]) -> f32 {
    let [a, b, c, d] = ((stretch[0] + stretch[1]) + (stretch[2] + stretch[3])).0;
    ((a + b) + (c + d)).sum()
}
