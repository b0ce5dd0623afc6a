//! A piece is one segment of one tile: what a warp loads at once, and holds in its registers.

use super::job::{Job, Round};
use super::layout::TILE_ROWS;
use super::tiling::Cuts;
use super::weights::{Reader, Source, Way, Weights};
use super::{MATRIX, UP_MATRIX};
use crate::simt::{Dtype, Span};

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
    source: Source,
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
            source: Source {
                tile: matrix.part(u64::from(tile) * u64::from(self.tile_bytes), self.tile_bytes),
                first_chunk: (self.first_segment + segment) * self.reader().piece_chunks(),
            },
        }
    }

    /// Starts to load a warp's first, if it has any.
    #[inline(always)]
    pub fn first(&self, warp: u32) -> Weights {
        let mut weights = Weights::zeros();
        if warp < self.count {
            self.load(self.get(warp), &mut weights);
        }
        weights
    }

    #[inline(always)]
    pub fn load(&self, piece: Piece, weights: &mut Weights) {
        self.reader().load(piece.source, weights);
    }

    #[inline(always)]
    fn reader(&self) -> Reader {
        let Self { way, bits, chunks, group_shift, .. } = *self;
        Reader { way, bits, chunks, group_shift }
    }
}
