//! How an op uses the GPU. None of this changes a bit of any result.

use deltastep::Residence;

use crate::op::{self, DeltastepOp, Op, either};
use crate::status::DeltastepStatus;

/// Has a kernel wait on the GPU for steps, so that they need no driver call. It leaves after `idle_us`
/// without a step and after `lifetime_us` in any case, each at most 2 s, and comes back with the next.
/// Two zeros turn that off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_set_resident(
    op: *mut DeltastepOp,
    idle_us: u64,
    lifetime_us: u64,
) -> DeltastepStatus {
    let residence = Residence::new().with_idle_us(idle_us).with_lifetime_us(lifetime_us);
    let residence = ((idle_us, lifetime_us) != (0, 0)).then_some(residence);
    // SAFETY: the header's contract.
    unsafe { op::with(op, |op| Ok(either!(op, it => it.set_resident(residence))?)) }
}

/// Moves its work to a stream of its own. Other streams have priority 0, and the highest comes first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_set_priority(
    op: *mut DeltastepOp,
    priority: u8,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe { op::with(op, |op| Ok(either!(op, it => it.set_priority(priority))?)) }
}

/// Confines it to so many SMs, or with 0 lets it use all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_set_sm_limit(
    op: *mut DeltastepOp,
    sms: usize,
) -> DeltastepStatus {
    let limit = (sms > 0).then_some(sms);
    // SAFETY: the header's contract.
    unsafe { op::with(op, |op| Ok(either!(op, it => it.set_sm_limit(limit))?)) }
}

/// Cuts a model's steps into launches that move about so many bytes at most, from 65,536 on. With 0, a
/// step is one launch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_set_launch_limit(
    op: *mut DeltastepOp,
    bytes: u64,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe { op::with(op, |op| Ok(op.model()?.set_launch_limit((bytes > 0).then_some(bytes))?)) }
}

/// Sets how long `deltastep_step`, `deltastep_decode` and each piece of a prefill wait for the GPU. It
/// starts at five seconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_set_timeout_us(
    op: *mut DeltastepOp,
    timeout_us: u64,
) -> DeltastepStatus {
    let set = |op: &mut Op| {
        either!(op, it => it.set_timeout_us(timeout_us));
        Ok(())
    };
    // SAFETY: the header's contract.
    unsafe { op::with(op, set) }
}
