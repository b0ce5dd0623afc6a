//! The fused decode step of the delta rule: KDA and Gated DeltaNet.
//!
//! For one token and one value head, with a state S of K rows by V columns:
//!
//! ```text
//! q, k, v = silu(convolution of the raw q, k, v)
//! q = q / √(Σq² + 1e-6) / √K          k = k / √(Σk² + 1e-6)
//! a = exp(−exp(A_log)·softplus(g + dt_bias)),  or exp(L·σ(exp(A_log)·(g + dt_bias)))
//! D = diag(a)·S                       u = σ(beta)·(v − Dᵀk)
//! S = D + k·uᵀ                        o = Dᵀq + (q·k)·u
//! output = o / √(mean(o²) + eps) · (weight · gate(z))
//! ```
//!
//! # Work split
//!
//! A job is one head of one row of the batch. A block takes every n-th job, and passes its jobs
//! through a pipeline of specialised warps that moves on at each barrier:
//!
//! | Phase | `convolve`, 3 warps | `gates`, 2 warps | `update`, up to 8 | `finish`, 1 warp |
//! |---|---|---|---|---|
//! | t − 1 | start their loads | start their loads | | |
//! | t | q, k and v | a, β and the gate | S starts to arrive | |
//! | t + 1 | | | Dᵀk, Dᵀq, the new S | q·k |
//! | t + 2 | | | | o, its norm, the commit |
//!
//! So the state, which is nearly all of the traffic, is in flight while the small vectors are
//! worked out, and one block keeps an SM's memory path busy. Blocks never wait on each other, and
//! any number of them gives the same bits.
//!
//! An SM stores at half the rate at which it loads. So when there are far more SMs than jobs, a job
//! gets several blocks: one reads all of S and gives the output, and its writers each read, update
//! and store a share of S. They repeat a little work and exchange nothing.
//!
//! Many tokens of one sequence have a split of their own (`prefill`), and a mode that gives up these bits
//! for speed (`fast`).
//!
//! # Order of sums
//!
//! Elements are taken in fours. Four number i belongs to class i mod n. Each class adds up its
//! products in rising order, by fused multiply-add from zero, and a balanced tree joins the
//! classes, neighbours first. There are n = 16 classes in Dᵀk and Dᵀq, and n = 32 in the other
//! sums. The convolution starts from its bias and goes from the oldest input to the newest.

mod convolve;
pub(crate) mod fast;
mod finish;
mod gates;
mod job;
mod layout;
#[cfg(not(target_arch = "nvptx64"))]
pub(crate) mod native;
mod op;
mod params;
pub(crate) mod prefill;
mod prepare;
mod stage;
mod tile;
mod update;
mod variants;

pub use layout::{Layout, MAX_KEY_DIM, MAX_TAPS, MAX_VALUE_DIM, Strip, TILE_COLUMNS};
pub use op::Step;
pub use params::{Decay, Divisor, Gate, MAX_BATCH, Params, Rule, Split};
pub use variants::Variant;

use crate::simt::{Block, Crew, Work};
use convolve::Convolve;
use finish::FinishCrew;
use gates::{Decays, Gains};
use job::{Jobs, Launch};
use prepare::{Prepare, PrepareCrew};
use update::StateCrew;

/// Warps in all crews but the state's.
const VECTOR_WARPS: u32 = 6;

/// Phases for which a job holds its shared memory.
const DEPTH: u32 = 3;

impl Work<Block> for Jobs<'_> {
    #[inline(always)]
    fn work(&self, block: &Block) {
        let jobs = *self;
        if let Launch::Program { cx, .. } = jobs.launch {
            for warp in block.warps() {
                anticipate(&jobs, warp);
            }
            cx.await_inputs();
        }
        // Warps branch off in this order, so those that everything waits for come first.
        let rest = (PrepareCrew(jobs, Gains), (PrepareCrew(jobs, Decays), (Idle(jobs), ())));
        let crews = (StateCrew(jobs), (PrepareCrew(jobs, Convolve), (FinishCrew(jobs), rest)));
        block.phases(jobs.count() + DEPTH - 1, crews);
    }
}

/// What a program's block can do while the ops ahead are still running.
#[inline(always)]
fn anticipate(jobs: &Jobs, warp: u32) {
    match warp.checked_sub(jobs.state_warps) {
        None => StateCrew(*jobs).fetch_first(warp),
        Some(part @ 0..Convolve::WARPS) => Convolve::prefetch(jobs, part),
        Some(Convolve::WARPS) => {
            Decays::prefetch(jobs, 0);
            Gains::prefetch(jobs, 0);
        }
        Some(_) => {}
    }
}

/// The warps of a program's block that the step has no use for. They only pass the barriers.
struct Idle<'p>(Jobs<'p>);

impl Crew for Idle<'_> {
    type Registers = ();

    #[inline(always)]
    fn warps(&self) -> u32 {
        if matches!(self.0.launch, Launch::Own { .. }) { 0 } else { crate::op::MAX_WARPS }
    }

    #[inline(always)]
    fn start(&self, _warp: u32) {}

    #[inline(always)]
    fn phase(&self, _phase: u32, _warp: u32, (): &mut ()) {}
}

/// What the crews keep between phases on the CPU executor.
#[cfg(not(target_arch = "nvptx64"))]
const fn register_bytes(state_warps: u32) -> usize {
    use crate::simt::register_bytes;
    register_bytes::<PrepareCrew<Convolve>>(Convolve::WARPS)
        + register_bytes::<StateCrew>(state_warps)
        + register_bytes::<PrepareCrew<Decays>>(Decays::WARPS)
        + register_bytes::<PrepareCrew<Gains>>(Gains::WARPS)
        + register_bytes::<FinishCrew>(1)
}
