//! How a test sets the stand-in up, makes it fail, and looks inside.

use std::ffi::{CStr, c_char};

use crate::driver::{Driver, Fault};

/// The machine that the stand-in poses as.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Board {
    /// 87 for `sm_87`.
    pub architecture: u32,
    /// Its SMs.
    pub sm_count: u32,
    /// 11040 for CUDA 11.4.
    pub driver_version: u32,
    /// The newest PTX that the driver loads, as major and minor.
    pub newest_ptx: [u32; 2],
    /// How many GPUs there are.
    pub gpus: u32,
    /// Whether kernels can address pinned memory.
    pub mapped_memory: bool,
    /// Whether it offers cooperative launches.
    pub cooperative_launch: bool,
    /// What can be allocated, device and pinned memory together.
    pub memory_bytes: u64,
}

impl Board {
    /// An Orin Nano with JetPack 5, the oldest driver that deltastep supports.
    pub const ORIN: Self = Self {
        architecture: 87,
        sm_count: 8,
        driver_version: 11040,
        newest_ptx: [7, 4],
        gpus: 1,
        mapped_memory: true,
        cooperative_launch: true,
        memory_bytes: 8 << 30,
    };

    /// A Thor with JetPack 7.
    pub const THOR: Self = Self {
        architecture: 110,
        sm_count: 20,
        driver_version: 13000,
        newest_ptx: [9, 0],
        ..Self::ORIN
    };
}

/// What the stand-in holds, and what it has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Report {
    /// Contexts, modules, allocations, streams, events and graphs that were not given back.
    pub resources: usize,
    /// Device memory that is allocated.
    pub device_bytes: u64,
    /// Pinned memory that is allocated.
    pub pinned_bytes: u64,
    /// Misuses of the driver.
    pub violations: u64,
    /// Blocks in the last launch.
    pub last_blocks: u32,
    /// Whether the last launch was allowed to start before the one ahead had ended.
    pub last_started_early: bool,
    /// That of the last launch's stream, as the driver counts: lower comes first.
    pub last_priority: i32,
    /// Resident kernels that have not left.
    pub resident_kernels: usize,
    /// A bit for each op's own entry point, in the order of their list, that was never launched.
    pub unused_ops: u64,
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_pose_as(board: &Board) {
    Driver::lock().board = *board;
}

/// Lets `skip` calls of `symbol` through, and answers the next with `status`.
#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_fail(symbol: *const c_char, skip: u64, status: i32) {
    // SAFETY: the caller passes a C string.
    let symbol = unsafe { CStr::from_ptr(symbol) }.to_string_lossy().into_owned();
    Driver::lock().fault = Some(Fault { symbol, skip, status });
}

/// From now on every call in the context fails, as after a kernel's fault.
#[unsafe(no_mangle)]
extern "C" fn stand_in_lose_context() {
    let mut driver = Driver::lock();
    crate::resident::kill(&driver.residents);
    driver.is_lost = true;
}

/// While `hold` is set, a launch does not run, nor what follows it on its stream.
#[unsafe(no_mangle)]
extern "C" fn stand_in_hold_launches(hold: bool) {
    Driver::lock().hold_launches(hold);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_calls(symbol: *const c_char) -> u64 {
    // SAFETY: the caller passes a C string.
    let symbol = unsafe { CStr::from_ptr(symbol) }.to_string_lossy();
    Driver::lock().calls.get(&*symbol).copied().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_report() -> Report {
    Driver::lock().report()
}
