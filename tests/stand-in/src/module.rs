//! Modules, and the launch of their kernels on the CPU executor.

use std::ffi::CStr;

use deltastep_gpu::simt::{CpuLaunch, WARP};

use crate::driver::{Answer, Driver, HANDLE_STEP, Refusal, Resource, require, status};
use crate::kernel::{Call, Kernel};
use crate::memory::KERNEL_VISIBLE;
use crate::resident::{Resident, now_ns};
use crate::stream::Work;

/// What a launch may ask for without opting in to more.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// `CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES`.
const MAX_SHARED_BYTES: i32 = 8;

/// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`.
const EARLY_START: u32 = 6;

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig<'a> {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: usize,
    /// The first of `attribute_count`.
    pub attribute: Option<&'a LaunchAttribute>,
    pub attribute_count: u32,
}

impl LaunchConfig<'_> {
    pub fn plain(grid: [u32; 3], block: [u32; 3], shared_bytes: u32, stream: usize) -> Self {
        Self { grid, block, shared_bytes, stream, attribute: None, attribute_count: 0 }
    }
}

/// `CUlaunchAttribute`.
#[repr(C)]
pub struct LaunchAttribute {
    id: u32,
    value: [u64; 8],
}

#[derive(Clone)]
pub struct Launch {
    function: usize,
    shape: CpuLaunch,
    call: Call,
}

/// What follows `name` on the first line that starts with it.
fn directive<'t>(text: &'t str, name: &str) -> Option<&'t str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

/// The PTX version and the architecture.
fn header(text: &str) -> Option<([u32; 2], u32)> {
    let (major, minor) = directive(text, ".version")?.split_once('.')?;
    let architecture = directive(text, ".target")?.strip_prefix("sm_")?;
    Some(([major.parse().ok()?, minor.parse().ok()?], architecture.parse().ok()?))
}

impl Driver {
    pub fn load_module(&mut self, image: &CStr) -> Answer<usize> {
        let text = image.to_string_lossy().into_owned();
        match header(&text) {
            None if text.starts_with("\x7fELF") => Err(Refusal::Status(status::NO_BINARY_FOR_GPU)),
            None => Err(Refusal::Violation("the image has no PTX header".to_owned())),
            Some((version, _)) if version > self.board.newest_ptx => {
                Err(Refusal::Status(status::UNSUPPORTED_PTX_VERSION))
            }
            Some((_, architecture)) if architecture > self.board.architecture => {
                Err(Refusal::Status(status::NO_BINARY_FOR_GPU))
            }
            Some(_) => self.create(Resource::Module(text)),
        }
    }

    pub fn function(&self, module: usize, name: &CStr) -> Answer<usize> {
        let entry = format!(".entry {}(", name.to_string_lossy());
        require(self.module_text(module)?.contains(&entry), "the image has no such entry point")?;
        match Kernel::all().position(|kernel| kernel.name() == name) {
            Some(index) => Ok(module + 1 + index),
            None => Err(Refusal::Violation(format!("{name:?} has no CPU variant"))),
        }
    }

    pub fn set_function_attribute(&mut self, function: usize, id: i32, bytes: u32) -> Answer {
        self.entry_point(function)?;
        require(id == MAX_SHARED_BYTES, "the attribute is not modelled")?;
        require(bytes <= self.max_shared_bytes(), "more shared memory than the board has")?;
        self.shared_limits.insert(function, bytes);
        Ok(())
    }

    pub fn max_shared_bytes(&self) -> u32 {
        match self.board.architecture {
            72 => 96 << 10,
            75 => 64 << 10,
            87 => 163 << 10,
            90 | 110 => 227 << 10,
            _ => 99 << 10,
        }
    }

    pub fn occupancy(&self, function: usize, shared_bytes: usize) -> Answer<i32> {
        self.check_shared(function, shared_bytes as u32)?;
        Ok(self.entry_point(function)?.0.blocks_per_sm() as i32)
    }

    /// # Safety
    ///
    /// `params` is the function's argument.
    pub unsafe fn launch(
        &mut self,
        config: &LaunchConfig,
        function: usize,
        params: *const u8,
        is_cooperative: bool,
    ) -> Answer {
        let (kernel, text) = self.entry_point(function)?;
        let ([blocks, 1, 1], [threads, 1, 1]) = (config.grid, config.block) else {
            return require(false, "a launch in several dimensions");
        };
        require(blocks > 0, "a launch without blocks")?;
        require(threads.is_multiple_of(WARP) && threads <= kernel.max_threads(), "bad threads")?;
        self.check_shared(function, config.shared_bytes)?;
        // SAFETY: the caller's contract.
        let call = unsafe { kernel.call(params) }?;
        require(
            is_cooperative || !call.waits_for_blocks(),
            "blocks that wait for each other must start together",
        )?;
        let fits = blocks <= self.board.sm_count * kernel.blocks_per_sm();
        require(
            !is_cooperative || (self.board.cooperative_launch && fits),
            "the blocks cannot start together",
        )?;

        let attribute = config.attribute.filter(|_| config.attribute_count > 0);
        let starts_early = attribute.is_some_and(|it| it.id == EARLY_START && it.value[0] == 1);
        require(config.attribute_count == u32::from(starts_early), "an unknown attribute")?;
        require(
            !starts_early || text.contains("griddepcontrol.wait"),
            "an early start of a kernel that does not wait for the one ahead",
        )?;
        (self.last_blocks, self.last_started_early) = (blocks, starts_early);
        if let Kernel::Solo(place) = kernel {
            self.unused_ops &= !(1 << place);
        }

        let seed = self.calls.values().sum();
        let shape = CpuLaunch {
            blocks,
            warps: threads / WARP,
            shared_bytes: config.shared_bytes,
            seed,
            now_ns,
        };
        let launch = Launch { function, shape, call };
        if launch.call.is_resident() {
            return self.reside(config.stream, launch);
        }
        self.submit(config.stream, Work::Launch(Box::new(launch)))
    }

    fn reside(&mut self, stream: usize, Launch { shape, call, .. }: Launch) -> Answer {
        let views = call.views();
        views
            .iter()
            .try_for_each(|&(address, bytes)| self.check_range(KERNEL_VISIBLE, address, bytes))?;
        self.last_priority = self.stream(stream)?.priority;
        let newest = &mut self.stream(stream)?.resident;
        // SAFETY: each view lies in an allocation, which it is a violation to free before this ends.
        let resident = Resident::start(newest.take(), views, move || unsafe { call.run(shape) });
        *newest = Some(resident.clone());
        self.residents.retain(Resident::is_running);
        self.residents.push(resident);
        Ok(())
    }

    /// The views are checked now and not at the launch, to catch memory that was freed in between.
    pub fn run(&self, Launch { function, shape, call }: &Launch) -> Answer {
        self.entry_point(*function)?;
        for (address, bytes) in call.views() {
            self.check_range(KERNEL_VISIBLE, address, bytes)?;
        }
        // SAFETY: each view lies in a live allocation, which only driver calls and a host that
        // waits for this launch touch.
        unsafe { call.run(*shape) };
        Ok(())
    }

    fn check_shared(&self, function: usize, bytes: u32) -> Answer {
        let limit = self.shared_limits.get(&function).copied().unwrap_or(DEFAULT_SHARED_BYTES);
        require(bytes <= limit, "more shared memory than the function has opted in to")
    }

    fn entry_point(&self, function: usize) -> Answer<(Kernel, &str)> {
        let place = function % HANDLE_STEP;
        let kernel = place.checked_sub(1).and_then(|index| Kernel::all().nth(index));
        let kernel = kernel.ok_or(Refusal::Violation("bad function".to_owned()))?;
        Ok((kernel, self.module_text(function - place)?))
    }

    fn module_text(&self, module: usize) -> Answer<&str> {
        match self.resources.get(&module) {
            Some(Resource::Module(text)) => Ok(text),
            _ => Err(Refusal::Violation("the module is not loaded".to_owned())),
        }
    }
}
