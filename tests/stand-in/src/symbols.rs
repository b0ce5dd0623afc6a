//! The driver's functions, with the signatures of `cuda.h`.

use std::ffi::{CStr, c_char};

use crate::driver::{Answer, Driver, Resource};
use crate::memory::{DEVICE, Kind, PINNED};
use crate::module::LaunchConfig;
use crate::stream::{Stream, Work};

/// A Jetson leaves its file cache out of this, so it says little.
const REPORTED_FREE_BYTES: u64 = 200 << 20;

/// Exports each function, and lists their names in a constant.
macro_rules! exports {
    ($(#[$meta:meta])* $list:ident, $driver:ident;
     $($symbol:ident($($argument:tt: $type:ty),*) => $body:expr;)*) => {
        $(#[$meta])*
        pub const $list: &[&str] = &[$(stringify!($symbol)),*];

        $(#[unsafe(no_mangle)]
        #[allow(unused_unsafe, unused_variables)]
        unsafe extern "C" fn $symbol($($argument: $type),*) -> i32 {
            // SAFETY: the caller keeps the contract of the real function.
            Driver::call(stringify!($symbol), |$driver| unsafe { $body })
        })*
    };
}

fn put<T>(out: &mut T, value: Answer<T>) -> Answer {
    value.map(|value| *out = value)
}

exports! {
    /// What the host crate needs. CUDA 11.4 has all of it.
    HOST_SYMBOLS, driver;

    cuInit(_: u32) => driver.init();
    cuDriverGetVersion(out: &mut u32) => put(out, Ok(driver.board.driver_version));
    cuDeviceGetCount(out: &mut u32) => put(out, Ok(driver.board.gpus));
    cuDeviceGet(out: &mut i32, ordinal: i32) => put(out, driver.device(ordinal));
    cuDeviceGetName(name: *mut c_char, len: i32, _: i32) => driver.device_name(name, len);
    cuDeviceGetAttribute(out: &mut i32, id: i32, _: i32) => put(out, driver.attribute(id));
    cuDeviceTotalMem_v2(out: &mut usize, _: i32) =>
        put(out, Ok(driver.board.memory_bytes as usize));

    cuDevicePrimaryCtxRetain(out: &mut usize, _: i32) => put(out, driver.retain_context());
    cuDevicePrimaryCtxRelease_v2(_: i32) => driver.release_context();
    cuCtxGetCurrent(out: &mut usize) => put(out, Ok(Driver::current_context()));
    cuCtxPushCurrent_v2(context: usize) => driver.push_context(context);
    cuCtxPopCurrent_v2(out: &mut usize) => put(out, Driver::pop_context());

    cuModuleLoadData(out: &mut usize, image: *const c_char) =>
        put(out, driver.load_module(CStr::from_ptr(image)));
    cuModuleUnload(module: usize) => driver.destroy(module, |it| matches!(it, Resource::Module(_)));
    cuModuleGetFunction(out: &mut usize, module: usize, name: *const c_char) =>
        put(out, driver.function(module, CStr::from_ptr(name)));
    cuFuncSetAttribute(function: usize, id: i32, value: u32) =>
        driver.set_function_attribute(function, id, value);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(
        out: &mut i32, function: usize, _: i32, shared_bytes: usize
    ) => put(out, driver.occupancy(function, shared_bytes));
    cuLaunchKernel(
        function: usize, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared_bytes: u32, stream: usize, arguments: &[*const u8; 1], _: usize
    ) => {
        let config = LaunchConfig::plain([grid_x, grid_y, grid_z], [x, y, z], shared_bytes, stream);
        driver.launch(&config, function, arguments[0], false)
    };
    cuLaunchCooperativeKernel(
        function: usize, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared_bytes: u32, stream: usize, arguments: &[*const u8; 1]
    ) => {
        let config = LaunchConfig::plain([grid_x, grid_y, grid_z], [x, y, z], shared_bytes, stream);
        driver.launch(&config, function, arguments[0], true)
    };

    cuMemAlloc_v2(out: &mut u64, bytes: usize) => put(out, driver.allocate(Kind::Device, bytes));
    cuMemFree_v2(address: u64) => driver.free(DEVICE, address);
    cuMemHostAlloc(out: &mut u64, bytes: usize, flags: u32) =>
        put(out, driver.allocate_pinned(bytes, flags));
    cuMemFreeHost(address: u64) => driver.free(PINNED, address);
    cuMemHostGetDevicePointer_v2(out: &mut u64, address: u64, _: u32) =>
        put(out, driver.mapped_address(address));
    cuMemcpyHtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: usize) =>
        driver.submit(stream, Work::Upload { to, from, bytes });
    cuMemcpyDtoHAsync_v2(to: u64, from: u64, bytes: usize, stream: usize) =>
        driver.submit(stream, Work::Download { to, from, bytes });
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: usize) =>
        driver.submit(stream, Work::Copy { to, from, bytes });
    cuMemsetD8Async(to: u64, value: u8, bytes: usize, stream: usize) =>
        driver.submit(stream, Work::Fill { to, value, bytes });

    cuStreamCreate(out: &mut usize, _: u32) =>
        put(out, driver.create(Resource::Stream(Stream::default())));
    cuStreamCreateWithPriority(out: &mut usize, _: u32, priority: i32) =>
        put(out, driver.create(Resource::Stream(Stream::with_priority(priority))));
    cuStreamDestroy_v2(stream: usize) => driver.destroy_stream(stream);
    cuEventCreate(out: &mut usize, _: u32) => put(out, driver.create(Resource::Event(None)));
    cuEventDestroy_v2(event: usize) => driver.destroy(event, |it| matches!(it, Resource::Event(_)));
    cuEventRecord(event: usize, stream: usize) => driver.submit(stream, Work::Record { event });
    cuEventQuery(event: usize) => driver.query_event(event);
    cuEventElapsedTime(out: &mut f32, start: usize, end: usize) =>
        put(out, driver.elapsed_ms(start, end));
}

exports! {
    /// What only the tests call, as the owner of streams, buffers and graphs.
    CALLER_SYMBOLS, driver;

    cuCtxCreate_v2(out: &mut usize, _: u32, _: i32) => put(out, driver.create_context());
    cuCtxDestroy_v2(context: usize) =>
        driver.destroy(context, |it| matches!(it, Resource::Context));
    cuCtxSynchronize() => Ok(());
    cuMemGetInfo_v2(free: &mut u64, all: &mut u64) => {
        *all = driver.board.memory_bytes;
        put(free, Ok(REPORTED_FREE_BYTES))
    };
    cuMemcpyHtoD_v2(to: u64, from: u64, bytes: usize) => driver.copy_now(to, to, from, bytes);
    cuMemcpyDtoH_v2(to: u64, from: u64, bytes: usize) => driver.copy_now(from, to, from, bytes);
    cuStreamSynchronize(stream: usize) => driver.synchronize(stream);
    cuStreamBeginCapture_v2(stream: usize, _: u32) => driver.begin_capture(stream);
    cuStreamEndCapture(stream: usize, out: &mut usize) => put(out, driver.end_capture(stream));
    cuGraphInstantiateWithFlags(out: &mut usize, graph: usize, _: u64) =>
        put(out, driver.instantiate(graph));
    cuGraphLaunch(graph: usize, stream: usize) => driver.replay(graph, stream);
    cuGraphDestroy(graph: usize) => driver.destroy(graph, |it| matches!(it, Resource::Graph(_)));
    cuGraphExecDestroy(graph: usize) =>
        driver.destroy(graph, |it| matches!(it, Resource::Graph(_)));
}

/// Came with CUDA 11.8. Tests take it out of the file of an older driver.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernelEx(
    config: &LaunchConfig,
    function: usize,
    arguments: &[*const u8; 1],
    _: usize,
) -> i32 {
    // SAFETY: the caller keeps the contract of the real function.
    Driver::call("cuLaunchKernelEx", |driver| unsafe {
        driver.launch(config, function, arguments[0], false)
    })
}
