//! The end of a job: o, its gated RMS norm, and the job's share of the commit.

use super::job::{Job, Jobs, Launch};
use super::stage::Stage;
use super::{DEPTH, MAX_VALUE_DIM};
use crate::simt::{Crew, F32, Mask, PASS, Quad, passes, sqrt};

/// While |u| is below this, adding k·u to a finite number cannot round to infinity, since |k| ≤ 1.
/// And Dᵀk is finite only if all of D is. So checking u checks the whole new state.
pub(super) const MAX_CORRECTION: f32 = (1u128 << 102) as f32;

const MAX_PASSES: usize = (MAX_VALUE_DIM / PASS) as usize;

/// One warp.
pub(super) struct FinishCrew<'p>(pub Jobs<'p>);

/// What is worked out a phase early, because the launch waits for all that `finish` does.
pub(super) struct Pending {
    job: Job,
    qk: f32,
    beta: f32,
    is_sound: bool,
}

impl Crew for FinishCrew<'_> {
    type Registers = Pending;

    #[inline(always)]
    fn warps(&self) -> u32 {
        1
    }

    #[inline(always)]
    fn start(&self, _warp: u32) -> Pending {
        Pending { job: Job { row: 0, head: 0, slot: 0 }, qk: 0.0, beta: 0.0, is_sound: false }
    }

    #[inline(always)]
    fn phase(&self, phase: u32, _warp: u32, pending: &mut Pending) {
        let (jobs, count) = (&self.0, self.0.count());
        if let Some(turn) = phase.checked_sub(DEPTH - 1) {
            let is_sound = !jobs.gives_output() || finish(jobs, &jobs.stage(turn), pending);
            if !is_sound {
                jobs.params.report.fail(pending.job.row);
            }
            let (ledger, (share, shares)) = (jobs.ledger(pending.job), jobs.share(pending.job));
            let commits = matches!(jobs.launch, Launch::Own { .. });
            if commits {
                ledger.arrive(share, shares, is_sound);
            } else if !is_sound {
                ledger.fail();
            }
            if turn + 1 == count {
                if commits {
                    jobs.params.report.sign(jobs.block, jobs.sm);
                }
                return;
            }
        }
        if let Some(turn) = phase.checked_sub(1) {
            let stage = jobs.stage(turn);
            let mut qk = F32::splat(0.0);
            for start in passes(jobs.layout.key_width()) {
                qk = stage.qkv(0).pass(start).load().dot(stage.qkv(1).pass(start).load(), qk);
            }
            let (beta, is_sound) = (stage.beta(), stage.is_sound());
            *pending = Pending { job: jobs.get(turn), qk: qk.sum(), beta, is_sound };
        }
    }
}

/// Writes the output. Returns whether all of the job was finite.
#[inline(always)]
fn finish(jobs: &Jobs, stage: &Stage, pending: &Pending) -> bool {
    let (params, len, width) = (jobs.params, jobs.layout.value_dim, jobs.layout.value_width());
    let output = jobs.head_in(&params.output, pending.job.row, pending.job.head, len);
    let (along_k, along_q) = (stage.sums().part(0, width), stage.sums().part(width, width));

    let mut sound = Mask::splat(pending.is_sound);
    let mut squares = F32::splat(0.0);
    let [mut o, mut gain] = [[Quad::default(); MAX_PASSES]; 2];
    for pass in 0..MAX_PASSES {
        let start = pass as u32 * PASS;
        if start < width {
            let u = (stage.qkv(2).pass(start).load() - along_k.pass(start).load()) * pending.beta;
            sound &= u.is_within(MAX_CORRECTION);
            o[pass] = u.mul_add(pending.qk, along_q.pass(start).load());
            gain[pass] = stage.gain().pass(start).load();
            squares = o[pass].dot(o[pass], squares);
        }
    }
    let squares = squares.sum();
    let inverse_rms = 1.0 / sqrt(squares / len as f32 + params.rule.norm_eps);

    for pass in 0..MAX_PASSES {
        let start = pass as u32 * PASS;
        if start < width {
            let y = o[pass] * inverse_rms * gain[pass];
            output.pass(start).store(y);
            sound &= y.is_within(params.output.dtype.overflow());
        }
    }
    // One vote, so that `ptxas` knows that the lanes branch alike. Where it loses track of that, it does
    // so for all ops of the program kernel, which then spill.
    (sound & Mask::splat(squares.is_finite())).all()
}
