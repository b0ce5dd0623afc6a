//! A `Model` that owns its arena, on a GPU or on the CPU.

use std::fs::File;

use deltastep::{Device, Footprint, Image, Model, ModelOptions};

use crate::Result;
use crate::arena::HeapArena;

static CPU: Device = Device::cpu();

pub struct Loaded {
    pub model: Model<'static>,
    pub footprint: Footprint,
    /// Declared after `model`, so that it is dropped after it.
    _arena: HeapArena,
}

impl Loaded {
    /// Without a `gpu` it runs on the CPU.
    pub fn new(
        gpu: Option<&'static Device>,
        image: &Image<File>,
        options: ModelOptions,
    ) -> Result<Self> {
        let footprint = image.footprint(options, &mut vec![0; image.planning_bytes()])?;
        let bytes = if gpu.is_some() { footprint.cuda_host_bytes } else { footprint.host_bytes };
        // SAFETY: the model is dropped first.
        let (arena, memory) = unsafe { HeapArena::lend(bytes) };
        let model = Model::new(gpu.unwrap_or(&CPU), memory, image, options)?;
        Ok(Self { model, footprint, _arena: arena })
    }
}

pub fn open(path: &str) -> Result<Image<File>> {
    Ok(Image::open_with(File::open(path)?, &mut vec![0; 1 << 20])?)
}
