//! What a slot remembers: its record, its snapshots, and the flight recorder.

use std::ffi::c_void;

use deltastep::SlotStatus;

use crate::op::{self, DeltastepOp, Op, either};
use crate::raw;
use crate::status::{DeltastepStatus, Failure};
use crate::step::DeltastepStepWeights;

/// What has happened to a slot since it was last reset.
#[repr(C)]
pub struct DeltastepSlotStatus {
    /// Steps that committed, and were not undone.
    pub steps: u64,
    /// Steps that met a value that was not finite, or a full cache.
    pub failures: u64,
    pub last_step_failed: bool,
    pub cache_was_full: bool,
    pub reserved: [u64; 4],
}

/// Reads a slot's record.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_slot_status(
    op: *mut DeltastepOp,
    slot: usize,
    out: *mut DeltastepSlotStatus,
) -> DeltastepStatus {
    let describe = |SlotStatus { steps, failures, last_step_failed, cache_was_full, .. }| {
        DeltastepSlotStatus { steps, failures, last_step_failed, cache_was_full, reserved: [0; 4] }
    };
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            raw::give("out", out, || Ok(describe(either!(op, it => it.status(slot))?)))
        })
    }
}

/// Starts a new sequence in a slot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_reset(op: *mut DeltastepOp, slot: usize) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe { op::with(op, |op| Ok(either!(op, it => it.reset(slot))?)) }
}

/// Reverts a slot's last step. That works once, and only straight after a step that committed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_undo(op: *mut DeltastepOp, slot: usize) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe { op::with(op, |op| Ok(either!(op, it => it.undo(slot))?)) }
}

/// Makes slot `to` go on from where `from` is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_fork(
    op: *mut DeltastepOp,
    from: usize,
    to: usize,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe { op::with(op, |op| Ok(either!(op, it => it.fork(from, to))?)) }
}

/// Writes all that a slot remembers to `bytes`, and gives its length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_snapshot(
    op: *mut DeltastepOp,
    slot: usize,
    bytes: *mut c_void,
    len: usize,
    written: *mut usize,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let bytes = raw::many_mut("bytes", bytes.cast(), len)?;
            raw::give("written", written, || Ok(either!(op, it => it.snapshot(slot, bytes))?))
        })
    }
}

/// Makes a slot go on from a snapshot of the same model, which any device may have taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_restore(
    op: *mut DeltastepOp,
    slot: usize,
    bytes: *const c_void,
    len: usize,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let bytes = raw::many("bytes", bytes.cast(), len)?;
            Ok(either!(op, it => it.restore(slot, bytes))?)
        })
    }
}

/// Starts a flight recorder for a slot, in `memory`, which is lent until it stops or the op is closed.
/// Between calls those bytes may be read, and are a dump for `deltastep replay`. A step needs its
/// `weights` again, and a model takes null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_record(
    op: *mut DeltastepOp,
    slot: usize,
    weights: *const DeltastepStepWeights,
    memory: *mut c_void,
    memory_bytes: usize,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let is_reused = either!(&*op, it => it.recording()).is_some_and(|old| {
                let (old, start) = (old.as_ptr_range(), memory.addr());
                start < old.end.addr() && old.start.addr() < start.saturating_add(memory_bytes)
            });
            if is_reused {
                return Err(Failure::Argument(
                    "memory",
                    "is still lent; stop that recording first",
                ));
            }
            let memory: &mut [u8] = raw::many_mut("memory", memory.cast(), memory_bytes)?;
            Ok(match op {
                Op::Step(step, _) => {
                    step.record(slot, memory, &DeltastepStepWeights::get(weights)?)
                }
                Op::Model(model) if weights.is_null() => model.record(slot, memory),
                Op::Model(_) => {
                    return Err(Failure::Argument("weights", "must be null for a model"));
                }
            }?)
        })
    }
}

/// Stops the flight recorder, if one runs. Its memory keeps the dump.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_stop_recording(op: *mut DeltastepOp) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe { op::with(op, |op| Ok(either!(op, it => it.stop_recording()).map(drop)?)) }
}
