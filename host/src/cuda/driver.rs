//! The binding of the CUDA driver: the calls that we use, looked up at run time.
//!
//! Statuses stay integers, since a newer driver may return one that we do not know.

use core::ffi::{CStr, c_char, c_void};
use core::mem::transmute;
use core::ptr::NonNull;

use super::os::Library;
use crate::Error;

pub const OUT_OF_MEMORY: i32 = 2;
pub const NO_DEVICE: i32 = 100;
pub const UNSUPPORTED_PTX_VERSION: i32 = 222;
pub const NOT_READY: i32 = 600;

/// A context, module, function, stream or event. The driver lets any thread use them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub usize);

impl Handle {
    pub const NULL: Self = Self(0);
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

/// `CUlaunchAttribute`.
#[repr(C)]
pub struct LaunchAttribute {
    pub id: u32,
    pub value: [u64; 8],
}

type LaunchEx =
    unsafe extern "C" fn(*const LaunchConfig, Handle, *const *const c_void, usize) -> i32;

/// Defines `Driver`, with a method for each call that turns its status into a `Result`.
macro_rules! calls {
    ($($method:ident = $symbol:literal ($($argument:ident: $type:ty),*);)*) => {
        /// The driver's functions. Each method has the contract of the function that it names.
        pub struct Driver {
            $($method: unsafe extern "C" fn($($type),*) -> i32,)*
            /// The one call that CUDA 11.4 lacks, and that we can do without.
            launch_ex: Option<LaunchEx>,
        }

        #[allow(clippy::too_many_arguments, clippy::missing_transmute_annotations)]
        impl Driver {
            pub fn open(name: &CStr) -> Result<Self, Error> {
                let library = Library::open(name).ok_or(Error::DriverNotFound)?;
                let find = |symbol| library.symbol(symbol).ok_or(Error::MissingSymbol { name: text(symbol) });
                // SAFETY: the signatures are those of `cuda.h`.
                unsafe {
                    Ok(Self {
                        $($method: transmute::<NonNull<c_void>, _>(find($symbol)?),)*
                        launch_ex: transmute(library.symbol(LAUNCH_EX)),
                    })
                }
            }

            $(pub unsafe fn $method(&self, $($argument: $type),*) -> Result<(), Error> {
                // SAFETY: the caller's contract.
                check(const { text($symbol) }, unsafe { (self.$method)($($argument),*) })
            })*
        }
    };
}

const LAUNCH_EX: &CStr = c"cuLaunchKernelEx";

calls! {
    init = c"cuInit"(flags: u32);
    version = c"cuDriverGetVersion"(version: &mut i32);
    device_count = c"cuDeviceGetCount"(count: &mut i32);
    device = c"cuDeviceGet"(device: &mut i32, ordinal: i32);
    device_name = c"cuDeviceGetName"(name: *mut c_char, len: i32, device: i32);
    device_attribute = c"cuDeviceGetAttribute"(value: &mut i32, attribute: i32, device: i32);
    device_memory = c"cuDeviceTotalMem_v2"(bytes: &mut usize, device: i32);

    retain_context = c"cuDevicePrimaryCtxRetain"(context: &mut Handle, device: i32);
    release_context = c"cuDevicePrimaryCtxRelease_v2"(device: i32);
    current_context = c"cuCtxGetCurrent"(context: &mut Handle);
    push_context = c"cuCtxPushCurrent_v2"(context: Handle);
    pop_context = c"cuCtxPopCurrent_v2"(context: &mut Handle);

    load_module = c"cuModuleLoadData"(module: &mut Handle, image: *const c_char);
    unload_module = c"cuModuleUnload"(module: Handle);
    function = c"cuModuleGetFunction"(function: &mut Handle, module: Handle, name: *const c_char);
    set_function_attribute = c"cuFuncSetAttribute"(function: Handle, attribute: i32, value: i32);
    occupancy = c"cuOccupancyMaxActiveBlocksPerMultiprocessor"(
        blocks: &mut i32, function: Handle, threads: i32, shared_bytes: usize);
    launch = c"cuLaunchKernel"(
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, shared_bytes: u32, stream: Handle, arguments: *const *const c_void,
        extra: usize);
    launch_cooperative = c"cuLaunchCooperativeKernel"(
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, shared_bytes: u32, stream: Handle, arguments: *const *const c_void);

    allocate = c"cuMemAlloc_v2"(address: &mut u64, bytes: usize);
    free = c"cuMemFree_v2"(address: u64);
    allocate_pinned = c"cuMemHostAlloc"(pointer: &mut *mut u8, bytes: usize, flags: u32);
    free_pinned = c"cuMemFreeHost"(pointer: *mut u8);
    mapped_address = c"cuMemHostGetDevicePointer_v2"(address: &mut u64, pointer: *mut u8, flags: u32);
    copy_in = c"cuMemcpyHtoDAsync_v2"(to: u64, from: *const u8, bytes: usize, stream: Handle);
    copy_out = c"cuMemcpyDtoHAsync_v2"(to: *mut u8, from: u64, bytes: usize, stream: Handle);
    copy = c"cuMemcpyDtoDAsync_v2"(to: u64, from: u64, bytes: usize, stream: Handle);
    fill = c"cuMemsetD8Async"(to: u64, value: u8, bytes: usize, stream: Handle);

    create_stream = c"cuStreamCreate"(stream: &mut Handle, flags: u32);
    create_ranked_stream = c"cuStreamCreateWithPriority"(stream: &mut Handle, flags: u32, priority: i32);
    destroy_stream = c"cuStreamDestroy_v2"(stream: Handle);
    create_event = c"cuEventCreate"(event: &mut Handle, flags: u32);
    destroy_event = c"cuEventDestroy_v2"(event: Handle);
    record_event = c"cuEventRecord"(event: Handle, stream: Handle);
    query_event = c"cuEventQuery"(event: Handle);
    elapsed_ms = c"cuEventElapsedTime"(elapsed_ms: &mut f32, start: Handle, end: Handle);
}

impl Driver {
    /// Launches with the attributes in `config`, or without them if the driver has no call for it.
    pub unsafe fn launch_with(
        &self,
        config: &LaunchConfig,
        function: Handle,
        arguments: *const *const c_void,
    ) -> Result<(), Error> {
        let LaunchConfig { grid: [gx, gy, gz], block: [x, y, z], shared_bytes, stream, .. } =
            *config;
        // SAFETY: the caller's contract.
        unsafe {
            match self.launch_ex.filter(|_| config.attribute_count > 0) {
                Some(call) => {
                    check(const { text(LAUNCH_EX) }, call(config, function, arguments, 0))
                }
                None => {
                    self.launch(function, gx, gy, gz, x, y, z, shared_bytes, stream, arguments, 0)
                }
            }
        }
    }
}

/// The value that a call writes to its first argument.
pub fn fetch<T: Default>(call: impl FnOnce(&mut T) -> Result<(), Error>) -> Result<T, Error> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

fn check(call: &'static str, status: i32) -> Result<(), Error> {
    if status == 0 { Ok(()) } else { Err(Error::Driver { call, status }) }
}

const fn text(symbol: &'static CStr) -> &'static str {
    match symbol.to_str() {
        Ok(text) => text,
        Err(_) => "",
    }
}
