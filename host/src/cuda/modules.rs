//! The kernel images that a GPU has loaded. One is loaded when an op first needs it.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use deltastep_ptx::{Image, Module, Packed};

use super::driver::{self, Handle, fetch};
use super::gpu::Current;
use super::os::Pages;
use crate::{Error, GpuInfo, Version};

pub(super) struct Modules {
    /// No newer image is used.
    architecture: u32,
    takes_compiled: bool,
    /// The handle of each image of each module, or zero.
    handles: [[AtomicUsize; Module::MAX_IMAGES]; Module::COUNT],
    /// Whether the driver has been given PTX.
    pub has_used_ptx: AtomicBool,
}

impl Modules {
    pub fn new(architecture: u32, takes_compiled: bool) -> Self {
        let (handles, has_used_ptx) = Default::default();
        Self { architecture, takes_compiled, handles, has_used_ptx }
    }

    /// The newest image of a module that this GPU runs and its driver accepts, loaded.
    pub fn get(
        &self,
        driver: &Current<'_>,
        gpu: &GpuInfo,
        module: &'static Module,
    ) -> Result<(Handle, &'static Image), Error> {
        let offered = || {
            let images = module.images.iter().zip(&self.handles[module.number]);
            images.filter(|(image, _)| image.architecture <= self.architecture)
        };
        for (image, module) in offered() {
            if let module @ 1.. = module.load(Ordering::Acquire) {
                return Ok((Handle(module), image));
            }
        }
        let mut ptx = Version { major: 0, minor: 0 };
        for (image, shared) in offered() {
            let compiled = if self.takes_compiled { image.code.compiled } else { &[] };
            // A driver refuses what a newer CUDA release has compiled, in several ways.
            let loaded = first_accepted(compiled, gpu.architecture, |code| load(driver, code));
            match loaded.map_or_else(|| self.compile(driver, image), Ok) {
                Err(Error::Driver { status: driver::UNSUPPORTED_PTX_VERSION, .. }) => {
                    (ptx.major, ptx.minor) = image.ptx_version;
                }
                loaded => return Ok((share(driver, shared, loaded?), image)),
            }
        }
        Err(Error::PtxTooNew { ptx, driver: gpu.driver_version })
    }

    /// # Safety
    ///
    /// No op is left.
    pub unsafe fn unload(&self, driver: &Current<'_>) {
        for module in self.handles.as_flattened() {
            if let module @ 1.. = module.load(Ordering::Acquire) {
                // SAFETY: the caller's contract. Nothing can be done about a failure here.
                let _ = unsafe { driver.unload_module(Handle(module)) };
            }
        }
    }

    fn compile(&self, driver: &Current<'_>, image: &Image) -> Result<Handle, Error> {
        load(driver, &image.code.text).inspect(|_| self.has_used_ptx.store(true, Ordering::Relaxed))
    }
}

/// What `load` makes of the first code for this very architecture that it does not refuse.
fn first_accepted<C, T>(
    compiled: &[(u32, C)],
    architecture: u32,
    mut load: impl FnMut(&C) -> Result<T, Error>,
) -> Option<T> {
    let mut own = compiled.iter().filter(|(target, _)| *target == architecture);
    own.find_map(|(_, code)| load(code).ok())
}

fn load(driver: &Current<'_>, code: &Packed) -> Result<Handle, Error> {
    let no_room = Error::OutOfMemory { call: "mmap", bytes: code.len as u64 };
    let mut pages = Pages::new(code.len).ok_or(no_room)?;
    if !code.unpack(&mut pages) {
        return Err(Error::Unsupported {
            what: "loading kernels",
            why: "this program's file is damaged",
        });
    }
    // SAFETY: it is a C string of PTX, or a whole cubin. The driver keeps a copy.
    fetch(|out| unsafe { driver.load_module(out, pages.as_ptr().cast()) })
}

/// Keeps `module` for other ops, unless another thread was first. Returns the one that is kept.
fn share(driver: &Current<'_>, shared: &AtomicUsize, module: Handle) -> Handle {
    match shared.compare_exchange(0, module.0, Ordering::AcqRel, Ordering::Acquire) {
        Ok(_) => module,
        Err(first) => {
            // SAFETY: nobody else has seen this module.
            let _ = unsafe { driver.unload_module(module) };
            Handle(first)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compiled_kernels_are_offered_in_turn_and_only_to_their_own_architecture() {
        let compiled = [(72, "xavier"), (87, "refused"), (87, "orin"), (90, "refused")];
        let refusal = Error::Driver { call: "cuModuleLoadData", status: 200 };
        let load = |&code: &&'static str| if code == "refused" { Err(refusal) } else { Ok(code) };
        let taken = [72, 87, 89, 90].map(|gpu| first_accepted(&compiled, gpu, load));
        assert_eq!(taken, [Some("xavier"), Some("orin"), None, None]);
    }
}
