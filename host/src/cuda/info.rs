//! What the driver says of a GPU.

use core::ffi::CStr;

use super::driver::{Driver, fetch};
use crate::{Error, Version};

const NAME_BYTES: usize = 96;

// `CUdevice_attribute`.
const CLOCK_RATE: i32 = 13;
const MULTIPROCESSOR_COUNT: i32 = 16;
const KERNEL_EXEC_TIMEOUT: i32 = 17;
const INTEGRATED: i32 = 18;
const CAN_MAP_HOST_MEMORY: i32 = 19;
const L2_CACHE_SIZE: i32 = 38;
const COMPUTE_CAPABILITY_MAJOR: i32 = 75;
const COMPUTE_CAPABILITY_MINOR: i32 = 76;
const COOPERATIVE_LAUNCH: i32 = 95;
const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: i32 = 97;

/// A GPU, as its driver reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuInfo {
    name: heapless::String<NAME_BYTES>,
    /// The most shared memory that a block can ask for.
    pub(crate) shared_bytes: u32,
    /// Its number.
    pub ordinal: usize,
    /// Its compute capability: 87 for 8.7.
    pub architecture: u32,
    /// Its streaming multiprocessors.
    pub sm_count: usize,
    /// Its nominal clock. On a Jetson the power mode decides the real one.
    pub clock_khz: u32,
    /// Its memory.
    pub memory_bytes: u64,
    /// Its L2 cache.
    pub l2_bytes: u64,
    /// The CUDA version of the driver.
    pub driver_version: Version,
    /// Whether it shares its memory with the CPU.
    pub integrated: bool,
    /// Whether kernels can address pinned host memory. If not, a step adds two copies.
    pub mapped_memory: bool,
    /// Whether it offers cooperative launches.
    pub cooperative_launch: bool,
    /// Whether the driver ends kernels that run for long.
    pub watchdog: bool,
}

impl GpuInfo {
    /// Its name, such as `Orin`.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn query(driver: &Driver, device: i32, ordinal: usize) -> Result<Self, Error> {
        let mut name = [0u8; NAME_BYTES];
        // SAFETY: each call writes just what it is handed. The name's last byte stays zero.
        let (version, memory_bytes) = unsafe {
            driver.device_name(name.as_mut_ptr().cast(), NAME_BYTES as i32 - 1, device)?;
            (fetch(|out| driver.version(out))?, fetch(|out| driver.device_memory(out, device))?)
        };
        let name = CStr::from_bytes_until_nul(&name).ok().and_then(|name| name.to_str().ok());
        // SAFETY: the call writes one integer.
        let get = |id| fetch(|out| unsafe { driver.device_attribute(out, id, device) });
        Ok(Self {
            name: name.and_then(|name| name.try_into().ok()).unwrap_or_default(),
            shared_bytes: get(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as u32,
            ordinal,
            architecture: (get(COMPUTE_CAPABILITY_MAJOR)? * 10 + get(COMPUTE_CAPABILITY_MINOR)?)
                as u32,
            sm_count: get(MULTIPROCESSOR_COUNT)?.max(1) as usize,
            clock_khz: get(CLOCK_RATE)? as u32,
            memory_bytes: memory_bytes as u64,
            l2_bytes: get(L2_CACHE_SIZE)? as u64,
            driver_version: Version {
                major: version as u32 / 1000,
                minor: version as u32 % 1000 / 10,
            },
            integrated: get(INTEGRATED)? != 0,
            mapped_memory: get(CAN_MAP_HOST_MEMORY)? != 0,
            cooperative_launch: get(COOPERATIVE_LAUNCH)? != 0,
            watchdog: get(KERNEL_EXEC_TIMEOUT)? != 0,
        })
    }
}
