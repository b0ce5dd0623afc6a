//! A warp's softmax over one block of positions after another. Scores are logarithms to base 2.

use crate::simt::{Dtype, F32, Sums, TILE, Tile, own_column, own_row, routine};

/// Tiles of positions in a block.
pub(super) const TILES: usize = 4;

/// For each of a lane's two queries.
#[derive(Clone, Copy)]
pub(super) struct Softmax {
    /// The largest score so far.
    peaks: [F32; 2],
    /// This lane's part of the sum of the weights, at that peak's scale.
    totals: [F32; 2],
}

impl Softmax {
    #[inline(always)]
    pub fn new() -> Self {
        Self { peaks: [F32::splat(f32::MIN); 2], totals: [F32::splat(0.0); 2] }
    }

    /// Takes a block in, whose first position is `start`, for queries from position `first` on. Gives the
    /// weights, and what brings earlier sums to their scale.
    #[inline(always)]
    pub fn add(
        &mut self,
        scores: &[Sums; TILES],
        start: u32,
        first: u32,
        dtype: Dtype,
    ) -> ([Tile; TILES], [F32; 2]) {
        let (mut scores, mut rescales) = (*scores, self.peaks);
        // A score that overflows to −∞ must not pass for a masked one.
        for i in 0..2 * TILES {
            self.totals[i % 2] = scores[i / 2].0[i % 2].dot(0.0.into(), self.totals[i % 2]);
        }
        if start + TILES as u32 * TILE > first + 1 {
            for tile in 0..TILES {
                scores[tile] = masked(scores[tile], start + tile as u32 * TILE, first);
            }
        }
        for half in 0..2 {
            let mut peak = self.peaks[half];
            for i in 0..4 * TILES {
                peak = peak.quick_max(scores[i / 4].0[half].0[i % 4]);
            }
            peak = peak.quick_max(peak.swap(1));
            peak = peak.quick_max(peak.swap(2));
            rescales[half] = (self.peaks[half] - peak).quick_exp2();
            (self.peaks[half], self.totals[half]) = (peak, self.totals[half] * rescales[half]);
            for i in 0..4 * TILES {
                let score = &mut scores[i / 4].0[half].0[i % 4];
                *score = (*score - peak).quick_exp2();
                self.totals[half] = self.totals[half] + *score;
            }
        }
        let mut weights = [Tile::zeros(); TILES];
        for tile in 0..TILES {
            weights[tile] = scores[tile].narrow(dtype);
        }
        (weights, rescales)
    }

    /// What turns the sums into means.
    #[inline(always)]
    pub fn factors(&self) -> [F32; 2] {
        let mut factors = self.totals;
        for half in 0..2 {
            let total = factors[half] + factors[half].swap(1);
            factors[half] = (total + total.swap(2)).quick_inverse();
        }
        factors
    }
}

/// Takes out the scores of the positions that follow each query's own.
#[inline(always)]
fn masked(scores: Sums, start: u32, first: u32) -> Sums {
    routine!(Sums::from_fn(
        #[inline(always)]
        |half, i| {
            let is_later = (own_row(half) + first).less_than(own_column(i) + start);
            is_later.select(f32::NEG_INFINITY, scores.0[half].0[i])
        }
    ))
}
