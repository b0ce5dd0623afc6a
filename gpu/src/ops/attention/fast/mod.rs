//! Attention for many tokens of one sequence, on the tensor cores, in the type of the cache.
//!
//! | Op | In the place of | Does |
//! |---|---|---|
//! | [`Vectors`] | the op that appends | the entries, a warp for each |
//! | [`Vectors`] | the op that attends | the queries, likewise, into the scratch |
//! | [`Attend`] | | Σ softmax·value, into the operand for the partial sums |
//! | [`Gate`] | the merge | the gate, and the new end of the cache |

mod attend;
mod gate;
mod softmax;
mod vectors;

pub use attend::Attend;
pub use gate::Gate;
pub use vectors::Vectors;

use super::Layout;
use crate::op::Context;
use crate::prefill::SCRATCH;
use crate::simt::{Dtype, Span, TILE};

/// Tiles across a key or a value that a warp takes between two branches.
const STRIDE: u32 = 4;

/// Whether these ops can use a cache. One in f32 is there for its accuracy.
pub const fn takes(layout: &Layout) -> bool {
    !matches!(layout.dtype, Dtype::F32)
}

/// The scratch that so many tokens take. It holds the queries: for each tile of tokens and each head,
/// a run of tiles, lane by lane. Zeros fill the last stride.
pub const fn scratch_len(layout: &Layout, tokens: u32) -> u64 {
    (tokens.div_ceil(TILE) * heads(layout)) as u64 * queries_len(layout) as u64
}

#[inline(always)]
const fn heads(layout: &Layout) -> u32 {
    layout.kv_heads.get() * layout.group.get()
}

#[inline(always)]
const fn query_width(layout: &Layout) -> u32 {
    layout.depth.next_multiple_of(STRIDE * TILE)
}

#[inline(always)]
const fn queries_len(layout: &Layout) -> u32 {
    TILE * query_width(layout) / 2
}

/// Those of one head, for one tile of tokens.
#[inline(always)]
fn queries(layout: &Layout, cx: &Context, tile: u32, head: u32) -> Span<f32> {
    let len = queries_len(layout);
    cx.flat(SCRATCH).part(u64::from(tile * heads(layout) + head) * u64::from(len), len)
}

/// The partial sums have room for a row of this many floats for each head of each token.
#[inline(always)]
const fn result_width(layout: &Layout) -> u32 {
    layout.value_dim().next_multiple_of(TILE)
}

/// Those of one head, for `count` tokens from `first` on.
#[inline(always)]
fn results(
    layout: &Layout,
    cx: &Context,
    all: Span<f32>,
    head: u32,
    (first, count): (u32, u32),
) -> Span<f32> {
    let width = result_width(layout);
    all.part(u64::from(head * cx.tokens() + first) * u64::from(width), count * width)
}
