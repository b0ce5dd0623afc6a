//! One run of one panel, stage by stage.
//!
//! After a barrier all warps want shared memory at once, and the tensor cores would stand idle. So a warp
//! loads the factors of each step while it multiplies those of the step before, across the barrier too, and
//! spreads its other accesses between the products.

use super::feed::Feed;
use super::multiply::Run;
use super::weights::Weights;
use super::{BAND, PANEL, ROW_LEN, STRIPS, TILES, WARPS, factors, stages};
use crate::op::Context;
use crate::ops::linear::patches::Outputs;
use crate::ops::linear::{Layout, Linear};
use crate::simt::{
    Dtype, F32, Kept, Quad, Reader, Sheet, Side, Sums, TILE, Tile, await_fetches, lane, own_row,
    routine, specialised,
};

/// Tiles across a stage.
const STEPS: u32 = 2 * ROW_LEN / TILE;

pub(super) struct Job<'j> {
    pub op: &'j Linear,
    pub cx: &'j Context<'j>,
    pub run: Run,
    pub panel: u32,
}

/// What a warp keeps from stage to stage.
#[derive(Clone, Copy)]
struct Registers {
    /// For each of its tiles of routes, the sums with each of its tiles of rows.
    sums: [[Sums; TILES]; TILES],
    /// The factors of the next products.
    routes: [Tile; TILES],
    rows: [Tile; TILES],
    /// For the next stage.
    weights: Weights,
}

impl Registers {
    #[inline(always)]
    fn multiply(&mut self, own: usize) {
        for tile in 0..TILES {
            self.sums[own][tile] =
                self.sums[own][tile].add_product(self.routes[own], self.rows[tile]);
        }
    }
}

impl Job<'_> {
    #[inline(always)]
    pub fn run(&self) {
        let (Layout { bits, dtype, .. }, zeros) = (self.op.layout, [Tile::zeros(); TILES]);
        let sums = [[Sums::default(); TILES]; TILES];
        let mut kept =
            Kept::new(Registers { sums, routes: zeros, rows: zeros, weights: Weights::zeros() });
        let is_tuned = self.run.routes > BAND - TILE
            && matches!((bits, dtype), (4 | 8, _) | (16, Dtype::Bf16));
        specialised!(tuned_bits = if is_tuned { bits } else { 0 }, [4, 16, 8, 0] => self.add_up(&mut kept, tuned_bits));
        for warp in self.cx.block.warps() {
            self.finish(kept.of(warp), warp);
        }
    }

    /// A whole band of a usual format has `tuned_bits`, and a loop without branches.
    #[inline(always)]
    fn add_up(&self, kept: &mut Kept<Registers, { WARPS as usize }>, tuned_bits: u32) {
        let (cx, is_tuned) = (self.cx, tuned_bits != 0);
        let feeds = cx.block.early(
            #[inline(always)]
            |warp| Feed::new(self, warp, tuned_bits),
        );
        for warp in cx.phase() {
            let (feed, weights) = (feeds(warp), &mut kept.of(warp).weights);
            feed.load(weights, 0);
            feed.fetch(0);
            feed.store(weights, 0, 0..4);
            feed.load(weights, 1);
            await_fetches::<0>();
        }
        let (left, right) = (Reader::new(Side::Left, false), Reader::new(Side::Right, false));
        for stage in 0..stages(self.op) {
            for warp in cx.phase() {
                let (feed, all, next) = (feeds(warp), kept.of(warp), stage + 1);
                let count = if is_tuned { TILES as u32 } else { self.route_tiles(warp) };
                let routes = self.stage(stage).below(first_route_tile(warp) * TILE);
                let strip = self.stage(stage).below(BAND + warp % STRIPS * TILES as u32 * TILE);
                for step in 0..STEPS {
                    let mut rows = all.rows;
                    for own in 0..TILES {
                        if count > 0 {
                            rows[own] = right.tile(strip, own as u32, step);
                        }
                        if (own as u32) < count {
                            all.multiply(own);
                            all.routes[own] = left.tile(routes, own as u32, step);
                        }
                        match (step, own, is_tuned) {
                            (0, 0, _) => feed.fetch(next),
                            (1, _, true) => feed.store(&all.weights, next, own..own + 1),
                            (1, 3, false) => feed.store(&all.weights, next, 0..4),
                            (2, 0, _) => feed.load(&mut all.weights, next + 1),
                            _ => {}
                        }
                    }
                    all.rows = rows;
                }
                await_fetches::<0>();
            }
        }
    }

    #[inline(always)]
    fn finish(&self, all: &mut Registers, warp: u32) {
        let (&Self { op, cx, ref run, .. }, tile) = (self, self.first_tile(warp % STRIPS));
        for own in 0..TILES {
            all.multiply(own);
        }
        for own in 0..TILES {
            let first = (first_route_tile(warp) + own as u32) * TILE;
            if first < run.routes && tile < op.tiles.get() {
                let routes = (run.first + first, TILE.min(run.routes - first));
                let outputs =
                    Outputs { op, cx, expert: run.expert, routes, tile, column: (lane() & 3) * 4 };
                routine!(finish_tiles(&outputs, &all.sums[own]));
            }
        }
    }

    /// Those of the run from a warp's first on.
    #[inline(always)]
    fn route_tiles(&self, warp: u32) -> u32 {
        self.run.routes.div_ceil(TILE).saturating_sub(first_route_tile(warp))
    }

    /// A strip's first tile in the matrix, which may lie past its end.
    #[inline(always)]
    pub fn first_tile(&self, strip: u32) -> u32 {
        (self.panel * STRIPS + strip) * (TILES as u32 >> (self.op.sides - 1))
    }

    /// Stages take turns in two places.
    #[inline(always)]
    pub fn stage(&self, number: u32) -> Sheet<ROW_LEN> {
        let len = (BAND + PANEL) * ROW_LEN;
        Sheet(self.cx.shared.part(number % 2 * len, len))
    }
}

/// A warp's first, in the run.
#[inline(always)]
fn first_route_tile(warp: u32) -> u32 {
    warp / STRIPS * TILES as u32
}

#[inline(always)]
fn finish_tiles(outputs: &Outputs<{ 2 * TILES }>, sums: &[Sums; TILES]) {
    let (&Outputs { op, cx, routes, .. }, residuals) = (outputs, outputs.residuals());
    let (factors, mut y) = (factors(op, cx, routes.0, routes.1), [Quad::default(); 2 * TILES]);
    for half in 0..2 {
        let factor = F32::from_bits(factors.pick(own_row(half)));
        for tile in 0..TILES {
            y[2 * tile + half] = sums[tile].0[half] * factor;
        }
    }
    outputs.finish(
        y,
        residuals,
        #[inline(always)]
        |gate, up| op.gating.apply_quickly(gate, up),
    );
}
