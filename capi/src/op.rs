//! The handle of a step or a model.

use std::ffi::c_void;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, TryLockError};

use deltastep::{DeltaStep, Device, Dtype, Model};

use crate::device::DeltastepDevice;
use crate::raw::{self, Handle};
use crate::status::{DeltastepStatus, Failure, call};

/// A model or a single step on a device, with the state of each of its slots.
pub struct DeltastepOp {
    op: Mutex<Op>,
    device: &'static DeltastepDevice,
}

impl Handle for DeltastepOp {
    const NAME: &'static str = "op";
    const TAG: [u8; 8] = *b"ds____op";
}

#[expect(clippy::large_enum_variant, reason = "there is no heap to box either in")]
pub enum Op {
    /// With the type of its output.
    Step(DeltaStep<'static>, Dtype),
    Model(Model<'static>),
}

/// Evaluates one expression with `$it` as either kind of op.
macro_rules! either {
    ($op:expr, $it:ident => $body:expr) => {
        match $op {
            $crate::op::Op::Step($it, _) => $body,
            $crate::op::Op::Model($it) => $body,
        }
    };
}
pub(crate) use either;

const IN_USE: Failure = Failure::Other(DeltastepStatus::InUse, "another thread is using the op");

impl Op {
    pub fn model(&mut self) -> Result<&mut Model<'static>, Failure> {
        match self {
            Self::Model(model) => Ok(model),
            Self::Step(..) => {
                Err(Failure::Other(DeltastepStatus::Unsupported, "the op is a step, and no model"))
            }
        }
    }
}

/// Opens the op that `make` sets up.
///
/// # Safety
///
/// The header's contract.
pub unsafe fn open(
    device: *const DeltastepDevice,
    memory: (*mut c_void, usize),
    out: *mut *mut DeltastepOp,
    make: impl FnOnce(&'static Device, &'static mut [u8]) -> Result<Op, Failure>,
) -> DeltastepStatus {
    // SAFETY: the caller's contract. The count keeps the device open for as long as the op is.
    call(|| unsafe {
        raw::open(memory, out, |arena| {
            let device = raw::opened(device)?;
            let op = Mutex::new(make(&device.device, arena)?);
            device.ops.fetch_add(1, Ordering::Relaxed);
            Ok(DeltastepOp { op, device })
        })
    })
}

/// The body of a function that takes an op. It never waits for another thread.
///
/// # Safety
///
/// The header's contract.
pub unsafe fn with(
    handle: *mut DeltastepOp,
    body: impl FnOnce(&mut Op) -> Result<(), Failure>,
) -> DeltastepStatus {
    // SAFETY: the caller's contract.
    call(|| match unsafe { raw::opened(handle) }?.op.try_lock() {
        Ok(mut op) => body(&mut op),
        Err(TryLockError::WouldBlock) => Err(IN_USE),
        Err(TryLockError::Poisoned(_)) => Err(Failure::Other(
            DeltastepStatus::Internal,
            "an earlier call met a bug; close the op",
        )),
    })
}

/// Closes an op, once a step that is still running has ended. Its memory, and its recorder's, is the
/// caller's again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_close(op: *mut DeltastepOp) -> DeltastepStatus {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let DeltastepOp { op: lock, device } = raw::opened(op)?;
        let device = *device;
        if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(IN_USE);
        }
        raw::close(op);
        device.ops.fetch_sub(1, Ordering::Release);
        Ok(())
    })
}
