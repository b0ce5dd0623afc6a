//! What the warps that turn raw inputs into a job's vectors have in common.
//!
//! Each works through its vector in passes of 128, and after a pass starts the loads of the next.
//! After a job's last pass that is the next job's first, whose loads stay in flight across the
//! barrier. Issued after it, they would queue behind the state's traffic and hold up the block.

use super::job::Jobs;
use crate::simt::{Crew, Mask, PASS, STARTS_EARLY, await_launch_ahead, passes};

/// One pass of one warp's vector in one job.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub warp: u32,
    pub turn: u32,
    pub start: u32,
}

/// One kind of vector.
pub(super) trait Prepare {
    /// One warp for each vector of this kind.
    const WARPS: u32;
    /// The number of the first warp's verdict in a stage.
    const VERDICT: u32;

    /// What a pass reads, on its way from memory.
    type Loaded;

    /// The width of a warp's vector.
    fn width(jobs: &Jobs, warp: u32) -> u32;

    /// Has the L2 cache fetch what the first job reads.
    fn prefetch(jobs: &Jobs, warp: u32);

    /// `before` is what the pass before this one read, unless this is the block's first.
    fn load(jobs: &Jobs, pass: Pass, before: Option<&Self::Loaded>) -> Self::Loaded;

    /// Writes the pass to the stage. An activation can hide an infinity, so this also returns
    /// whether all that went into one was finite.
    fn work(jobs: &Jobs, pass: Pass, loaded: &mut Self::Loaded) -> Mask;
}

pub(super) struct PrepareCrew<'p, P>(pub Jobs<'p>, pub P);

impl<P: Prepare> Crew for PrepareCrew<'_, P> {
    type Registers = P::Loaded;

    #[inline(always)]
    fn warps(&self) -> u32 {
        P::WARPS
    }

    #[inline(always)]
    fn start(&self, warp: u32) -> P::Loaded {
        if STARTS_EARLY {
            P::prefetch(&self.0, warp);
            await_launch_ahead();
        }
        P::load(&self.0, Pass { warp, turn: 0, start: 0 }, None)
    }

    #[inline(always)]
    fn phase(&self, turn: u32, warp: u32, loaded: &mut P::Loaded) {
        let jobs = &self.0;
        if turn >= jobs.count() {
            return;
        }
        let width = P::width(jobs, warp);
        let mut sound = Mask::splat(true);
        for start in passes(width) {
            let pass = Pass { warp, turn, start };
            sound &= P::work(jobs, pass, loaded);
            let mut next = Pass { start: start + PASS, ..pass };
            if next.start >= width {
                jobs.stage(turn).set_verdict(P::VERDICT + warp, sound);
                next = Pass { warp, turn: turn + 1, start: 0 };
            }
            if next.turn < jobs.count() {
                *loaded = P::load(jobs, next, Some(loaded));
            }
        }
    }
}
