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
//! through a pipeline that moves on at each barrier:
//!
//! | Phase | Five vector warps | The state warps |
//! |---|---|---|
//! | t | `prepare` q, k, v, the decay and the gate, one each | load S into registers |
//! | t + 1 | | `update` S and store it |
//! | t + 2 | one of them runs `finish`: the norm, the output, the commit | |
//!
//! So the state, which is nearly all of the traffic, is in flight while the small vectors are
//! worked out, and one block keeps an SM's memory path busy. Blocks never wait on each other, and
//! any number of them gives the same bits.
//!
//! # Order of sums
//!
//! Elements are taken in fours. Four number i belongs to class i mod n. Each class adds up its
//! products in rising order, by fused multiply-add from zero, and a balanced tree joins the
//! classes, neighbours first. There are n = 32 classes in Σq², Σk² and Σo², and n = 16 in Dᵀk, Dᵀq
//! and q·k. The convolution starts from its bias and goes from the oldest input to the newest.

mod finish;
mod job;
mod layout;
mod params;
mod prepare;
mod stage;
mod update;
mod variants;

pub use layout::{Layout, Strip};
pub use params::{Decay, Divisor, Gate, MAX_BATCH, Params, Rule};
pub use variants::Variant;

use crate::commit::Ledger;
use crate::simt::{Block, Crew};
use job::Jobs;
use update::StateCrew;

/// Warps that work on the small vectors.
const VECTOR_WARPS: u32 = 5;

/// Phases that a job spends in the pipeline.
const DEPTH: u32 = 3;

/// Runs one block's jobs. `GROUPS`, `TILES` and `TAPS` size register arrays; see [`Variant`].
#[inline(always)]
fn run<const GROUPS: usize, const TILES: usize, const TAPS: usize>(
    block: &mut Block,
    params: &Params,
    layout: Layout,
    state_warps: u32,
) {
    let jobs = Jobs::new(block, params, layout);
    block.while_waiting(
        #[inline(always)]
        |warp| jobs.prefetch_first(warp, VECTOR_WARPS + state_warps),
    );
    let vector_crew = VectorCrew::<TAPS> { jobs, sm: block.sm() };
    let state_crew = StateCrew::<GROUPS, TILES> { jobs, warps: state_warps };
    block.phases(jobs.count() + DEPTH - 1, VECTOR_WARPS, &vector_crew, &state_crew);
}

/// The warps at both ends of the pipeline.
struct VectorCrew<'p, const TAPS: usize> {
    jobs: Jobs<'p>,
    sm: u32,
}

impl<const TAPS: usize> Crew for VectorCrew<'_, TAPS> {
    /// The ledger of the next job, which is read a phase ahead.
    type Registers = Option<Ledger>;

    #[inline(always)]
    fn phase(&self, phase: u32, warp: u32, ahead: &mut Option<Ledger>) {
        if phase < self.jobs.count() {
            let job = self.jobs.get(phase);
            let sound = match warp {
                0..3 => {
                    let bank = ahead.map(|ledger| ledger.bank());
                    let sound = prepare::convolve::<TAPS>(&job, warp, bank);
                    if phase + 1 < self.jobs.count() {
                        *ahead = Some(self.jobs.get(phase + 1).ledger().read());
                    }
                    sound
                }
                3 => prepare::decay(&job),
                _ => prepare::gate(&job),
            };
            job.stage.set_sound(warp, sound.all());
        }
        if warp == VECTOR_WARPS - 1 && phase >= DEPTH - 1 {
            let turn = phase - (DEPTH - 1);
            finish::finish(&self.jobs.get(turn));
            if turn + 1 == self.jobs.count() {
                self.jobs.sign(self.sm);
            }
        }
    }
}
