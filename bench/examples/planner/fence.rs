//! Makes a large GPU as small as a Jetson's: a kernel sleeps on all other SMs, with all of their shared
//! memory. A limit on SMs would not do, since two programs under one would get different SMs.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use libloading::Library;

use crate::Result;
use crate::bind::bind;

type Handle = *mut c_void;

const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: i32 = 97;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: i32 = 8;
const HOST_ALLOC_DEVICE_MAP: u32 = 2;
const STREAM_NON_BLOCKING: u32 = 1;

/// Each block notes its SM in the word after the first, and sleeps until that is set: 5 minutes at most.
const PTX: &CStr = c".version 6.3
.target sm_72
.address_size 64
.visible .entry hold(.param .u64 words) {
    .reg .pred go;
    .reg .u32 block, sm, stop, turns;
    .reg .u64 first, own;
    ld.param.u64 first, [words];
    mov.u32 block, %ctaid.x;
    mad.wide.u32 own, block, 4, first;
    mov.u32 sm, %smid;
    add.u32 sm, sm, 1;
    st.volatile.u32 [own+4], sm;
    mov.u32 turns, 0;
again:
    nanosleep.u32 500000;
    ld.volatile.u32 stop, [first];
    add.u32 turns, turns, 1;
    setp.eq.u32 go, stop, 0;
    setp.lt.and.u32 go, turns, 300000, go;
    @go bra again;
    ret;
}
";

/// Runs `work` while `blocks` SMs of GPU 0, which is open, are held. Nothing in it may free memory or load
/// a module, as those wait for all kernels.
pub fn with_held_sms<T>(blocks: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the signatures are the driver API's, the kernel reaches only the words that it is given, and
    // those are freed after it has ended.
    unsafe {
        let driver = Library::new("libcuda.so.1")?;
        let retain = bind!(driver, cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32));
        let set_context = bind!(driver, cuCtxSetCurrent(context: Handle));
        let attribute = bind!(driver, cuDeviceGetAttribute(value: *mut i32, id: i32, device: i32));
        let load = bind!(driver, cuModuleLoadData(module: *mut Handle, image: *const c_char));
        let find = bind!(driver, cuModuleGetFunction(kernel: *mut Handle, module: Handle, name: *const c_char));
        let allow = bind!(driver, cuFuncSetAttribute(kernel: Handle, id: i32, value: i32));
        let allocate = bind!(driver, cuMemHostAlloc(memory: *mut Handle, bytes: usize, flags: u32));
        let free = bind!(driver, cuMemFreeHost(memory: Handle));
        let create = bind!(driver, cuStreamCreate(stream: *mut Handle, flags: u32));
        let synchronize = bind!(driver, cuStreamSynchronize(stream: Handle));
        let launch = bind!(driver, cuLaunchKernel(
            kernel: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
            shared_bytes: u32, stream: Handle, parameters: *mut Handle, extra: *mut Handle
        ));

        let [mut context, mut module, mut kernel, mut memory, mut stream] = [null_mut(); 5];
        let (len, mut shared_bytes) = (1 + blocks as usize, 0);
        retain(&raw mut context, 0)?;
        set_context(context)?;
        attribute(&raw mut shared_bytes, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 0)?;
        load(&raw mut module, PTX.as_ptr())?;
        find(&raw mut kernel, module, c"hold".as_ptr())?;
        allow(kernel, MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)?;
        create(&raw mut stream, STREAM_NON_BLOCKING)?;
        allocate(&raw mut memory, 4 * len, HOST_ALLOC_DEVICE_MAP)?;
        memory.cast::<u32>().write_bytes(0, len);
        let words = std::slice::from_raw_parts(memory.cast::<AtomicU32>(), len);

        if blocks > 0 {
            let mut parameters = [(&raw mut memory).cast()];
            launch(
                kernel,
                blocks,
                1,
                1,
                1,
                1,
                1,
                shared_bytes as u32,
                stream,
                parameters.as_mut_ptr(),
                null_mut(),
            )?;
        }
        let result = await_sms(&words[1..]).and_then(|()| work());
        words[0].store(1, Ordering::Release);
        synchronize(stream).and_then(|()| free(memory)).and(result)
    }
}

fn await_sms(words: &[AtomicU32]) -> Result<()> {
    let start = Instant::now();
    while start.elapsed().as_secs() < 10 {
        let sms: BTreeSet<_> = words.iter().map(|word| word.load(Ordering::Acquire)).collect();
        if sms.len() == words.len() && !sms.contains(&0) {
            return Ok(());
        }
    }
    Err("the sleeping blocks did not get an SM each".into())
}
