//! The inner loop: a segment of a tile, from memory to registers, times each route's inputs.
//!
//! A warp issues all loads of a segment and then works on it. Sixteen warps in different places of
//! that cycle keep enough bytes in flight, with no pipeline to fill or drain.

use core::hint::cold_path;
use core::ops::Range;

use super::layout::{CHUNK, Field, GROUP_BYTES, LANES, Layout, TILE_ROWS};
use super::run::Run;
use super::tiling::{HAS_REST, QUARTERS, Tiling, chunk_len, pass_len, segment_len, segment_passes};
use super::{Linear, MATRIX, UP_MATRIX};
use crate::op::Context;
use crate::simt::{Dtype, F32, KEEPS_REGISTERS, Shared, Span, U32, lane};

/// A lane's words of one segment: for each pass, `bits` words for each of its two rows.
type Words = [U32; 64];

/// For each pass, the scale and bias of each of the lane's two rows.
type Scales = [[U32; 2]; 4];

/// The segment in a warp's registers.
pub(super) struct Held {
    words: Words,
    scales: Scales,
    /// Whether it is the warp's first, and yet to be used.
    is_first: bool,
}

impl Held {
    pub const NOTHING: Self =
        Self { words: [U32::ZERO; 64], scales: [[U32::ZERO; 2]; 4], is_first: false };
}

/// Some `tiles` of a run, over a `panel` of segments.
pub(super) struct Round<'r> {
    pub op: &'r Linear,
    pub cx: &'r Context<'r>,
    pub run: &'r Run,
    pub tiling: &'r Tiling,
    pub tiles: &'r Range<u32>,
    pub panel: &'r Range<u32>,
}

/// One segment of one tile of one side, counted from the round's first.
#[derive(Clone, Copy)]
struct Piece {
    tile: u32,
    side: u32,
    segment: u32,
}

impl Round<'_> {
    /// Starts the loads of a warp's first segment, which need not wait for the inputs. Only the most
    /// common widths have code for it.
    #[inline(always)]
    pub fn load_first(&self, warp: u32, held: &mut Held) {
        let bits = self.op.layout.bits;
        if !KEEPS_REGISTERS || warp >= self.pieces() || !matches!(bits, 4 | 8 | 16) {
            return;
        }
        let piece = self.piece(warp);
        match bits {
            4 => self.load::<4>(piece, held),
            16 => self.load::<16>(piece, held),
            _ => self.load::<8>(piece, held),
        }
        held.is_first = true;
    }

    /// Leaves the sums of each tile over each segment in shared memory.
    #[inline(always)]
    pub fn multiply(&self, held: &mut Held) {
        for warp in self.cx.phase() {
            match self.op.layout.bits {
                4 => self.take_turns::<4>(warp, held),
                16 => self.take_turns::<16>(warp, held),
                8 => self.take_turns::<8>(warp, held),
                32 => self.take_turns::<32>(warp, held),
                2 => self.take_turns::<2>(warp, held),
                3 => self.take_turns::<3>(warp, held),
                5 => self.take_turns::<5>(warp, held),
                _ => self.take_turns::<6>(warp, held),
            }
        }
        *held = Held::NOTHING;
    }

    #[inline(always)]
    fn pieces(&self) -> u32 {
        (self.tiles.end - self.tiles.start) * self.op.sides * self.tiling.cuts.panel_segments
    }

    #[inline(always)]
    fn piece(&self, index: u32) -> Piece {
        let ((strip, segment), side_bit) = (self.tiling.split(index), self.op.sides - 1);
        Piece { tile: strip >> side_bit, side: strip & side_bit, segment }
    }

    #[inline(always)]
    fn first_chunk<const BITS: u32>(&self, piece: Piece) -> u32 {
        (self.panel.start + piece.segment) * segment_passes(BITS) * QUARTERS
    }

    #[inline(always)]
    fn load<const BITS: u32>(&self, piece: Piece, held: &mut Held) {
        let Self { op, cx, run, tiles, .. } = *self;
        let (matrix, up_matrix) = (cx.flat::<u8>(MATRIX), cx.flat::<u8>(UP_MATRIX));
        let tile = run.expert * op.tiles.get() + tiles.start + piece.tile;
        let start = u64::from(tile) * u64::from(op.sizes.tile_bytes);
        let tile =
            if piece.side == 0 { matrix } else { up_matrix }.part(start, op.sizes.tile_bytes);
        load::<BITS>(
            &Layout { bits: BITS, ..op.layout },
            tile,
            self.first_chunk::<BITS>(piece),
            held,
        );
    }

    #[inline(always)]
    fn take_turns<const BITS: u32>(&self, warp: u32, held: &mut Held) {
        let Self { op: Linear { layout, .. }, cx, run, tiling, panel, .. } = *self;
        for index in cx.turns(0..self.pieces(), warp) {
            let piece @ Piece { tile, side, segment } = self.piece(index);
            if panel.start + segment >= panel.end {
                continue;
            }
            if !(matches!(BITS, 4 | 8 | 16) && core::mem::take(&mut held.is_first)) {
                self.load::<BITS>(piece, held);
            }
            let Held { words, scales, .. } = &*held;
            let first_chunk = self.first_chunk::<BITS>(piece);
            let place = segment * tiling.plane_len + tile * TILE_ROWS;
            for route in 0..run.routes.max(1) {
                let x = tiling.inputs(route).part(segment * segment_len(BITS), segment_len(BITS));
                let [low, high] = if BITS <= 8 {
                    with_codes::<BITS>(
                        words,
                        scales,
                        layout.dtype,
                        x,
                        layout.chunks() - first_chunk,
                    )
                } else if BITS == 32 {
                    with_floats(words, Dtype::F32, x)
                } else if layout.dtype == Dtype::Bf16 {
                    with_floats(words, Dtype::Bf16, x)
                } else {
                    with_floats(words, Dtype::F16, x)
                };
                // Lane r now gets row r, and the upper half of the warp aims past the end.
                let half = low.join(high, LANES);
                let sums = tiling.sums(route, side).part(place, TILE_ROWS);
                sums.scatter(lane(), half + half.swap(2 * LANES));
            }
        }
    }
}

/// Lanes past the end of the tile read its last chunk again, and meet inputs of zero.
#[inline(always)]
fn load<const BITS: u32>(layout: &Layout, tile: Span<u8>, first_chunk: u32, held: &mut Held) {
    let (Held { words, scales, .. }, own) = (held, lane() & (LANES - 1));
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
}

/// A lane's sums for its two rows. The tile has `chunks` chunks from this segment's first on.
#[inline(always)]
fn with_codes<const BITS: u32>(
    words: &Words,
    scales: &Scales,
    dtype: Dtype,
    x: Shared,
    chunks: u32,
) -> [F32; 2] {
    let (mut sums, step) = ([F32::splat(0.0); 2], chunk_len(BITS));
    for pass in 0..segment_passes(BITS) {
        if pass > 0 && pass * QUARTERS >= chunks {
            cold_path();
            break;
        }
        let mut x = x.after(pass * pass_len(BITS));
        loop {
            let (mut dots, has_rest) = ([U32::splat(0); 2], x.get(HAS_REST) != 0.0);
            for eight in 0..CHUNK / 8 {
                let [a, b, c, d] = x.by_quarter(4 * eight, step);
                for row in 0..2 {
                    let first = ((2 * pass + row as u32) * BITS) as usize;
                    dots[row] = dots[row]
                        .add_products(four_codes::<BITS>(words, first, 2 * eight), [a, b])
                        .add_products(four_codes::<BITS>(words, first, 2 * eight + 1), [c, d]);
                }
            }
            let [x_step, x_sum] = x.by_quarter(CHUNK / 2, step);
            for row in 0..2 {
                let [scale, bias] = dtype.widen_pair(scales[pass as usize][row]);
                let term = dots[row].signed_to_f32().mul_add(scale, bias * F32::from_bits(x_sum));
                sums[row] = term.mul_add(F32::from_bits(x_step), sums[row]);
            }
            // What is left has no rest of its own.
            if !has_rest {
                break;
            }
            x = x.after(QUARTERS * step);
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
