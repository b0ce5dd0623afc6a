//! The CPU or a GPU.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};

use deltastep::Device;

use crate::raw::{self, Handle};
use crate::status::{DeltastepStatus, Failure, call};

/// In the place of a GPU's number: the CPU, which gives the same bits.
pub const DELTASTEP_CPU: i32 = -1;

/// The memory that a device takes, in every release.
pub const DELTASTEP_DEVICE_BYTES: usize = 4096;

/// Where ops run.
pub struct DeltastepDevice {
    pub device: Device,
    pub ops: AtomicUsize,
}

impl Handle for DeltastepDevice {
    const NAME: &'static str = "device";
    const TAG: [u8; 8] = *b"dsdevice";
}

const _: () = assert!(DeltastepDevice::BYTES <= DELTASTEP_DEVICE_BYTES);

/// Opens the GPU with this number, or `DELTASTEP_CPU`, in `DELTASTEP_DEVICE_BYTES` of memory. A GPU is used
/// through its primary context, as the CUDA runtime and TensorRT use it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_device_open(
    gpu: i32,
    memory: *mut c_void,
    memory_bytes: usize,
    out: *mut *mut DeltastepDevice,
) -> DeltastepStatus {
    let make = |_| {
        let device = match usize::try_from(gpu) {
            Ok(ordinal) => Device::cuda(ordinal)?,
            Err(_) if gpu == DELTASTEP_CPU => Device::cpu(),
            Err(_) => {
                return Err(Failure::Argument("gpu", "must be a number from 0, or DELTASTEP_CPU"));
            }
        };
        Ok(DeltastepDevice { device, ops: AtomicUsize::new(0) })
    };
    // SAFETY: the header's contract.
    call(|| unsafe { raw::open((memory, memory_bytes), out, make) })
}

/// Closes a device, once its ops have been.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_device_close(device: *mut DeltastepDevice) -> DeltastepStatus {
    // SAFETY: the header's contract, and no op refers to it.
    call(|| unsafe {
        if raw::opened(device)?.ops.load(Ordering::Acquire) > 0 {
            return Err(Failure::Other(
                DeltastepStatus::InUse,
                "the device still has ops; close those first",
            ));
        }
        raw::close(device);
        Ok(())
    })
}
