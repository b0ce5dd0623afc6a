//! The least that any round trip costs: launch an empty kernel, then wait for the stream.
//!
//! This talks to the driver itself, so the baseline owes nothing to the code that it judges.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use libloading::Library;

use crate::{Result, time_each};

type Handle = *mut c_void;

const STREAM_NON_BLOCKING: c_uint = 1;
const PTX: &CStr = c".version 6.1
.target sm_72
.address_size 64
.visible .entry empty() { ret; }
";

/// Looks a driver function up, and gives a closure that calls it and checks its status.
macro_rules! bind {
    ($driver:expr, $name:ident($($argument:ident: $type:ty),*)) => {{
        let name = stringify!($name);
        let function = $driver.get::<unsafe extern "C" fn($($type),*) -> c_int>(name.as_bytes())?;
        move |$($argument: $type),*| -> Result<()> {
            match function($($argument),*) {
                0 => Ok(()),
                status => Err(format!("{name} failed with status {status}").into()),
            }
        }
    }};
}

/// Times round trips on the calling thread's current context, which torch has set.
pub fn round_trips(samples_us: &mut [f64]) -> Result<()> {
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
