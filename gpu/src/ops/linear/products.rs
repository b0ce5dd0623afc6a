//! The inner loop: a segment of a tile, from memory to registers, times each route's inputs.
//!
//! A warp issues all loads of a segment and then works on it. Sixteen warps in different places of
//! that cycle keep enough bytes in flight, with no pipeline to fill or drain.

use core::hint::cold_path;
use core::ops::Range;

use super::layout::{CHUNK, Field, GROUP_BYTES, LANES, Layout, TILE_ROWS};
use super::run::Run;
use super::tiling::{QUARTERS, Tiling, chunk_len, pass_len, segment_len, segment_passes};
use super::{Linear, MATRIX, UP_MATRIX};
use crate::op::Context;
use crate::simt::{Dtype, F32, Shared, Span, U32, lane};

/// A lane's words of one segment: for each pass, `bits` words for each of its two rows.
type Words = [U32; 64];

/// For each pass, the scale and bias of each of the lane's two rows.
type Scales = [[U32; 2]; 4];

/// Leaves the sums of each of `tiles` over each segment of a `panel` in shared memory.
#[inline(always)]
pub(super) fn multiply(
    op: &Linear,
    cx: &Context,
    run: &Run,
    tiling: &Tiling,
    tiles: &Range<u32>,
    panel: &Range<u32>,
) {
    let round = Round { op, cx, run, tiling, tiles, panel };
    for warp in cx.phase() {
        match op.layout.bits {
            4 => round.multiply::<4>(warp),
            16 => round.multiply::<16>(warp),
            8 => round.multiply::<8>(warp),
            32 => round.multiply::<32>(warp),
            2 => round.multiply::<2>(warp),
            3 => round.multiply::<3>(warp),
            5 => round.multiply::<5>(warp),
            _ => round.multiply::<6>(warp),
        }
    }
}

struct Round<'r> {
    op: &'r Linear,
    cx: &'r Context<'r>,
    run: &'r Run,
    tiling: &'r Tiling,
    tiles: &'r Range<u32>,
    panel: &'r Range<u32>,
}

impl Round<'_> {
    #[inline(always)]
    fn multiply<const BITS: u32>(&self, warp: u32) {
        let Self { op, cx, run, tiling, tiles, panel } = *self;
        let layout = Layout { bits: BITS, ..op.layout };
        let (matrix, up_matrix) = (cx.flat::<u8>(MATRIX), cx.flat::<u8>(UP_MATRIX));
        let (tile_bytes, side_bit) = (op.sizes.tile_bytes, op.sides - 1);
        let first_tile = run.expert * op.tiles.get() + tiles.start;
        let pieces = ((tiles.end - tiles.start) << side_bit) * tiling.cuts.panel_segments;
        // A piece whose inputs have rests takes a second turn for those, and loads its weights again.
        // In a loop of their own, `ptxas` would keep the addresses of all loads, and spill for them.
        let (mut index, mut rest_start) = (warp, 0);
        while index < pieces {
            let (strip, segment) = tiling.split(index);
            if panel.start + segment >= panel.end {
                index += cx.warps;
                continue;
            }
            let (tile, side) = (strip >> side_bit, strip & side_bit);
            let start = u64::from(first_tile + tile) * u64::from(tile_bytes);
            let weights = if side == 0 { matrix } else { up_matrix }.part(start, tile_bytes);
            let first_chunk = (panel.start + segment) * segment_passes(BITS) * QUARTERS;
            let place = segment * tiling.plane_len + tile * TILE_ROWS;
            let (words, scales) = load::<BITS>(&layout, weights, first_chunk);
            let mut rest_flags = U32::splat(0);
            for route in 0..run.routes.max(1) {
                let x = tiling.inputs(route).part(segment * segment_len(BITS), segment_len(BITS));
                let [low, high] = if BITS <= 8 {
                    let (x, chunks) = (x.after(rest_start), layout.chunks() - first_chunk);
                    with_codes::<BITS>(&words, &scales, layout.dtype, x, chunks, &mut rest_flags)
                } else if BITS == 32 {
                    with_floats(&words, Dtype::F32, x)
                } else if layout.dtype == Dtype::Bf16 {
                    with_floats(&words, Dtype::Bf16, x)
                } else {
                    with_floats(&words, Dtype::F16, x)
                };
                // Lane r now gets row r, and the upper half of the warp aims past the end.
                let half = low.join(high, LANES);
                let sums = tiling.sums(route, side).part(place, TILE_ROWS);
                let mut sum = half + half.swap(2 * LANES);
                if rest_start > 0 {
                    cold_path();
                    sum = sums.pick(lane()) + sum;
                }
                sums.scatter(lane(), sum);
            }
            (index, rest_start) = if BITS > 8 || rest_flags.equals(0).all() {
                (index + cx.warps, 0)
            } else {
                (index, QUARTERS * chunk_len(BITS))
            };
        }
    }
}

/// Lanes past the end of the tile read its last chunk again, and meet inputs of zero.
#[inline(always)]
fn load<const BITS: u32>(layout: &Layout, tile: Span<u8>, first_chunk: u32) -> (Words, Scales) {
    let (mut words, mut scales) = ([U32::splat(0); 64], [[U32::splat(0); 2]; 4]);
    let own = lane() & (LANES - 1);
    for pass in 0..segment_passes(BITS) {
        let chunk = ((lane() >> 3) + first_chunk + pass * QUARTERS).min(layout.chunks() - 1);
        let (start, first) = (chunk * layout.chunk_bytes(), (pass * 2 * BITS) as usize);
        for plane in 0..BITS / 2 {
            let four = tile.stream::<4>(plane * 16 * LANES, start + own * 16);
            for i in 0..4 {
                words[first + 4 * plane as usize + i] = four[i];
            }
        }
        if BITS % 2 == 1 {
            let last = first + 2 * BITS as usize - 1;
            [words[last - 1], words[last]] = tile.stream(BITS / 2 * 16 * LANES, start + own * 8);
        }
        if BITS <= 8 {
            let start = (chunk >> layout.group_shift) * GROUP_BYTES + own * 8;
            scales[pass as usize] = tile.stream(0, start + layout.chunks() * layout.chunk_bytes());
        }
    }
    (words, scales)
}

/// A lane's sums for its two rows. The tile has `chunks` chunks from this segment's first on.
#[inline(always)]
fn with_codes<const BITS: u32>(
    words: &Words,
    scales: &Scales,
    dtype: Dtype,
    x: Shared,
    chunks: u32,
    rest_flags: &mut U32,
) -> [F32; 2] {
    let (mut sums, step) = ([F32::splat(0.0); 2], chunk_len(BITS));
    for pass in 0..segment_passes(BITS) {
        if pass > 0 && pass * QUARTERS >= chunks {
            cold_path();
            break;
        }
        let (x, mut dots) = (x.after(pass * pass_len(BITS)), [U32::splat(0); 2]);
        for eight in 0..CHUNK / 8 {
            let [a, b, c, d] = x.by_quarter(4 * eight, step);
            for row in 0..2 {
                let first = ((2 * pass + row as u32) * BITS) as usize;
                dots[row] = dots[row]
                    .add_products(four_codes::<BITS>(words, first, 2 * eight), [a, b])
                    .add_products(four_codes::<BITS>(words, first, 2 * eight + 1), [c, d]);
            }
        }
        let [x_step, x_sum, has_rest, _] = x.by_quarter(CHUNK / 2, step);
        *rest_flags = *rest_flags | has_rest;
        for row in 0..2 {
            let [scale, bias] = dtype.widen_pair(scales[pass as usize][row]);
            let term = dots[row].signed_to_f32().mul_add(scale, bias * F32::from_bits(x_sum));
            sums[row] = term.mul_add(F32::from_bits(x_step), sums[row]);
        }
    }
    sums
}

/// Four number `four` of the chunk's row that starts at word `first`, as bytes.
#[inline(always)]
fn four_codes<const BITS: u32>(words: &Words, first: usize, four: u32) -> U32 {
    let [low, high] = Field::of(BITS, four);
    let low = words[first + low.word] >> low.in_word & low.mask;
    low | (words[first + high.word] >> high.in_word & high.mask) << high.in_code
}

/// A lane's sums for its two rows.
#[inline(always)]
fn with_floats(words: &Words, dtype: Dtype, x: Shared) -> [F32; 2] {
    let mut sums = [F32::splat(0.0); 2];
    for four in 0..CHUNK as usize / 4 {
        let x = x.by_quarter::<4>(4 * four as u32, chunk_len(32));
        for row in 0..2 {
            for i in 0..4 {
                let index = row * CHUNK as usize + 4 * four + i;
                let weight = match dtype {
                    Dtype::F32 => F32::from_bits(words[index]),
                    _ => dtype.widen_pair(words[index / 2])[index % 2],
                };
                sums[row] = weight.mul_add(F32::from_bits(x[i]), sums[row]);
            }
        }
    }
    sums
}
