//! Entry points, and their launch.

use core::ffi::c_void;

use deltastep_gpu::simt::WARP;

use super::driver::{Handle, LaunchAttribute, LaunchConfig, fetch};
use super::gpu::{Current, Gpu};
use crate::executor::{EntryPoint, Function, Grid, Start};
use crate::{Error, Version};

/// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`, switched on.
static EARLY_START: LaunchAttribute = LaunchAttribute { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };

/// Older drivers cannot capture an early start in a graph.
const EARLY_START_DRIVER: Version = Version { major: 12, minor: 3 };

/// `CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES`.
const MAX_SHARED_BYTES: i32 = 8;

impl Gpu {
    /// Finds an entry point, and loads its module if nobody has yet.
    pub fn function(&self, entry: &EntryPoint) -> Result<Function, Error> {
        let (room, shared_bytes) = (self.info.shared_bytes, entry.shared_bytes as usize);
        Error::check_range("the shared memory of a block", shared_bytes, 0, room as usize)?;
        let driver = self.enter()?;
        let (module, image) = self.modules.get(&driver, &self.info, entry.module)?;
        let threads = (entry.warps * WARP) as i32;
        // SAFETY: the module stays loaded while the GPU is open, and the name is a C string.
        unsafe {
            let handle = fetch(|out| driver.function(out, module, entry.name.as_ptr()))?;
            // Ops of every shape share the function, so each asks for the most that any of them needs.
            let most = entry.max_shared_bytes.min(room) as i32;
            driver.set_function_attribute(handle, MAX_SHARED_BYTES, most)?;
            let blocks_per_sm = fetch(|out| driver.occupancy(out, handle, threads, shared_bytes))?;
            let blocks = blocks_per_sm.max(1) as u32 * self.info.sm_count as u32;
            let starts_early = image.starts_early && self.info.driver_version >= EARLY_START_DRIVER;
            Ok(Function::on_gpu(handle.0, blocks, starts_early, Some(image.architecture)))
        }
    }
}

/// A stream to launch on.
pub(crate) struct GpuLauncher<'l> {
    pub(super) driver: &'l Current<'l>,
    pub(super) stream: Handle,
}

impl GpuLauncher<'_> {
    /// # Safety
    ///
    /// `params` is the function's argument. The stream and every view in it must be valid until the
    /// launch has run.
    pub unsafe fn launch(
        &self,
        function: &Function,
        grid: Grid,
        params: *const c_void,
    ) -> Result<(), Error> {
        let (handle, threads, stream) = (Handle(function.handle), grid.warps * WARP, self.stream);
        let Grid { blocks, shared_bytes, start, .. } = grid;
        let config = LaunchConfig {
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            shared_bytes,
            stream,
            attributes: &EARLY_START,
            attribute_count: (start == Start::Early && function.can_start_early).into(),
        };
        // SAFETY: the caller's contract. The driver copies the argument before it returns.
        unsafe {
            if start == Start::Together {
                self.driver.launch_cooperative(
                    handle,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    shared_bytes,
                    stream,
                    &params,
                )
            } else {
                self.driver.launch_with(&config, handle, &params)
            }
        }
    }
}
