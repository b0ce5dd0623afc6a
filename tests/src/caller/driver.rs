//! The caller's own binding of the driver. It shares nothing with the one under test.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

use libloading::Library;

/// Defines `Driver`, with a method for each call that panics unless it succeeds.
macro_rules! calls {
    ($($method:ident = $symbol:ident($($argument:ident: $type:ty),*);)*) => {
        impl Driver {
            $(#[track_caller]
            pub(super) unsafe fn $method(&self, $($argument: $type),*) {
                type Function = unsafe extern "C" fn($($type),*) -> i32;
                let name = stringify!($symbol);
                // SAFETY: the signature is that of `cuda.h`, and the caller keeps its contract.
                let status = unsafe {
                    self.0.get::<Function>(name.as_bytes()).unwrap()($($argument),*)
                };
                // A second panic, in a destructor, would end all the tests.
                assert!(status == 0 || std::thread::panicking(), "{name} gave status {status}");
            })*
        }
    };
}

/// A driver that a [`Device`](deltastep::Device) has already initialised.
pub struct Driver(Library);

calls! {
    device = cuDeviceGet(device: *mut i32, ordinal: i32);
    retain_context = cuDevicePrimaryCtxRetain(context: *mut usize, device: i32);
    release_context = cuDevicePrimaryCtxRelease_v2(device: i32);
    create_context = cuCtxCreate_v2(context: *mut usize, flags: u32, device: i32);
    destroy_context = cuCtxDestroy_v2(context: usize);
    get_context = cuCtxGetCurrent(context: *mut usize);
    push_context = cuCtxPushCurrent_v2(context: usize);
    pop_context = cuCtxPopCurrent_v2(context: *mut usize);
    synchronize_context = cuCtxSynchronize();

    allocate = cuMemAlloc_v2(address: *mut u64, bytes: usize);
    memory = cuMemGetInfo_v2(free_bytes: *mut usize, all_bytes: *mut usize);
    free = cuMemFree_v2(address: u64);
    upload = cuMemcpyHtoD_v2(to: u64, from: *const u8, bytes: usize);
    download = cuMemcpyDtoH_v2(to: *mut u8, from: u64, bytes: usize);

    create_stream = cuStreamCreate(stream: *mut usize, flags: u32);
    destroy_stream = cuStreamDestroy_v2(stream: usize);
    synchronize = cuStreamSynchronize(stream: usize);

    begin_capture = cuStreamBeginCapture_v2(stream: usize, mode: u32);
    end_capture = cuStreamEndCapture(stream: usize, graph: *mut usize);
    instantiate = cuGraphInstantiateWithFlags(executable: *mut usize, graph: usize, flags: u64);
    launch_graph = cuGraphLaunch(executable: usize, stream: usize);
    destroy_graph = cuGraphDestroy(graph: usize);
    destroy_executable = cuGraphExecDestroy(executable: usize);
}

impl Driver {
    /// Opens the library once more.
    pub fn open(path: &CStr) -> Self {
        // SAFETY: it is loaded already, so none of its code runs.
        Self(unsafe { Library::new(OsStr::from_bytes(path.to_bytes())) }.unwrap())
    }

    /// This thread's current context, or zero.
    pub fn current_context(&self) -> usize {
        // SAFETY: the call writes one handle.
        fetch(|out| unsafe { self.get_context(out) })
    }

    /// Runs `work` while a new context, which is not the primary one, is current.
    pub fn in_another_context(&self, work: impl FnOnce()) {
        // SAFETY: the context is popped and destroyed by the thread that made it.
        unsafe {
            let context = fetch(|out| self.create_context(out, 0, self.first_device()));
            work();
            fetch(|out| self.pop_context(out));
            self.destroy_context(context);
        }
    }

    pub(super) fn first_device(&self) -> i32 {
        // SAFETY: the call writes one integer.
        fetch(|out| unsafe { self.device(out, 0) })
    }
}

/// The value that a call writes.
pub(super) fn fetch<T: Default>(call: impl FnOnce(*mut T)) -> T {
    let mut value = T::default();
    call(&raw mut value);
    value
}
