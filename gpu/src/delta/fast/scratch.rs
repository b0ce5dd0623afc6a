//! What passes from op to op. Lengths count words.
//!
//! For each head and chunk, the scratch has a record: what all columns of S need, and then the tiles of V,
//! row by row. O follows the records, with a row for each head and token.

use super::KEY_TILES;
use crate::delta::Layout;
use crate::op::Context;
use crate::prefill::SCRATCH;
use crate::simt::{Span, TILE, TILE_LEN};

/// Where a record has the tiles of K̃, of Q̃ and of K̂ᵀ; T; B; the chunk's decays; and V.
pub(super) const KEYS: u32 = 0;
pub(super) const QUERIES: u32 = KEYS + KEY_TILES as u32 * TILE_LEN;
pub(super) const LATE_KEYS: u32 = QUERIES + KEY_TILES as u32 * TILE_LEN;
pub(super) const SOLVER: u32 = LATE_KEYS + KEY_TILES as u32 * TILE_LEN;
pub(super) const READER: u32 = SOLVER + TILE_LEN;
pub(super) const DECAYS: u32 = READER + TILE_LEN;
pub(super) const VALUES: u32 = DECAYS + KEY_TILES as u32 * TILE;

/// The scratch that so many tokens take.
pub const fn scratch_len(layout: &Layout, tokens: u32) -> u64 {
    records_len(layout, tokens) + (layout.value_heads * tokens) as u64 * layout.value_dim as u64
}

#[inline(always)]
pub(super) const fn value_tiles(layout: &Layout) -> u32 {
    layout.value_dim.div_ceil(TILE)
}

#[inline(always)]
const fn record_len(layout: &Layout) -> u32 {
    VALUES + value_tiles(layout) * TILE_LEN
}

#[inline(always)]
const fn records_len(layout: &Layout, tokens: u32) -> u64 {
    (layout.value_heads * tokens.div_ceil(TILE)) as u64 * record_len(layout) as u64
}

#[inline(always)]
pub(super) fn record(layout: &Layout, cx: &Context, head: u32, chunk: u32) -> Span<f32> {
    let (number, len) = (head * cx.tokens().div_ceil(TILE) + chunk, record_len(layout));
    cx.flat(SCRATCH).part(u64::from(number) * u64::from(len), len)
}

/// The rows of O for at most `count` tokens from `first` on. They lack the scale of the queries, and have
/// that of the values.
#[inline(always)]
pub(super) fn results(
    layout: &Layout,
    cx: &Context,
    head: u32,
    first: u32,
    count: u32,
) -> Span<f32> {
    let start = u64::from(head * cx.tokens() + first) * u64::from(layout.value_dim);
    let len = count.min(cx.tokens() - first) * layout.value_dim;
    cx.flat(SCRATCH).part(records_len(layout, cx.tokens()) + start, len)
}
