//! A warp's part in filling the stages: 32 routes, and one tile of the matrix.
//!
//! A stage is a sheet with a row for each route of the band, and then for each row of the panel. With two
//! sides, a strip has two tiles of the first and the same two of the second. Past the last tile or stage a
//! warp takes that one again, and past the last route whatever follows. What comes of those is not stored.

use super::job::Job;
use super::weights::Weights;
use super::{BAND, PANEL, ROW_LEN, TILES, WARPS, inputs, stages};
use crate::ops::linear::patches::tile_bytes;
use crate::simt::{Cells, Dtype, Mask, PASS, Span, TILE, lane, specialised};

/// Those that a warp copies.
const ROUTES: u32 = BAND / WARPS;
const _: () = assert!(PANEL == WARPS * TILE);

#[derive(Clone, Copy)]
pub(super) struct Feed<'f> {
    job: &'f Job<'f>,
    warp: u32,
    /// Those of the matrix if they are a constant, and else zero.
    tuned_bits: u32,
    tile: Span<f32>,
    /// Those that it fills first, with routes and with weights.
    cells: [Cells<ROW_LEN>; 2],
}

impl<'f> Feed<'f> {
    #[inline(always)]
    pub fn new(job: &'f Job, warp: u32, tuned_bits: u32) -> Self {
        let (Job { op, cx, run, .. }, own) = (job, warp % TILES as u32);
        let is_up = op.sides == 2 && own >= TILES as u32 / 2;
        let tile =
            job.first_tile(warp / TILES as u32) + if is_up { own - TILES as u32 / 2 } else { own };
        Self {
            job,
            warp,
            tuned_bits,
            tile: tile_bytes(op, cx, run.expert, tile, is_up).cast(),
            cells: [Cells::new(lane() >> 3, lane() & 7).pinned(), Weights::cells().pinned()],
        }
    }

    /// Does its part for a stage, whose `weights` have been loaded, and starts to load those of the next.
    #[inline(always)]
    pub fn fill(&self, weights: &mut Weights, stage: u32) {
        self.fetch(stage);
        self.store(weights, stage);
        self.load(weights, stage + 1);
    }

    /// Starts to copy the routes for a stage.
    #[inline(always)]
    fn fetch(&self, stage: u32) {
        let (job @ Job { op, cx, run, .. }, first) = (self.job, self.warp * ROUTES);
        let place = (stage.min(stages(op) - 1), run.first + first.min(run.routes - 1));
        let (from, active) =
            (inputs(op, cx, place, ROUTES * ROW_LEN), Mask::splat(first < run.routes));
        for four in 0..ROUTES / 4 {
            let (to, cells) = (
                job.stage(stage).below(first + four / 2 * 8),
                self.cells[0].moved(four % 2 * 4, 0),
            );
            to.fetch(cells, from.part(four * PASS, PASS).cast(), lane() * 16, active);
        }
    }

    /// Starts to load the tile's part in a stage.
    #[inline(always)]
    pub fn load(&self, weights: &mut Weights, stage: u32) {
        specialised!(bits = self.bits(), [4, 16, 8, 2, 3, 5, 6] => weights.load(self.job.op, bits, self.tile, stage));
    }

    /// Writes that to the stage.
    #[inline(always)]
    fn store(&self, weights: &Weights, stage: u32) {
        let dtype = if self.tuned_bits == 16 { Dtype::Bf16 } else { self.job.op.layout.dtype };
        let to = self.job.stage(stage).below(BAND + self.warp * TILE);
        specialised!(bits = self.bits(), [4, 16, 8, 2, 3, 5, 6] => for unit in 0..4 {
            weights.store(bits, dtype, unit, to, self.cells[1]);
        });
    }

    #[inline(always)]
    fn bits(&self) -> u32 {
        if self.tuned_bits != 0 { self.tuned_bits } else { self.job.op.layout.bits }
    }
}
