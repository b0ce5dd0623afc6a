//! An open GPU: its primary context, a stream, and the kernel images that it has loaded.

use core::ffi::CStr;
use core::marker::PhantomData;
use core::sync::atomic::{AtomicBool, Ordering};

use deltastep_ptx::OLDEST_ARCHITECTURE;

use super::driver::{self, Driver, Handle, fetch};
use super::modules::Modules;
use super::{GpuInfo, Stream};
use crate::Error;

pub(super) const STREAM_NON_BLOCKING: u32 = 1;

/// How [`Device::cuda_with`](crate::Device::cuda_with) opens a GPU.
#[derive(Clone, Copy, Debug)]
pub struct CudaOptions<'a> {
    ordinal: usize,
    driver: &'a CStr,
    max_architecture: u32,
    mapped_memory: bool,
    cooperative_launch: bool,
    compiled_kernels: bool,
    stream: Option<Handle>,
}

impl<'a> CudaOptions<'a> {
    /// The GPU with this number, opened as [`Device::cuda`](crate::Device::cuda) does.
    pub const fn new(ordinal: usize) -> Self {
        // The name without a version comes with the toolkit, which a board need not have.
        Self {
            ordinal,
            driver: c"libcuda.so.1",
            max_architecture: u32::MAX,
            mapped_memory: true,
            cooperative_launch: true,
            compiled_kernels: true,
            stream: None,
        }
    }

    /// Loads the driver from this file.
    ///
    /// # Safety
    ///
    /// If the file is a library, it is a CUDA driver or behaves as one. Its code runs in this
    /// process.
    #[must_use]
    pub const unsafe fn with_driver(self, path: &'a CStr) -> Self {
        Self { driver: path, ..self }
    }

    /// Uses no kernel image newer than this: with 87, a workstation runs the kernels of an Orin.
    #[must_use]
    pub const fn with_max_architecture(self, max_architecture: u32) -> Self {
        Self { max_architecture, ..self }
    }

    /// Does all of the device's own work on this stream, in place of one that it creates: set-up,
    /// steps from host slices, and calls on a slot's state. These then run at the stream's priority,
    /// and after the steps that were enqueued on it.
    ///
    /// # Safety
    ///
    /// The stream belongs to the GPU's primary context and outlives the device, and is not being
    /// captured during any such call.
    #[must_use]
    pub const unsafe fn with_stream(self, stream: Stream<'_>) -> Self {
        Self { stream: Some(stream.handle), ..self }
    }

    /// Copies inputs and outputs to and from the device, as on a GPU that cannot map host memory.
    #[must_use]
    pub const fn without_mapped_memory(self) -> Self {
        Self { mapped_memory: false, ..self }
    }

    /// Runs programs with a launch for each op, as on a GPU that lacks cooperative launches.
    #[must_use]
    pub const fn without_cooperative_launch(self) -> Self {
        Self { cooperative_launch: false, ..self }
    }

    /// Has the driver compile the PTX, even if this build holds kernels that were compiled for the GPU.
    #[must_use]
    pub const fn without_compiled_kernels(self) -> Self {
        Self { compiled_kernels: false, ..self }
    }
}

pub(crate) struct Gpu {
    pub info: GpuInfo,
    pub(super) driver: Driver,
    /// All ops share it.
    pub(super) stream: Handle,
    owns_stream: bool,
    pub maps_memory: bool,
    pub cooperates: bool,
    /// Set when an op was dropped with work still running, which needs the context to stay.
    pub(super) has_leaked: AtomicBool,
    device: i32,
    context: Handle,
    pub(super) modules: Modules,
}

impl Gpu {
    pub fn open(options: &CudaOptions<'_>) -> Result<Self, Error> {
        let (driver, ordinal) = (Driver::open(options.driver)?, options.ordinal);
        // SAFETY: these calls write just the integer that they are handed.
        let device = unsafe {
            let count = match driver.init(0) {
                Err(Error::Driver { status: driver::NO_DEVICE, .. }) => 0,
                started => started.and_then(|()| fetch(|out| driver.device_count(out)))? as usize,
            };
            if ordinal >= count {
                return Err(Error::NoSuchDevice { ordinal, count });
            }
            fetch(|out| driver.device(out, ordinal as i32))?
        };
        let info = GpuInfo::query(&driver, device, ordinal)?;
        let architecture = info.architecture.min(options.max_architecture);
        if architecture < OLDEST_ARCHITECTURE {
            return Err(Error::UnsupportedGpu { architecture, oldest: OLDEST_ARCHITECTURE });
        }
        // SAFETY: `drop` releases it.
        let context = fetch(|out| unsafe { driver.retain_context(out, device) })?;
        let mut gpu = Self {
            stream: options.stream.unwrap_or_default(),
            owns_stream: false,
            maps_memory: info.mapped_memory && options.mapped_memory,
            cooperates: info.cooperative_launch && options.cooperative_launch,
            has_leaked: AtomicBool::new(false),
            modules: Modules::new(architecture, options.compiled_kernels),
            info,
            driver,
            device,
            context,
        };
        if options.stream.is_none() {
            gpu.stream = gpu.enter().and_then(|driver| {
                // SAFETY: `drop` destroys it.
                fetch(|out| unsafe { driver.create_stream(out, STREAM_NON_BLOCKING) })
            })?;
            gpu.owns_stream = true;
        }
        Ok(gpu)
    }

    /// Makes the context current on this thread for as long as the result lives.
    pub(super) fn enter(&self) -> Result<Current<'_>, Error> {
        // SAFETY: the context is retained.
        let pushed = unsafe {
            let must_push = fetch(|out| self.driver.current_context(out))? != self.context;
            if must_push {
                self.driver.push_context(self.context)?;
            }
            must_push
        };
        Ok(Current { driver: &self.driver, pushed, _this_thread: PhantomData })
    }

    /// Whether the driver has been given PTX so far.
    pub fn has_used_ptx(&self) -> bool {
        self.modules.has_used_ptx.load(Ordering::Relaxed)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if *self.has_leaked.get_mut() {
            return;
        }
        // SAFETY: ops borrow the GPU, so none is left. Nothing can be done about a failure here.
        unsafe {
            if let Ok(driver) = self.enter() {
                if self.owns_stream {
                    let _ = driver.destroy_stream(self.stream);
                }
                self.modules.unload(&driver);
            }
            let _ = self.driver.release_context(self.device);
        }
    }
}

/// The driver, while a GPU's context is current.
pub(super) struct Current<'g> {
    driver: &'g Driver,
    pushed: bool,
    _this_thread: PhantomData<*const ()>,
}

impl core::ops::Deref for Current<'_> {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.driver
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: undoes the push on the same thread.
            let _ = fetch(|out| unsafe { self.driver.pop_context(out) });
        }
    }
}
