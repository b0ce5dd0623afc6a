//! An entry point, and its launch.

use deltastep_gpu::delta::{Layout, Params, Variant};

use super::driver::{Handle, LaunchAttribute, LaunchConfig, fetch};
use super::gpu::{Current, Gpu};
use crate::{Error, Version};

/// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`, switched on.
static EARLY_START: LaunchAttribute = LaunchAttribute { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };

/// Older drivers cannot capture an early start in a graph.
const EARLY_START_DRIVER: Version = Version { major: 12, minor: 3 };

/// `CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES`.
const MAX_SHARED_BYTES: i32 = 8;

/// The entry points that one layout can need.
pub(super) struct Kernel {
    best: Entry,
    /// For tensors that are not aligned as `best` needs.
    general: Entry,
    can_start_early: bool,
    /// Blocks that the whole GPU runs at once.
    pub resident_blocks: u32,
    pub architecture: u32,
}

struct Entry {
    function: Handle,
    threads: u32,
    shared_bytes: u32,
}

impl Entry {
    fn find(
        gpu: &Gpu,
        driver: &Current<'_>,
        module: Handle,
        variant: Variant,
        layout: &Layout,
    ) -> Result<Self, Error> {
        // SAFETY: the module stays loaded while the GPU is open, and the name is a C string.
        let function = fetch(|out| unsafe { driver.function(out, module, variant.name.as_ptr()) })?;
        // Ops of every shape share the function, so each asks for the most that any of them needs.
        let most = variant.max_shared_bytes().min(gpu.info.shared_bytes) as i32;
        // SAFETY: the function exists.
        unsafe { driver.set_function_attribute(function, MAX_SHARED_BYTES, most)? };
        Ok(Self {
            function,
            threads: variant.threads(layout),
            shared_bytes: variant.shared_bytes(layout),
        })
    }
}

impl Kernel {
    pub fn load(gpu: &Gpu, driver: &Current<'_>, layout: &Layout) -> Result<Self, Error> {
        // Every Jetson has room for every variant. Turing, with 64 KiB, does not.
        let (tuned, room) = (Variant::of(layout), gpu.info.shared_bytes);
        let best = if tuned.shared_bytes(layout) <= room { tuned } else { Variant::GENERAL };
        let (what, bytes) =
            ("the shared memory for this head", Variant::GENERAL.shared_bytes(layout));
        Error::check_range(what, bytes as usize, 0, room as usize)?;

        let (module, image) = gpu.module(driver)?;
        let best = Entry::find(gpu, driver, module, best, layout)?;
        let (threads, shared_bytes) = (best.threads as i32, best.shared_bytes as usize);
        // SAFETY: the function exists.
        let blocks_per_sm =
            fetch(|out| unsafe { driver.occupancy(out, best.function, threads, shared_bytes) })?;
        Ok(Self {
            best,
            general: Entry::find(gpu, driver, module, Variant::GENERAL, layout)?,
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
        let entry = if params.is_aligned() { &self.best } else { &self.general };
        let config = LaunchConfig {
            grid: [blocks, 1, 1],
            block: [entry.threads, 1, 1],
            shared_bytes: entry.shared_bytes,
            stream,
            attributes: &EARLY_START,
            attribute_count: (early && self.can_start_early).into(),
        };
        let arguments = [core::ptr::from_ref(params).cast()];
        // SAFETY: the caller's contract. The driver copies the argument before it returns.
        unsafe { driver.launch_with(&config, entry.function, arguments.as_ptr()) }
    }
}
