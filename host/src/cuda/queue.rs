//! What one op owns on a GPU: a stream, two events, device memory and pinned memory.

use core::ptr;
use core::sync::atomic::Ordering;

use super::driver::{self, Handle, fetch};
use super::gpu::{Current, Gpu};
use super::os::now_us;
use crate::Error;
use crate::executor::saturate;

/// The time for a copy, and for running work to end when an op is dropped.
pub(super) const PATIENCE_US: u64 = 10_000_000;

const STREAM_NON_BLOCKING: u32 = 1;
const HOST_ALLOC_DEVICE_MAP: u32 = 2;

/// A field is zero until its resource exists, so that `drop` can undo a set-up that failed halfway.
pub(super) struct Queue<'g> {
    pub gpu: &'g Gpu,
    pub stream: Handle,
    pub events: [Handle; 2],
    pub memory: u64,
    pub pinned: *mut u8,
}

// SAFETY: it owns the pinned memory, and the driver lets any thread use the handles.
unsafe impl Send for Queue<'_> {}
// SAFETY: the pinned memory is reached only through an exclusive borrow of its owner.
unsafe impl Sync for Queue<'_> {}

impl<'g> Queue<'g> {
    pub fn new(gpu: &'g Gpu, device_bytes: u64, pinned_bytes: u64) -> Result<Self, Error> {
        let driver = gpu.enter()?;
        let (stream, events) = (Handle::NULL, [Handle::NULL; 2]);
        let mut queue = Self { gpu, stream, events, memory: 0, pinned: ptr::null_mut() };
        let flags = if gpu.maps_memory { HOST_ALLOC_DEVICE_MAP } else { 0 };
        // SAFETY: each call writes one handle, which `drop` gives back.
        unsafe {
            // A Jetson's figure for free memory leaves out the file cache, so we just try.
            queue.memory = fetch(|out| driver.allocate(out, saturate(device_bytes)))
                .map_err(with_size(device_bytes))?;
            queue.pinned = fetch(|out| driver.allocate_pinned(out, saturate(pinned_bytes), flags))
                .map_err(with_size(pinned_bytes))?;
            queue.pinned.write_bytes(0, pinned_bytes as usize);
            queue.stream = fetch(|out| driver.create_stream(out, STREAM_NON_BLOCKING))?;
            for event in &mut queue.events {
                *event = fetch(|out| driver.create_event(out, 0))?;
            }
        }
        Ok(queue)
    }

    /// Whether all that was put on the stream has run.
    pub fn is_idle(&self, driver: &Current<'_>) -> Result<bool, Error> {
        // SAFETY: the stream exists.
        match unsafe { driver.query_stream(self.stream) } {
            Err(Error::Driver { status: driver::NOT_READY, .. }) => Ok(false),
            answer => answer.map(|()| true),
        }
    }

    /// The driver's own wait has no time limit, so this one polls.
    pub fn drain(&self, driver: &Current<'_>, timeout_us: u64) -> Result<(), Error> {
        spin(timeout_us, |_| self.is_idle(driver))
    }
}

/// Calls `is_done`, with the time so far, until it says yes or fails, or `timeout_us` have passed.
pub(super) fn spin(
    timeout_us: u64,
    mut is_done: impl FnMut(u64) -> Result<bool, Error>,
) -> Result<(), Error> {
    let start_us = now_us();
    loop {
        // The clock is read first, so a thread that was preempted looks once more before giving up.
        let elapsed_us = now_us() - start_us;
        if is_done(elapsed_us)? {
            return Ok(());
        } else if elapsed_us >= timeout_us {
            return Err(Error::Timeout { timeout_us });
        }
        core::hint::spin_loop();
    }
}

fn with_size(bytes: u64) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Driver { call, status: driver::OUT_OF_MEMORY } => Error::OutOfMemory { call, bytes },
        other => other,
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        let Ok(driver) = self.gpu.enter() else { return };
        if self.stream != Handle::NULL
            && let Err(Error::Timeout { .. }) = self.drain(&driver, PATIENCE_US)
        {
            // The GPU may still write to the memory, so it must not be reused.
            self.gpu.has_leaked.store(true, Ordering::Relaxed);
            return;
        }
        // SAFETY: each resource exists and is idle. Nothing can be done about a failure here.
        unsafe {
            for event in self.events.into_iter().filter(|&event| event != Handle::NULL) {
                let _ = driver.destroy_event(event);
            }
            if self.stream != Handle::NULL {
                let _ = driver.destroy_stream(self.stream);
            }
            if !self.pinned.is_null() {
                let _ = driver.free_pinned(self.pinned);
            }
            if self.memory != 0 {
                let _ = driver.free(self.memory);
            }
        }
    }
}
