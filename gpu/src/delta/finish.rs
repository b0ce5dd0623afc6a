//! The end of a job: o, its gated RMS norm, and the job's share of the commit.

use super::job::{Job, Jobs, Launch};
use super::stage::Stage;
use super::{DEPTH, MAX_VALUE_DIM, Rule};
use crate::simt::{Crew, Elements, F32, FloatView, Mask, PASS, Quad, passes, sqrt};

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
            let qk = products(stage.qkv(0), stage.qkv(1));
            let (beta, is_sound) = (stage.beta(), stage.is_sound());
            *pending = Pending { job: jobs.get(turn), qk: qk.sum(), beta, is_sound };
        }
    }
}

/// Writes the output. Returns whether all of the job was finite.
#[inline(always)]
fn finish(jobs: &Jobs, stage: &Stage, pending: &Pending) -> bool {
    let Pending { job, qk, beta, is_sound } = *pending;
    let output = jobs.head_in(&jobs.params.output, job.row, job.head, jobs.layout.value_dim);
    let head = Head { v: stage.qkv(2), gain: stage.gain(), sums: stage.sums(), qk, beta };
    head.finish(&jobs.params.rule, output, Mask::splat(is_sound))
}

/// Each lane's share of q·k.
#[inline(always)]
pub(super) fn products<V: FloatView>(q: V, k: V) -> F32 {
    let mut qk = F32::splat(0.0);
    for start in passes(q.len()) {
        qk = q.pass(start).load().dot(k.pass(start).load(), qk);
    }
    qk
}

/// What one head's output for one token follows from.
pub(super) struct Head<V> {
    pub v: V,
    /// The norm's weight times the gate.
    pub gain: V,
    /// Dᵀk and then Dᵀq.
    pub sums: V,
    pub qk: f32,
    pub beta: f32,
}

impl<V: FloatView> Head<V> {
    /// Writes the output. Returns whether all was finite, and `sound` before.
    #[inline(always)]
    pub fn finish(&self, rule: &Rule, output: Elements, mut sound: Mask) -> bool {
        let (len, width) = (output.len(), self.v.len());
        let (along_k, along_q) = (self.sums.part(0, width), self.sums.part(width, width));

        let mut squares = F32::splat(0.0);
        let [mut o, mut gain] = [[Quad::default(); MAX_PASSES]; 2];
        for pass in 0..MAX_PASSES {
            let start = pass as u32 * PASS;
            if start < width {
                let u = (self.v.pass(start).load() - along_k.pass(start).load()) * self.beta;
                sound &= u.is_within(MAX_CORRECTION);
                o[pass] = u.mul_add(self.qk, along_q.pass(start).load());
                gain[pass] = self.gain.pass(start).load();
                squares = o[pass].dot(o[pass], squares);
            }
        }
        let squares = squares.sum();
        let inverse_rms = 1.0 / sqrt(squares / len as f32 + rule.norm_eps);

        for pass in 0..MAX_PASSES {
            let start = pass as u32 * PASS;
            if start < width {
                let y = o[pass] * inverse_rms * gain[pass];
                output.pass(start).store(y);
                sound &= y.is_within(output.dtype().overflow());
            }
        }
        // One vote, so that `ptxas` knows that the lanes branch alike. Where it loses track of that, it
        // does so for all ops of the program kernel, which then spill.
        (sound & Mask::splat(squares.is_finite())).all()
    }
}
