//! The other side of [`DeltaStep::enqueue`](deltastep::DeltaStep::enqueue): a program with a
//! stream, device buffers and graphs of its own.

mod driver;
mod rows;

use std::ffi::CStr;

use deltastep::Stream;
pub use driver::Driver;
use driver::fetch;
pub use rows::{DeviceRows, DeviceToken, Placement};

const STREAM_NON_BLOCKING: u32 = 1;

/// The strictest: any call that a graph cannot hold breaks the capture.
const CAPTURE_MODE_GLOBAL: u32 = 0;

/// The primary context, current on this thread, and a stream in it.
pub struct Caller {
    driver: Driver,
    stream: usize,
}

impl Caller {
    /// On GPU 0 of this driver.
    pub fn new(driver: &CStr) -> Self {
        let driver = Driver::open(driver);
        // SAFETY: each call writes one handle, which `drop` gives back.
        let stream = unsafe {
            driver.push_context(fetch(|out| driver.retain_context(out, driver.first_device())));
            fetch(|out| driver.create_stream(out, STREAM_NON_BLOCKING))
        };
        Self { driver, stream }
    }

    /// Its stream.
    pub fn stream(&self) -> Stream<'_> {
        Stream::from_raw(std::ptr::with_exposed_provenance_mut(self.stream))
    }

    /// Waits for its stream.
    #[track_caller]
    pub fn synchronize(&self) {
        // SAFETY: the stream exists.
        unsafe { self.driver.synchronize(self.stream) }
    }

    /// Waits for all work in the context.
    #[track_caller]
    pub fn synchronize_context(&self) {
        // SAFETY: the context is current.
        unsafe { self.driver.synchronize_context() }
    }

    /// The device memory that the driver says is free.
    pub fn free_bytes(&self) -> usize {
        // SAFETY: the call writes two sizes.
        fetch(|out| unsafe { self.driver.memory(out, &mut 0) })
    }

    /// Device memory with any contents.
    pub fn allocate(&self, bytes: usize) -> Buffer<'_> {
        // SAFETY: the call writes one address, which the buffer gives back.
        let address = fetch(|out| unsafe { self.driver.allocate(out, bytes) });
        Buffer { caller: self, address, bytes }
    }

    /// Captures what `enqueue` puts on the stream.
    pub fn capture(&self, enqueue: impl FnOnce()) -> Graph<'_> {
        let driver = &self.driver;
        // SAFETY: the stream exists, and each graph is destroyed once.
        unsafe {
            driver.begin_capture(self.stream, CAPTURE_MODE_GLOBAL);
            enqueue();
            let graph = fetch(|out| driver.end_capture(self.stream, out));
            let executable = fetch(|out| driver.instantiate(out, graph, 0));
            driver.destroy_graph(graph);
            Graph { caller: self, executable }
        }
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        // SAFETY: undoes `new`. Buffers and graphs borrow the caller, so none is left.
        unsafe {
            self.driver.destroy_stream(self.stream);
            fetch(|out| self.driver.pop_context(out));
            self.driver.release_context(self.driver.first_device());
        }
    }
}

/// Device memory. Its copies come after all that is on the caller's stream, and end before they
/// return.
pub struct Buffer<'c> {
    caller: &'c Caller,
    address: u64,
    bytes: usize,
}

impl Buffer<'_> {
    /// Where it starts.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Writes from `offset_bytes` on.
    pub fn write(&self, offset_bytes: usize, from: &[u8]) {
        assert!(offset_bytes + from.len() <= self.bytes);
        self.caller.synchronize();
        let driver = &self.caller.driver;
        // SAFETY: both sides have the bytes.
        unsafe {
            driver.upload(self.address + offset_bytes as u64, from.as_ptr(), from.len());
            // A copy from pageable memory may still be under way, on the legacy stream.
            driver.synchronize(0);
        }
    }

    /// Reads from `offset_bytes` on.
    pub fn read(&self, offset_bytes: usize, to: &mut [u8]) {
        assert!(offset_bytes + to.len() <= self.bytes);
        self.caller.synchronize();
        let from = self.address + offset_bytes as u64;
        // SAFETY: both sides have the bytes.
        unsafe { self.caller.driver.download(to.as_mut_ptr(), from, to.len()) }
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        self.caller.synchronize();
        // SAFETY: nothing uses it any more.
        unsafe { self.caller.driver.free(self.address) }
    }
}

/// A captured graph.
pub struct Graph<'c> {
    caller: &'c Caller,
    executable: usize,
}

impl Graph<'_> {
    /// Puts it on the caller's stream.
    ///
    /// # Safety
    ///
    /// As for each call that it captured.
    pub unsafe fn replay(&self) {
        // SAFETY: the caller's contract.
        unsafe { self.caller.driver.launch_graph(self.executable, self.caller.stream) }
    }
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        self.caller.synchronize();
        // SAFETY: it is not running.
        unsafe { self.caller.driver.destroy_executable(self.executable) }
    }
}
