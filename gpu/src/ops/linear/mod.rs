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
//! at a time, about 4 KiB (`pieces`), multiplies it with every route (`lanes`, `tiles`), and leaves the sums in
//! shared memory (`products`). So warps need nothing from each other, and there is work for all of them
//! in a matrix of any shape. Last, the segments' sums are added up and the outputs finished (`outputs`).
//!
//! What does not fit in shared memory is cut up: the segments into panels, and the tiles into rounds.
//!
//! Decoding takes shorter ways through the same source (`tuned`). Many tokens of one sequence have a
//! split of their own (`prefill`), and a mode that gives up these bits for speed (`fast`).
//!
//! # Order of sums
//!
//! A segment is 512 inputs at up to 4 bits, 256 at up to 8, and 128 for floats. Within one, chunk i
//! belongs to class i mod 4. Each class adds up its terms in rising order, by fused multiply-add from
//! zero, and a balanced tree joins the four, neighbours first. Any second terms are summed in the same
//! way, and added to that. The segments' sums are added to zero in rising order.

pub(crate) mod fast;
mod inputs;
mod job;
mod lanes;
mod layout;
#[cfg(not(target_arch = "nvptx64"))]
pub(crate) mod native;
mod outputs;
pub(crate) mod patches;
mod pieces;
pub(crate) mod prefill;
mod products;
mod rounding;
mod run;
mod tiles;
mod tiling;
mod tuned;
mod weights;

pub use layout::{CHUNK, GROUP_BYTES, Layout, TILE_ROWS};
pub use tiling::Sizes;

use super::{Gating, Settings};
use crate::op::{Context, Count, MAX_WARPS, Op, Wait};
use crate::program::enter;
use crate::simt::{Work, perform};
use job::Job;
use run::Run;
use tiling::MAX_RUN;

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
}

/// The op for any launch.
struct General<'g>(&'g Linear);

impl Work<Context<'_>> for General<'_> {
    /// A task is one tile of one route, though a block takes a tile for a whole run.
    #[inline(always)]
    fn work(&self, cx: &Context) {
        let op = self.0;
        if cx.has(IDS) {
            cx.await_inputs();
            if !cx.has_inputs() {
                return;
            }
        }
        let mut tasks = cx.share.of(cx.rows() * op.routes.get() * op.tiles.get());
        while !tasks.is_empty() {
            let run = Run::new(op, cx, tasks.clone());
            tasks.start = run.next_task;
            if run.expert >= op.experts {
                run.fail_all(op, cx);
            } else if !run.tiles.is_empty() {
                map(&Job::new(op, cx, run, None));
            }
        }
    }
}

#[inline(always)]
fn map(job: &Job) {
    job.prefetch_vectors();
    job.prefetch_weights();
    job.cx.await_inputs();
    let (first_tile, mut round) = (job.run.tiles.start, job.round(job.run.tiles.start, 0));
    while !round.tiles.is_empty() {
        let is_first = round.tiles.start == first_tile;
        if is_first || job.tiling.cuts.panel_segments < job.op.sizes.segments {
            inputs::place(job, &round.panel, is_first && round.panel.start == 0);
        }
        products::multiply(job, &round);
        outputs::add_up(job, &round, outputs::start(job, &round));
        round = if job.ends_rows(&round) {
            job.round(round.tiles.end, 0)
        } else {
            job.round(round.tiles.start, round.panel.end)
        };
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

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let Wait::Stage(gate) = cx.wait else { return perform(&General(self), cx) };
        if tuned::run(self, cx, gate) {
            return;
        }
        // A function of its own, so that the way to the tuned ones stays short.
        gate.lend(|ticket| {
            enter(
                cx.block,
                ticket,
                0,
                #[inline(always)]
                |settings, cx, _| {
                    let Settings::Linear(op) = settings else { return };
                    perform(&General(op), cx);
                },
            )
        });
    }
}
