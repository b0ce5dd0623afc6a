//! A language model that decodes greedily from host memory, as a user's loop does.

use std::ffi::c_void;
use std::fs::File;

use deltastep::{
    Capacity, Device, DeviceTensor, DeviceTensorMut, Dtype, Feed, Footprint, Image, Model,
    ModelOptions, Results, Sampling, Stream,
};

use crate::arena::HeapArena;
use crate::{Result, time_each};

const ONE_SLOT: ModelOptions = ModelOptions::new(Capacity::ONE);
const FIRST_TOKEN: u32 = 1;
const CHECKED_TOKENS: [u32; 2] = [FIRST_TOKEN, 2];

/// One sequence, which is fed the tokens that it samples.
pub struct Decoder {
    pub model: Model<'static>,
    pub footprint: Footprint,
    /// The last that was sampled.
    pub token: u32,
    /// Declared after `model`, so that it is dropped after it.
    _arena: HeapArena,
}

impl Decoder {
    pub fn new(device: &'static Device, path: &str) -> Result<Self> {
        let (image, options) = (open(path)?, ONE_SLOT.with_sampling());
        let footprint = footprint(&image, options)?;
        // SAFETY: the model is dropped first.
        let (arena, memory) = unsafe { HeapArena::lend(footprint.cuda_host_bytes) };
        let model = Model::new(device, memory, &image, options)?;
        Ok(Self { model, footprint, token: FIRST_TOKEN, _arena: arena })
    }

    /// Starts the sequence again, and decodes so many tokens on the whole card.
    pub fn restart(&mut self, tokens: usize) -> Result<()> {
        self.model.program().set_sm_limit(None)?;
        self.model.reset(0)?;
        self.token = FIRST_TOKEN;
        (0..tokens).try_for_each(|_| self.step())
    }

    /// Decodes a token for each sample.
    pub fn time(&mut self, samples_us: &mut [f64]) -> Result<()> {
        time_each(samples_us, || self.step())
    }

    /// Queues a step whose token, settings and result are each a piece of `words`.
    ///
    /// # Safety
    /// `words` is 1 KiB of zeros on the device, and outlives the work.
    pub unsafe fn enqueue(&mut self, stream: *mut c_void, words: u64) -> Result<()> {
        let input = |at, len| DeviceTensor::from_raw(words + at, len, Dtype::U32);
        let inputs = [input(0, 1), input(256, Sampling::WORDS)];
        let mut outputs = [DeviceTensorMut::from_raw(words + 512, 1, Dtype::U32)];
        let (program, stream) = (self.model.program(), Stream::from_raw(stream));
        // SAFETY: the caller's promise.
        Ok(unsafe { program.enqueue(stream, &[0], 1, &inputs, &mut outputs) }?)
    }

    fn step(&mut self) -> Result<()> {
        let mut next = [0];
        self.model.decode(0, Feed::tokens(&[self.token]), Results::new().with_tokens(&mut next))?;
        [self.token] = next;
        Ok(())
    }
}

/// Holds the first logits of an image on `device` to the CPU's bits.
pub fn check(device: &Device, path: &str) -> Result<()> {
    let image = open(path)?;
    if first_logits(device, &image)? != first_logits(&Device::cpu(), &image)? {
        return Err("the logits differ from the CPU's".into());
    }
    Ok(())
}

fn first_logits(device: &Device, image: &Image<File>) -> Result<Vec<u32>> {
    let options = ONE_SLOT.with_logits();
    let mut memory = vec![0; footprint(image, options)?.host_bytes];
    let mut model = Model::new(device, &mut memory[..], image, options)?;
    let vocabulary = image.vocabulary().ok_or("the image is no language model")?;
    let mut logits = vec![f32::NAN; CHECKED_TOKENS.len() * vocabulary];
    for (token, logits) in CHECKED_TOKENS.into_iter().zip(logits.chunks_mut(vocabulary)) {
        model.decode(0, Feed::tokens(&[token]), Results::new().with_logits(logits))?;
    }
    Ok(logits.into_iter().map(f32::to_bits).collect())
}

fn open(path: &str) -> Result<Image<File>> {
    Ok(Image::open_with(File::open(path)?, &mut vec![0; 1 << 20])?)
}

fn footprint(image: &Image<File>, options: ModelOptions) -> Result<Footprint> {
    Ok(image.footprint(options, &mut vec![0; image.planning_bytes()])?)
}
