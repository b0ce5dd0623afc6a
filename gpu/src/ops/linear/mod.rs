//! A linear map, with what comes before and after it.
//!
//! ```text
//! x = x / √(mean(x²) + eps) · (weight + shift)         optional
//! y = W·x + bias
//! y = gating(y, U·x + up_bias)                         optional
//! output = y + residual
//! ```
//!
//! A quantised weight is scale·code + bias. Each chunk of 32 inputs is then rounded to 16-bit
//! integers n, in steps of its largest magnitude over 32,512, and adds step·(scale·Σ code·n +
//! bias·Σ n). Those two sums are integers, and so exact in any order.
//!
//! An outlier would leave the rest of its chunk few bits. So if four of the fours in 128 inputs are
//! below 1/64 of their chunk's largest, what the rounding left of each of those chunks is rounded
//! likewise, and adds a second term.
//!
//! With experts, a row has several routes, and each names its own W, U and biases. Without ids, route
//! h takes matrix h of the stack.
//!
//! # Work split
//!
//! A block takes whole tiles of 16 outputs, for a run of up to 16 routes that share their weights.
//! It puts the run's inputs in shared memory (`inputs`). Each warp then loads one segment of one tile
//! at a time, about 4 KiB, multiplies it with every route, and leaves the sums in shared memory
//! (`products`). So warps need nothing from each other, and there is work for all of them in a matrix
//! of any shape. Last, the segments' sums are added up and the outputs finished (`outputs`).
//!
//! What does not fit in shared memory is cut up: the segments into panels, and the tiles into rounds.
//!
//! # Order of sums
//!
//! A segment is 512 inputs at up to 4 bits, 256 at up to 8, and 128 for floats. Within one, chunk i
//! belongs to class i mod 4. Each class adds up its terms in rising order, by fused multiply-add from
//! zero, and a balanced tree joins the four, neighbours first. Any second terms are summed in the same
//! way, and added to that. The segments' sums are added to zero in rising order.

mod inputs;
mod layout;
mod outputs;
mod products;
mod run;
mod tiling;

pub use layout::{CHUNK, GROUP_BYTES, Layout, TILE_ROWS};
pub use tiling::Sizes;

use core::hint::cold_path;

use super::Gating;
use crate::op::{Context, Count, MAX_WARPS, Op};
use run::Run;
use tiling::{MAX_RUN, PREFETCH_BYTES, Tiling};

const X: u32 = 0;
const MATRIX: u32 = 1;
const UP_MATRIX: u32 = 2;
const NORM_WEIGHT: u32 = 3;
const IDS: u32 = 4;
const OWNERS: u32 = 5;
const BIAS: u32 = 6;
const UP_BIAS: u32 = 7;
const RESIDUAL: u32 = 8;
const OUTPUT: u32 = 9;

/// The settings of a linear map.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Linear {
    /// Of W, and of U.
    pub layout: Layout,
    /// The layout's tiles.
    pub tiles: Count,
    /// Routes of each row: one without experts.
    pub routes: Count,
    /// From one route's inputs in a row to the next one's: zero if they share them.
    pub route_step: u32,
    /// Matrices in the stack.
    pub experts: u32,
    /// Two with gating, and one without.
    pub sides: u32,
    /// What follows from the layout and the sides.
    pub sizes: Sizes,
    /// The norm's epsilon.
    pub eps: f32,
    /// Added to the norm's weight.
    pub shift: f32,
    /// The activation, if there are two sides.
    pub gating: Gating,
}

impl Linear {
    pub(super) const fn shared_len(&self) -> u32 {
        self.sizes.shared_len()
    }

    /// Has the L2 cache fetch the start of a run's weights, and ahead of them its small vectors.
    #[inline(always)]
    fn fetch(&self, cx: &Context, run: &Run, warp: u32) {
        if warp == 0 {
            run.inputs(self, cx, 0).prefetch();
            cx.flat::<u8>(NORM_WEIGHT).prefetch();
        }
        let tile_bytes = self.sizes.tile_bytes;
        let start =
            u64::from(run.expert * self.tiles.get() + run.tiles.start) * u64::from(tile_bytes);
        let bytes = (run.tiles.end - run.tiles.start).saturating_mul(tile_bytes);
        let bytes = bytes.min(PREFETCH_BYTES >> (self.sides - 1));
        cx.flat::<u8>(MATRIX).part(start, bytes).prefetch_among(warp, cx.warps);
        if self.sides == 2 {
            cx.flat::<u8>(UP_MATRIX).part(start, bytes).prefetch_among(warp, cx.warps);
        }
        if warp == 1 {
            outputs::prefetch(self, cx, run);
        }
    }

    #[inline(always)]
    fn map(&self, cx: &Context, run: &Run) {
        for warp in cx.block.warps() {
            self.fetch(cx, run, warp);
        }
        let (tiling, segments) = (Tiling::new(self, cx.shared, run.routes), self.sizes.segments);
        cx.await_inputs();
        if cx.has(NORM_WEIGHT) {
            inputs::sum_squares(self, cx, run, &tiling);
        }
        let (mut first_tile, mut first) = (run.tiles.start, 0);
        loop {
            let tiles = first_tile..run.tiles.end.min(first_tile + tiling.cuts.round_tiles);
            let panel = first..segments.min(first + tiling.cuts.panel_segments);
            if first_tile == run.tiles.start || tiling.cuts.panel_segments < segments {
                inputs::place(self, cx, run, &tiling, &panel);
            }
            products::multiply(self, cx, run, &tiling, &tiles, &panel);
            outputs::add_up(self, cx, run, &tiling, &tiles, &panel);
            (first_tile, first) =
                if panel.end < segments { (first_tile, panel.end) } else { (tiles.end, 0) };
            if first_tile == run.tiles.end {
                break;
            }
        }
    }
}

impl Op for Linear {
    const WARPS: u32 = MAX_WARPS;
    const AWAITS_INPUTS: bool = true;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        let rows = sequences * tokens;
        let runs = if self.experts > 1 { rows * self.routes.get() } else { rows.div_ceil(MAX_RUN) };
        // A small map is not worth a block for each tile.
        let segments = self.tiles.get() * self.sides * self.sizes.segments;
        runs.saturating_mul(self.tiles.get().min(segments.div_ceil(Self::WARPS / 4)))
    }

    /// A task is one tile of one route, though a block takes a tile for a whole run.
    #[inline(always)]
    fn run(&self, cx: &Context) {
        let mut tasks = cx.share.of(cx.rows() * self.routes.get() * self.tiles.get());
        if cx.has(IDS) {
            cx.await_inputs();
            if !cx.has_inputs() {
                return;
            }
        }
        while !tasks.is_empty() {
            let run = Run::new(self, cx, tasks.clone());
            tasks.start = run.next_task;
            if run.expert >= self.experts {
                cold_path();
                for warp in cx.phase() {
                    for route in cx.turns(0..run.routes, warp) {
                        run.fail(self, cx, route);
                    }
                }
            } else if !run.tiles.is_empty() {
                self.map(cx, &run);
            }
        }
    }
}
