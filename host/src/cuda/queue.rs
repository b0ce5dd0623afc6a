//! What one op owns on a GPU: device memory, pinned memory, and events that follow its work.

use core::ptr;
use core::sync::atomic::Ordering;

use super::driver::{self, Handle, fetch};
use super::gpu::{Current, Gpu};
use super::os::now_us;
use crate::Error;
use crate::executor::saturate;

/// The time for a copy, and for running work to end when an op is dropped.
pub(super) const PATIENCE_US: u64 = 10_000_000;

const EVENT_DISABLE_TIMING: u32 = 2;
const HOST_ALLOC_DEVICE_MAP: u32 = 2;

/// A field is zero until its resource exists, so that `drop` can undo a set-up that failed halfway.
pub(super) struct Queue<'g> {
    pub gpu: &'g Gpu,
    /// For timing a launch.
    pub timers: [Handle; 2],
    /// Recorded behind this op's work, since the stream also carries that of others.
    fence: Handle,
    /// Whether the GPU may be using the memory. Between calls, only after a failure.
    in_flight: bool,
    /// Whether `fence` has been recorded since work last started.
    is_fenced: bool,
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
        let mut queue = Self {
            gpu,
            timers: [Handle::NULL; 2],
            fence: Handle::NULL,
            in_flight: false,
            is_fenced: false,
            memory: 0,
            pinned: ptr::null_mut(),
        };
        let flags = if gpu.maps_memory { HOST_ALLOC_DEVICE_MAP } else { 0 };
        // SAFETY: each call writes one handle, which `drop` gives back.
        unsafe {
            // A Jetson's figure for free memory leaves out the file cache, so we just try.
            queue.memory = fetch(|out| driver.allocate(out, saturate(device_bytes)))
                .map_err(with_size(device_bytes))?;
            queue.pinned = fetch(|out| driver.allocate_pinned(out, saturate(pinned_bytes), flags))
                .map_err(with_size(pinned_bytes))?;
            queue.pinned.write_bytes(0, pinned_bytes as usize);
            queue.fence = fetch(|out| driver.create_event(out, EVENT_DISABLE_TIMING))?;
            for event in &mut queue.timers {
                *event = fetch(|out| driver.create_event(out, 0))?;
            }
        }
        Ok(queue)
    }

    /// Gives the memory to the GPU while `work` puts something on the stream and waits for it. If
    /// that fails, the GPU keeps the memory until `reclaim` finds it done.
    pub fn lend(
        &mut self,
        work: impl FnOnce(&Current<'_>, &mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.reclaim()?;
        let driver = self.gpu.enter()?;
        (self.in_flight, self.is_fenced) = (true, false);
        let done = work(&driver, self);
        // The first look also records the fence, so that the next call need not wait for that.
        self.in_flight = done.is_err() && self.is_idle(&driver) != Ok(true);
        done
    }

    /// Succeeds if the host has the memory.
    pub fn reclaim(&mut self) -> Result<(), Error> {
        if self.in_flight && !self.is_idle(&self.gpu.enter()?)? {
            return Err(Error::Busy);
        }
        self.in_flight = false;
        Ok(())
    }

    /// Waits for this op's work. The driver's own wait has no time limit, so this one polls.
    pub fn drain(&mut self, driver: &Current<'_>, timeout_us: u64) -> Result<(), Error> {
        spin(timeout_us, |_| self.is_idle(driver))
    }

    /// Whether this op's work has run. It fails if that work faulted.
    pub fn is_idle(&mut self, driver: &Current<'_>) -> Result<bool, Error> {
        if !self.is_fenced {
            // SAFETY: the event and the stream exist.
            unsafe { driver.record_event(self.fence, self.gpu.stream)? };
            self.is_fenced = true;
        }
        // SAFETY: the event exists.
        match unsafe { driver.query_event(self.fence) } {
            Err(Error::Driver { status: driver::NOT_READY, .. }) => Ok(false),
            answer => answer.map(|()| true),
        }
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
        if self.in_flight
            && let Err(Error::Timeout { .. }) = self.drain(&driver, PATIENCE_US)
        {
            // The GPU may still write to the memory, so it must not be reused.
            self.gpu.has_leaked.store(true, Ordering::Relaxed);
        }
        // Freeing waits for all work on the GPU, which is known to be stuck.
        if self.gpu.has_leaked.load(Ordering::Relaxed) {
            return;
        }
        // SAFETY: each resource exists and is idle. Nothing can be done about a failure here.
        unsafe {
            for event in [self.fence, self.timers[0], self.timers[1]] {
                if event != Handle::NULL {
                    let _ = driver.destroy_event(event);
                }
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
