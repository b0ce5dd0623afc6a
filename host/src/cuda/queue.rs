//! What one op owns on a GPU: device memory, pinned memory, streams, and events that follow its work.

use core::ptr;
use core::sync::atomic::Ordering;

use super::driver::{self, Handle, fetch};
use super::gpu::{Current, Gpu, STREAM_NON_BLOCKING};
use crate::executor::saturate;
use crate::{Deadline, Error};

/// The time for a copy, and for running work to end when an op is dropped.
const PATIENCE_US: u64 = 10_000_000;

const EVENT_DISABLE_TIMING: u32 = 2;
const HOST_ALLOC_DEVICE_MAP: u32 = 2;

/// A field is zero until its resource exists, so that `drop` can undo a set-up that failed halfway.
pub(super) struct Queue<'g> {
    pub gpu: &'g Gpu,
    /// For timing a launch.
    pub timers: [Handle; 2],
    /// Steps and copies, during which the GPU has all of the memory.
    pub work: Lane,
    /// Copies to the staging area that nobody waits for, on the same stream.
    pub fetches: Lane,
    /// Resident kernels, which would hold up all else on a stream that they shared.
    pub residents: Lane,
    /// That of the op's own stream for `work`, if it has one.
    priority: Option<u8>,
    pub memory: u64,
    pub pinned: *mut u8,
}

// SAFETY: it owns the pinned memory, and the driver lets any thread use the handles.
unsafe impl Send for Queue<'_> {}
// SAFETY: the pinned memory is reached only through an exclusive borrow of its owner.
unsafe impl Sync for Queue<'_> {}

/// One kind of an op's work on a stream, which may also carry that of others.
#[derive(Default)]
pub(super) struct Lane {
    pub stream: Handle,
    /// Recorded behind the work.
    fence: Handle,
    /// Whether the work may still be running.
    pub is_busy: bool,
    /// Whether `fence` has been recorded since work last started.
    is_fenced: bool,
}

impl Lane {
    /// To be called before work is put on the stream.
    pub fn begin(&mut self) {
        (self.is_busy, self.is_fenced) = (true, false);
    }

    /// Whether the work has run. It fails if that work faulted.
    pub fn is_idle(&mut self, gpu: &Gpu) -> Result<bool, Error> {
        if self.is_busy {
            self.look(&gpu.enter()?)?;
        }
        Ok(!self.is_busy)
    }

    /// Waits for the work. The driver's own wait has no time limit, so this one polls.
    pub fn drain(&mut self, gpu: &Gpu) -> Result<(), Error> {
        if !self.is_busy {
            return Ok(());
        }
        let driver = gpu.enter()?;
        let is_done = Deadline::after_us(PATIENCE_US).spin(|| self.look(&driver))?;
        if is_done { Ok(()) } else { Err(Error::Timeout { timeout_us: PATIENCE_US }) }
    }

    /// Marks the end of the work. The first look that follows at once would find it yet to be reached.
    pub fn fence(&mut self, driver: &Current<'_>) -> Result<(), Error> {
        if !self.is_fenced {
            // SAFETY: the event and the stream exist.
            unsafe { driver.record_event(self.fence, self.stream)? };
            self.is_fenced = true;
        }
        Ok(())
    }

    /// Asks the driver whether the work has run.
    fn look(&mut self, driver: &Current<'_>) -> Result<bool, Error> {
        self.fence(driver)?;
        // SAFETY: the event exists.
        match unsafe { driver.query_event(self.fence) } {
            Err(Error::Driver { status: driver::NOT_READY, .. }) => {}
            answer => answer.map(|()| self.is_busy = false)?,
        }
        Ok(!self.is_busy)
    }
}

impl<'g> Queue<'g> {
    pub fn new(gpu: &'g Gpu, device_bytes: u64, pinned_bytes: u64) -> Result<Self, Error> {
        let driver = gpu.enter()?;
        let lane = || Lane { stream: gpu.stream, ..Lane::default() };
        let mut queue = Self {
            gpu,
            timers: [Handle::NULL; 2],
            work: lane(),
            fetches: lane(),
            residents: Lane::default(),
            priority: None,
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
            for lane in queue.lanes() {
                lane.fence = fetch(|out| driver.create_event(out, EVENT_DISABLE_TIMING))?;
            }
            for event in &mut queue.timers {
                *event = fetch(|out| driver.create_event(out, 0))?;
            }
        }
        Ok(queue)
    }

    /// Gives the memory to the GPU while `start` puts something on the stream. The GPU keeps it until
    /// that is found to have run.
    pub fn lend<T>(
        &mut self,
        start: impl FnOnce(&Current<'_>, &mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.reclaim()?;
        let driver = self.gpu.enter()?;
        self.work.begin();
        start(&driver, self).inspect_err(|_| _ = self.work.fence(&driver))
    }

    /// Succeeds if the host has the memory.
    pub fn reclaim(&mut self) -> Result<(), Error> {
        if self.work.is_idle(self.gpu)? { Ok(()) } else { Err(Error::Busy) }
    }

    /// Moves all further work to streams of its own. No resident kernel may be waiting for a call.
    pub fn set_priority(&mut self, priority: u8) -> Result<(), Error> {
        let gpu = self.gpu;
        self.lanes().into_iter().try_for_each(|lane| lane.drain(gpu))?;
        let driver = gpu.enter()?;
        let work = new_stream(&driver, priority)?;
        let residents = match self.residents.stream {
            Handle::NULL => Handle::NULL,
            _ => new_stream(&driver, priority).inspect_err(|_| destroy(&driver, work))?,
        };
        self.destroy_streams(&driver);
        (self.work.stream, self.fetches.stream, self.residents.stream) = (work, work, residents);
        self.priority = Some(priority);
        Ok(())
    }

    /// Sees to it that resident kernels have a stream.
    pub fn lodge(&mut self) -> Result<(), Error> {
        if self.residents.stream == Handle::NULL {
            self.residents.stream = new_stream(&self.gpu.enter()?, self.priority.unwrap_or(0))?;
        }
        Ok(())
    }

    fn lanes(&mut self) -> [&mut Lane; 3] {
        [&mut self.work, &mut self.fetches, &mut self.residents]
    }

    fn destroy_streams(&self, driver: &Current<'_>) {
        destroy(driver, self.residents.stream);
        if self.priority.is_some() {
            destroy(driver, self.work.stream);
        }
    }
}

/// To the driver, lower numbers come first. It takes any, and clamps it.
fn new_stream(driver: &Current<'_>, priority: u8) -> Result<Handle, Error> {
    // SAFETY: it writes one handle.
    fetch(|out| unsafe {
        driver.create_ranked_stream(out, STREAM_NON_BLOCKING, -i32::from(priority))
    })
}

fn destroy(driver: &Current<'_>, stream: Handle) {
    if stream != Handle::NULL {
        // SAFETY: it is the op's own, and idle. Nothing can be done about a failure here.
        let _ = unsafe { driver.destroy_stream(stream) };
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
        let gpu = self.gpu;
        let Ok(driver) = gpu.enter() else { return };
        if self
            .lanes()
            .into_iter()
            .any(|lane| matches!(lane.drain(gpu), Err(Error::Timeout { .. })))
        {
            // The GPU may still write to the memory, so it must not be reused.
            gpu.has_leaked.store(true, Ordering::Relaxed);
        }
        // Freeing waits for all work on the GPU, which is known to be stuck.
        if gpu.has_leaked.load(Ordering::Relaxed) {
            return;
        }
        self.destroy_streams(&driver);
        // SAFETY: each resource exists and is idle. Nothing can be done about a failure here.
        unsafe {
            for event in self.lanes().map(|lane| lane.fence).into_iter().chain(self.timers) {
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
