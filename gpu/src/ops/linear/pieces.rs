//! A piece is one segment of one tile: what a warp loads at once, and holds in its registers.

use super::job::{Job, Round};
use super::layout::{GROUP_BYTES, LANES, Layout, TILE_ROWS};
use super::tiling::{Cuts, QUARTERS, segment_passes};
use super::{MATRIX, UP_MATRIX};
use crate::simt::{Dtype, Mask, Span, U32, WARP, lane, specialised};

/// Who takes which weights of a piece.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    /// Quarter q of the warp has chunk q of each pass, and a lane two whole rows of it.
    Lanes,
    /// For a tensor core and one route: lane 4g + t has word t of rows g and g + 8 in every plane, and
    /// the scales of chunk t of each pass.
    TileOfOne,
    /// The same for four routes.
    TileOfFour,
}

/// The pieces of a round. This holds all that their loop needs, as a read from shared memory there
/// would queue behind the other warps' loads.
#[derive(Clone, Copy)]
pub(super) struct Pieces {
    pub way: Way,
    pub bits: u32,
    pub dtype: Dtype,
    pub count: u32,
    /// From the round's first tile on.
    matrices: [Span<u8>; 2],
    tile_bytes: u32,
    chunks: u32,
    group_shift: u32,
    side_bit: u32,
    first_segment: u32,
    cuts: Cuts,
    plane_len: u32,
    side_len: u32,
}

/// One of them.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    /// Its number in the panel.
    pub segment: u32,
    /// Where its sums go, among those of a route.
    pub place: u32,
    tile: Span<u8>,
    first_chunk: u32,
}

/// A lane's part of a piece.
#[derive(Clone, Copy)]
pub(super) struct Weights {
    pub words: [U32; 64],
    /// The scale and bias of each of its two rows, in its chunk of each pass.
    pub scales: [[U32; 2]; 4],
}

impl Pieces {
    /// `is_alone` is true only for a run of one route.
    #[inline(always)]
    pub fn new(job: &Job, round: &Round, bits: u32, is_alone: bool) -> Self {
        let Job { op, cx, run, tiling, .. } = job;
        let way = match (cx.block.has_tensor_cores() && matches!(bits, 4 | 8), is_alone) {
            (false, _) => Way::Lanes,
            (true, true) => Way::TileOfOne,
            (true, false) => Way::TileOfFour,
        };
        let (tile_bytes, first_tile) =
            (op.sizes.tile_bytes, run.expert * op.tiles.get() + round.tiles.start);
        let start = u64::from(first_tile) * u64::from(tile_bytes);
        let cuts = if job.is_tuned {
            tiling.cuts
        } else {
            tiling.cuts.with_panel(round.panel.end - round.panel.start)
        };
        let matrix = cx.flat::<u8>(MATRIX);
        let up_matrix = if op.sides == 2 { cx.flat(UP_MATRIX) } else { matrix };
        Self {
            way,
            bits,
            dtype: op.layout.dtype,
            count: (round.tiles.end - round.tiles.start) * op.sides * cuts.panel_segments,
            matrices: [matrix.up_to(start, u64::MAX), up_matrix.up_to(start, u64::MAX)],
            tile_bytes,
            chunks: op.sizes.chunks,
            group_shift: op.layout.group_shift,
            side_bit: op.sides - 1,
            first_segment: round.panel.start,
            cuts,
            plane_len: tiling.plane_len,
            side_len: tiling.side_len,
        }
    }

    /// The same, for a caller that knows their type.
    #[inline(always)]
    pub fn of_type(self, dtype: Dtype) -> Self {
        Self { dtype, ..self }
    }

    /// `index` is below the count.
    #[inline(always)]
    pub fn get(&self, index: u32) -> Piece {
        let (strip, segment) = self.cuts.split(index);
        let (tile, side) = (strip >> self.side_bit, strip & self.side_bit);
        let matrix = if side == 0 { self.matrices[0] } else { self.matrices[1] };
        Piece {
            segment,
            place: side * self.side_len + segment * self.plane_len + tile * TILE_ROWS,
            tile: matrix.part(u64::from(tile) * u64::from(self.tile_bytes), self.tile_bytes),
            first_chunk: (self.first_segment + segment) * self.piece_chunks(),
        }
    }

    /// Starts to load a warp's first, if it has any.
    #[inline(always)]
    pub fn first(&self, warp: u32) -> Weights {
        let mut weights = Weights { words: [U32::splat(0); _], scales: [[U32::splat(0); _]; _] };
        if warp < self.count {
            self.load(self.get(warp), &mut weights);
        }
        weights
    }

    /// What lies past the end of the tile stays as it was, and meets inputs of zero.
    #[inline(always)]
    pub fn load(&self, piece: Piece, weights: &mut Weights) {
        if self.way == Way::Lanes {
            return self.load_rows(piece, weights);
        }
        let left = self.chunks - piece.first_chunk;
        specialised!(is_whole = left >= self.piece_chunks(), [true, false] => {
            let chunks = if is_whole { self.piece_chunks() } else { left };
            self.load_planes(piece, chunks, weights);
            self.load_scales(piece, chunks, weights);
        });
    }

    #[inline(always)]
    fn load_rows(&self, Piece { tile, first_chunk, .. }: Piece, weights: &mut Weights) {
        let (bits, row) = (self.bits, lane() & (LANES - 1));
        let chunk = (lane() >> LANES.ilog2()) + first_chunk;
        for pass in 0..segment_passes(bits) {
            let is_inside = (chunk + pass * QUARTERS).less_than(self.chunks);
            let (start, own) = (pass * QUARTERS * self.chunk_bytes(), chunk * self.chunk_bytes());
            let words = &mut weights.words[(pass * 2 * bits) as usize..][..2 * bits as usize];
            let (planes, rest) = words.as_chunks_mut::<4>();
            for plane in 0..bits / 2 {
                let start = start + plane * 16 * LANES;
                tile.stream_into(start, own + row * 16, is_inside, &mut planes[plane as usize]);
            }
            if let Some(pair) = rest.first_chunk_mut::<2>() {
                tile.stream_into(start + bits / 2 * 16 * LANES, own + row * 8, is_inside, pair);
            }
            if bits <= 8 {
                let own = self.scales_of(chunk + pass * QUARTERS, row);
                tile.stream_into(0, own, is_inside, &mut weights.scales[pass as usize]);
            }
        }
    }

    /// Each load is one plane, and so one line of the cache. Sixteen bytes for each lane would scatter
    /// each quarter of the warp over four lines, which costs a fifth of the speed.
    #[inline(always)]
    fn load_planes(
        &self,
        Piece { tile, first_chunk, .. }: Piece,
        chunks: u32,
        weights: &mut Weights,
    ) {
        let own = lane() * 4 + first_chunk * self.chunk_bytes();
        for plane in 0..self.piece_chunks() * self.bits / 2 {
            let is_inside = Mask::splat(plane / (self.bits / 2) < chunks);
            let word = core::array::from_mut(&mut weights.words[plane as usize]);
            tile.stream_into(plane * 4 * WARP, own, is_inside, word);
        }
    }

    #[inline(always)]
    fn load_scales(
        &self,
        Piece { tile, first_chunk, .. }: Piece,
        chunks: u32,
        weights: &mut Weights,
    ) {
        let own = self.scales_of((lane() & 3) + first_chunk, lane() >> 2);
        for pass in 0..segment_passes(self.bits) {
            let start = pass * ((QUARTERS * GROUP_BYTES) >> self.group_shift);
            let is_inside = ((lane() & 3) + pass * QUARTERS).less_than(chunks);
            tile.stream_into(start, own, is_inside, &mut weights.scales[pass as usize]);
        }
    }

    /// Where a tile has the scales of a chunk, for one of the first eight rows and its partner.
    #[inline(always)]
    fn scales_of(&self, chunk: U32, row: U32) -> U32 {
        (chunk >> self.group_shift) * GROUP_BYTES + (row * 8 + self.chunks * self.chunk_bytes())
    }

    #[inline(always)]
    fn piece_chunks(&self) -> u32 {
        segment_passes(self.bits) * QUARTERS
    }

    #[inline(always)]
    fn chunk_bytes(&self) -> u32 {
        Layout::chunk_bytes_of(self.bits)
    }
}
