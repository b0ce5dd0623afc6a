//! One run of one panel, stage by stage.
//!
//! After a barrier all warps want shared memory at once, and the tensor cores would stand idle. So a warp
//! loads the factors of each step while it multiplies those of the step before, across the barrier too. The two
//! warps of a scheduler fill the next stage at different times, and each multiplies while the other does that.

use super::feed::Feed;
use super::finish::{AllSums, Finish};
use super::multiply::Run;
use super::weights::Weights;
use super::{BAND, PANEL, ROW_LEN, SIDE, STRIPS, TILES, WARPS, stages};
use crate::op::Context;
use crate::ops::linear::{Layout, Linear};
use crate::simt::{Dtype, Kept, Reader, Sheet, Side, Sums, TILE, Tile, await_fetches, specialised};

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
    sums: AllSums,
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
        let is_usual = matches!((bits, dtype), (4 | 8, _) | (16, Dtype::Bf16));
        let is_tuned = is_usual && self.run.routes > SIDE;
        specialised!(tuned_bits = if is_tuned { bits } else { 0 }, [4, 16, 8, 0] => self.add_up(&mut kept, tuned_bits));
        for warp in self.cx.phase() {
            self.finish(kept.of(warp), warp);
        }
    }

    /// A long run in a usual format has `tuned_bits`, and a loop that does not ask for the format. Nor does it ask
    /// whether a warp has routes, which costs a full band more than it saves a short one.
    #[inline(always)]
    fn add_up(&self, kept: &mut Kept<Registers, { WARPS as usize }>, tuned_bits: u32) {
        let cx = self.cx;
        let feeds = cx.block.early(
            #[inline(always)]
            |warp| Feed::new(self, warp, tuned_bits),
        );
        for warp in cx.phase() {
            let (feed, weights) = (feeds(warp), &mut kept.of(warp).weights);
            feed.load(weights, 0);
            feed.fill(weights, 0);
            await_fetches::<0>();
        }
        let readers = [Reader::new(Side::Left, false), Reader::new(Side::Right, false)];
        for stage in 0..stages(self.op) {
            for warp in cx.phase() {
                let (feed, all) = (feeds(warp), kept.of(warp));
                if tuned_bits != 0 || first_route(warp) < self.run.routes {
                    self.multiply(all, &feed, &readers, stage, warp);
                } else {
                    feed.fill(&mut all.weights, stage + 1);
                }
                await_fetches::<0>();
            }
        }
    }

    /// One stage, but for its last step, while the next is filled.
    #[inline(always)]
    fn multiply(
        &self,
        all: &mut Registers,
        feed: &Feed,
        [left, right]: &[Reader<ROW_LEN>; 2],
        stage: u32,
        warp: u32,
    ) {
        let routes = self.stage(stage).below(first_route(warp));
        let strip = self.stage(stage).below(BAND + warp % STRIPS * SIDE);
        for step in 0..STEPS {
            let mut rows = all.rows;
            for own in 0..TILES {
                rows[own] = right.tile(strip, own as u32, step);
                all.multiply(own);
                all.routes[own] = left.tile(routes, own as u32, step);
                if matches!((step, own, warp < WARPS / 2), (0, 0, false) | (1, 3, true)) {
                    feed.fill(&mut all.weights, stage + 1);
                }
            }
            all.rows = rows;
        }
    }

    #[inline(always)]
    fn finish(&self, all: &mut Registers, warp: u32) {
        let (&Self { op, cx, ref run, .. }, tile, first) =
            (self, self.first_tile(warp % STRIPS), first_route(warp));
        if first < run.routes && tile < op.tiles.get() {
            for own in 0..TILES {
                all.multiply(own);
            }
            let routes = (run.first + first, SIDE.min(run.routes - first));
            Finish { op, cx, expert: run.expert, routes, tile }.write(&mut all.sums);
        }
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
fn first_route(warp: u32) -> u32 {
    warp / STRIPS * SIDE
}
