//! An entry point, and its launch.

use deltastep_gpu::delta::{Layout, Params, Variant};

use super::driver::{Handle, LaunchAttribute, LaunchConfig, fetch};
use super::gpu::{Current, Gpu};
use crate::{Error, Version};

/// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`, switched on.
static EARLY_START: LaunchAttribute = LaunchAttribute { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };

/// Older drivers cannot capture an early start in a graph.
const EARLY_START_DRIVER: Version = Version { major: 12, minor: 3 };

pub(super) struct Kernel {
    function: Handle,
    threads: u32,
    shared_bytes: u32,
    can_start_early: bool,
    /// Blocks that the whole GPU runs at once.
    pub resident_blocks: u32,
    pub architecture: u32,
}

impl Kernel {
    pub fn load(gpu: &Gpu, driver: &Current<'_>, layout: &Layout) -> Result<Self, Error> {
        let (module, image) = gpu.module(driver)?;
        let variant = Variant::of(layout);
        let (threads, shared_bytes) = (variant.threads(layout), variant.shared_bytes(layout));
        // SAFETY: the module stays loaded while the GPU is open, and the name is a C string.
        let (function, blocks_per_sm) = unsafe {
            let function = fetch(|out| driver.function(out, module, variant.name.as_ptr()))?;
            let (threads, shared_bytes) = (threads as i32, shared_bytes as usize);
            (function, fetch(|out| driver.occupancy(out, function, threads, shared_bytes))?)
        };
        Ok(Self {
            function,
            threads,
            shared_bytes,
            can_start_early: image.starts_early && gpu.info.driver_version >= EARLY_START_DRIVER,
            resident_blocks: blocks_per_sm.max(1) as u32 * gpu.info.sm_count as u32,
            architecture: image.architecture,
        })
    }

    /// With `early`, the blocks may take their SMs and prefetch while the launch ahead still runs.
    ///
    /// # Safety
    ///
    /// The stream and every view in `params` must be valid until the launch has run.
    pub unsafe fn launch(
        &self,
        driver: &Current<'_>,
        stream: Handle,
        blocks: u32,
        early: bool,
        params: &Params,
    ) -> Result<(), Error> {
        let config = LaunchConfig {
            grid: [blocks, 1, 1],
            block: [self.threads, 1, 1],
            shared_bytes: self.shared_bytes,
            stream,
            attributes: &EARLY_START,
            attribute_count: (early && self.can_start_early).into(),
        };
        let arguments = [core::ptr::from_ref(params).cast()];
        // SAFETY: the caller's contract. The driver copies the argument before it returns.
        unsafe { driver.launch_with(&config, self.function, arguments.as_ptr()) }
    }
}
