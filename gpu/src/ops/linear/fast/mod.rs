//! A map for many tokens in f16, on the tensor cores.
//!
//! [`Narrow`] leaves each route's inputs in the scratch as f16, scaled by a power of two that suits that
//! type. In [`Multiply`] a block then takes a band of 256 routes through a panel of 128 rows, in stages of 64
//! inputs. While the warps multiply one stage, the next one's inputs arrive in shared memory, and each lane
//! turns 32 of its `weights` into f16 beside them. Any other instruction takes the tensor cores' time too,
//! so that is done once for the whole band.
//!
//! With experts, a band is cut into runs of routes that share one.

mod feed;
mod finish;
mod job;
mod multiply;
mod narrow;
mod weights;

pub use multiply::Multiply;
pub use narrow::Narrow;

use super::{CHUNK, IDS, Linear, X, patches};
use crate::op::{Context, MAX_OPERANDS};
use crate::prefill::SCRATCH;
use crate::simt::{Dtype, Span, TILE, Tensor};

/// A warp has so many tiles of routes, and of rows. Their sums take half of its registers, and with
/// fewer the tensor cores would wait for shared memory.
const TILES: usize = 4;
const SIDE: u32 = TILES as u32 * TILE;

/// Warps side by side across a panel.
const STRIPS: u32 = 2;

/// Two on each of an SM's schedulers, so that one can multiply while the other waits.
const WARPS: u32 = 8;

/// Routes in a band, and rows in a panel.
const BAND: u32 = WARPS / STRIPS * SIDE;
const PANEL: u32 = STRIPS * SIDE;

/// Chunks in a stage. Two such stages are all the shared memory that some GPUs have.
const STAGE_CHUNKS: u32 = 2;

/// The words that a route or a row has in a stage.
const ROW_LEN: u32 = STAGE_CHUNKS * CHUNK / 2;

/// What a group's scale and bias in bf16 are multiplied by on their way into f16. A scale is far smaller than
/// its weights and might lose digits unseen, whereas a large weight fails the piece.
const SCALE_GAIN: f32 = 256.0;

#[inline(always)]
fn gain(bits: u32, dtype: Dtype) -> f32 {
    if bits < 16 && dtype == Dtype::Bf16 { SCALE_GAIN } else { 1.0 }
}

/// Whether these ops can run a map. Weights in f32 are there for their accuracy.
pub const fn takes(op: &Linear) -> bool {
    op.layout.bits <= 16 && op.layout.inputs.is_multiple_of(4)
}

/// Whether they can with these operands. They do not know a map by head.
pub fn suits(op: &Linear, operands: &[Tensor; MAX_OPERANDS]) -> bool {
    operands[X as usize].has_patches()
        && patches::are_aligned(op, operands)
        && (op.experts == 1 || operands[IDS as usize].bytes.bytes() != 0)
}

/// The scratch that so many tokens take: for each stage a row of inputs for each route, and then each route's
/// factor. Zeros fill the last stage.
pub const fn scratch_len(op: &Linear, tokens: u32) -> u64 {
    let routes = tokens * op.routes.get();
    inputs_len(op, routes) + routes as u64
}

#[inline(always)]
const fn stages(op: &Linear) -> u32 {
    op.sizes.chunks.div_ceil(STAGE_CHUNKS)
}

/// With room for a warp to copy all of its rows, if it has one.
#[inline(always)]
const fn inputs_len(op: &Linear, routes: u32) -> u64 {
    (stages(op) as u64 * routes as u64 + (BAND / WARPS) as u64) * ROW_LEN as u64
}

#[inline(always)]
fn routes(op: &Linear, cx: &Context) -> u32 {
    cx.tokens() * op.routes.get()
}

/// So many words, from a route's row in a stage on.
#[inline(always)]
fn inputs(op: &Linear, cx: &Context, (stage, route): (u32, u32), len: u32) -> Span<f32> {
    cx.flat(SCRATCH).part(
        (u64::from(stage) * u64::from(routes(op, cx)) + u64::from(route)) * u64::from(ROW_LEN),
        len,
    )
}

/// What the sums of `count` routes from `first` on are multiplied by, which undoes the scaling and norms them.
#[inline(always)]
fn factors(op: &Linear, cx: &Context, first: u32, count: u32) -> Span<u32> {
    cx.flat(SCRATCH).part(inputs_len(op, routes(op, cx)) + u64::from(first), count)
}
