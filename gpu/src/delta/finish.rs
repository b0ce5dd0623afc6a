//! The last phase of a job: the gated RMS norm, the output, and the head's share of the commit.

use super::job::Job;
use crate::simt::{F32, Mask, passes, sqrt};

/// One warp's work.
#[inline(always)]
pub(super) fn finish(job: &Job) {
    let (layout, params, stage) = (&job.layout, job.params, &job.stage);
    let mut squares = F32::splat(0.0);
    for start in passes(layout.value_width()) {
        let o = stage.o().pass(start).load();
        squares = o.dot(o, squares);
    }
    let squares = squares.sum();
    let inverse_rms = 1.0 / sqrt(squares / layout.value_dim as f32 + params.rule.norm_eps);

    let output = params.output.part(job.row, job.head * layout.value_dim, layout.value_dim);
    let mut sound = Mask::splat(stage.is_sound() & squares.is_finite());
    for start in passes(layout.value_width()) {
        let y = stage.o().pass(start).load() * inverse_rms * stage.gain().pass(start).load();
        sound &= y.is_within(params.output.dtype.overflow());
        output.pass(start).store(y);
    }

    let sound = sound.all();
    if !sound {
        params.report.fail(job.row);
    }
    job.ledger().arrive(job.head, layout.value_heads, sound);
}
