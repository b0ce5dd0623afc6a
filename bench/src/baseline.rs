//! Round trips to hold ours against: an empty kernel or a peer's graph, and then a wait for the stream.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::ptr::null_mut;

use libloading::Library;

use crate::bind::bind;
use crate::{Result, time_each};

type Handle = *mut c_void;

const STREAM_NON_BLOCKING: c_uint = 1;
const PTX: &CStr = c".version 6.1
.target sm_72
.address_size 64
.visible .entry empty() { ret; }
";

/// Times the least that any launch costs, on the calling thread's current context, which torch has set.
pub fn empty_round_trips(samples_us: &mut [f64]) -> Result<()> {
    // SAFETY: the signatures are the driver API's, and each handle is used only between the call
    // that makes it and the call that destroys it.
    unsafe {
        let driver = Library::new("libcuda.so.1")?;
        let load = bind!(driver, cuModuleLoadData(module: *mut Handle, image: *const c_char));
        let unload = bind!(driver, cuModuleUnload(module: Handle));
        let find = bind!(driver, cuModuleGetFunction(
            kernel: *mut Handle, module: Handle, name: *const c_char
        ));
        let create = bind!(driver, cuStreamCreate(stream: *mut Handle, flags: c_uint));
        let destroy = bind!(driver, cuStreamDestroy_v2(stream: Handle));
        let synchronize = bind!(driver, cuStreamSynchronize(stream: Handle));
        let launch = bind!(driver, cuLaunchKernel(
            kernel: Handle,
            grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint,
            shared_bytes: c_uint, stream: Handle, parameters: *mut Handle, extra: *mut Handle
        ));

        let (mut module, mut kernel, mut stream) = (null_mut(), null_mut(), null_mut());
        load(&raw mut module, PTX.as_ptr())?;
        find(&raw mut kernel, module, c"empty".as_ptr())?;
        create(&raw mut stream, STREAM_NON_BLOCKING)?;
        time_each(samples_us, || {
            launch(kernel, 1, 1, 1, 1, 1, 1, 0, stream, null_mut(), null_mut())?;
            synchronize(stream)
        })?;
        destroy(stream)?;
        unload(module)
    }
}

/// Times launches of a graph, each with its synchronise.
///
/// # Safety
///
/// Both handles belong to the calling thread's current context, and what the graph uses is alive.
pub unsafe fn graph_round_trips(
    graph: Handle,
    stream: Handle,
    samples_us: &mut [f64],
) -> Result<()> {
    // SAFETY: the signatures are the driver API's, and the caller vouches for the handles.
    unsafe {
        let driver = Library::new("libcuda.so.1")?;
        let launch = bind!(driver, cuGraphLaunch(graph: Handle, stream: Handle));
        let synchronize = bind!(driver, cuStreamSynchronize(stream: Handle));
        time_each(samples_us, || launch(graph, stream).and_then(|()| synchronize(stream)))
    }
}
