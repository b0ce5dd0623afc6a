//! A language model that decodes greedily from host memory, as a user's loop does.

use std::ffi::c_void;
use std::fs::File;
use std::thread;

use deltastep::{
    Capacity, Device, DeviceTensor, DeviceTensorMut, Dtype, Feed, Image, ModelOptions, Results,
    Sampling, Stream, Threads,
};
use deltastep_image::{Layer, Role};

use crate::loaded::{Loaded, open};
use crate::{Result, time_each};

const FIRST_TOKEN: u32 = 1;
const CPU_THREADS: usize = 8;

/// Sequences that step together, each of which is fed the tokens that it samples.
pub struct Decoder {
    pub loaded: Loaded,
    /// Those of the weights that one token needs.
    pub needed_weight_bytes: u64,
    slots: Vec<usize>,
    /// The last that each slot sampled.
    tokens: Vec<u32>,
}

impl Decoder {
    /// Without a `gpu` it runs on several threads of the CPU.
    pub fn new(
        gpu: Option<&'static Device>,
        path: &str,
        slots: usize,
        context: usize,
    ) -> Result<Self> {
        let threads = if gpu.is_some() { 1 } else { CPU_THREADS };
        let capacity = Capacity::new(slots, slots).with_threads(threads);
        let options = ModelOptions::new(capacity).with_sampling().with_context(context);
        let image = open(path)?;
        let mut loaded = Loaded::new(gpu, &image, options)?;
        loaded.model.set_threads(Some(&Scoped));
        Ok(Self {
            loaded,
            needed_weight_bytes: needed_weight_bytes(&image)?,
            slots: (0..slots).collect(),
            tokens: vec![FIRST_TOKEN; slots],
        })
    }

    /// Makes every slot go on from a snapshot.
    pub fn restore(&mut self, snapshot: &[u8]) -> Result<()> {
        let model = &mut self.loaded.model;
        self.tokens.fill(FIRST_TOKEN);
        model.restore(0, snapshot)?;
        Ok(self.slots[1..].iter().try_for_each(|&slot| model.fork(0, slot))?)
    }

    /// Takes a step for each sample. `sampled` has room for each slot's token of each step.
    pub fn time(&mut self, samples_us: &mut [f64], sampled: &mut [u32]) -> Result<()> {
        let mut rows = sampled.chunks_mut(self.slots.len());
        time_each(samples_us, || {
            let next = rows.next().ok_or("there is no room for the tokens")?;
            let (feed, results) = (Feed::tokens(&self.tokens), Results::new().with_tokens(next));
            self.loaded.model.decode_batch(&self.slots, 1, feed, results)?;
            self.tokens.copy_from_slice(next);
            Ok(())
        })
    }

    /// Takes a step, and counts the SMs that worked on it.
    pub fn sms_used(&mut self) -> Result<usize> {
        let settings = Sampling::GREEDY.words()?.repeat(self.slots.len());
        let mut next = self.tokens.clone();
        let inputs = [self.tokens[..].into(), settings[..].into()];
        let outputs = &mut [(&mut next[..]).into()];
        let profile =
            self.loaded.model.program().step_profiled(&self.slots, 1, &inputs, outputs)?;
        Ok(profile.ok_or("the step did not run on a GPU")?.sms_used)
    }

    /// Queues a step of one slot, whose token, settings and result are each a piece of `words`.
    ///
    /// # Safety
    /// `words` is 1 KiB of zeros on the device, and outlives the work.
    pub unsafe fn enqueue(&mut self, stream: *mut c_void, words: u64) -> Result<()> {
        let input = |at, len| DeviceTensor::from_raw(words + at, len, Dtype::U32);
        let inputs = [input(0, 1), input(256, Sampling::WORDS)];
        let mut outputs = [DeviceTensorMut::from_raw(words + 512, 1, Dtype::U32)];
        let (program, stream) = (self.loaded.model.program(), Stream::from_raw(stream));
        // SAFETY: the caller's promise.
        Ok(unsafe { program.enqueue(stream, &[0], 1, &inputs, &mut outputs) }?)
    }
}

/// All weights, but only the experts that a token is routed to, and only one row of an embedding
/// that is not also the output map.
fn needed_weight_bytes(image: &Image<File>) -> Result<u64> {
    let records = image.format().records().collect::<std::result::Result<Vec<_>, _>>()?;
    let is_tied = records.iter().any(|it| matches!(it.layer, Layer::Head(head) if head.tied));
    let tensors = records.iter().flat_map(|it| it.tensors.iter().map(|tensor| (it.layer, tensor)));
    let bytes = tensors.map(|(layer, tensor)| match (layer, tensor.role) {
        (Layer::Embedding(_), _) if !is_tied => tensor.row_bytes(),
        (Layer::Experts(it), Role::Gate | Role::Up | Role::Down) => {
            tensor.bytes() / u64::from(it.experts) * u64::from(it.routes)
        }
        (_, Role::Data) => 0,
        _ => tensor.bytes(),
    });
    Ok(bytes.sum())
}

/// Starts threads anew for each stage. The CPU is only the check here, and is not timed.
struct Scoped;

impl Threads for Scoped {
    fn run(&self, work: &(dyn Fn() + Sync)) {
        thread::scope(|scope| (0..CPU_THREADS).for_each(|_| drop(scope.spawn(work))));
    }
}
