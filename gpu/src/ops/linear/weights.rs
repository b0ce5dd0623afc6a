//! From a piece of a matrix to a warp's registers.

use super::layout::{GROUP_BYTES, LANES, Layout};
use super::tiling::{QUARTERS, segment_passes};
use crate::simt::{Mask, Span, U32, WARP, lane, specialised};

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

/// A lane's part of a piece.
#[derive(Clone, Copy)]
pub(super) struct Weights {
    pub words: [U32; 64],
    /// The scale and bias of each of its two rows, in its chunk of each pass.
    pub scales: [[U32; 2]; 4],
}

impl Weights {
    #[inline(always)]
    pub fn zeros() -> Self {
        Self { words: [U32::splat(0); _], scales: [[U32::splat(0); _]; _] }
    }
}

/// Where a piece lies.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub tile: Span<u8>,
    pub first_chunk: u32,
}

/// What the loads of all pieces of a matrix have in common.
#[derive(Clone, Copy)]
pub(super) struct Reader {
    pub way: Way,
    pub bits: u32,
    /// In a tile.
    pub chunks: u32,
    pub group_shift: u32,
}

impl Reader {
    /// What lies past the end of the tile stays as it was, and meets inputs of zero.
    #[inline(always)]
    pub fn load(&self, piece: Source, weights: &mut Weights) {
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
    fn load_rows(&self, Source { tile, first_chunk }: Source, weights: &mut Weights) {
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
        Source { tile, first_chunk }: Source,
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
        Source { tile, first_chunk }: Source,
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
    pub fn piece_chunks(&self) -> u32 {
        segment_passes(self.bits) * QUARTERS
    }

    #[inline(always)]
    fn chunk_bytes(&self) -> u32 {
        Layout::chunk_bytes_of(self.bits)
    }
}
