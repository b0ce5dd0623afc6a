//! Models: programs that an image describes.
//!
//! - `image` opens the file, and `room` sizes the memory that set-up borrows.
//! - `build` turns records into calls of a [`Builder`](crate::Builder), and notes what to `load`.
//! - `options` says what a language model takes and gives, and `decode` steps it.
//! - `prefill` takes either kind through many tokens.
//! - `gpu` and `tuning` pass calls on to its program.
//! - `rollout` holds a policy against recorded steps.

mod build;
mod decode;
mod error;
#[cfg(feature = "cuda")]
mod gpu;
mod image;
mod load;
mod options;
mod prefill;
mod rollout;
mod room;
mod tuning;

use core::fmt;

pub use decode::{Feed, Results};
pub use deltastep_image::{Identity, ReadError, Reader};
pub use error::{ImageError, ImageErrorKind};
pub use image::{Image, Port};
pub use options::ModelOptions;
pub use rollout::RolloutCheck;

use crate::control::{Stepper, common_calls};
use crate::{
    Cache, Deadline, Device, Error, Memory, Origin, Program, SlotStatus, Tensor, TensorMut,
};
use room::Room;

/// An image of any reader, so that set-up is compiled once.
type Source<'i> = deltastep_image::Image<&'i dyn Reader>;

/// The network of an [`Image`] on a device, with the state of each slot. A step is one launch, and
/// allocates nothing.
///
/// A language model steps with [`decode`](Self::decode), and a policy with [`step`](Self::step).
///
/// ```no_run
/// use deltastep::{Capacity, Device, Feed, Image, Model, ModelOptions, Results};
///
/// let bytes = std::fs::read("model.dstep").unwrap(); // or include_bytes!, or any Reader
/// let image = Image::open(&bytes[..])?;
/// let options = ModelOptions::new(Capacity::ONE).with_logits();
/// let footprint = image.footprint(options, &mut vec![0; image.planning_bytes()])?;
///
/// let device = Device::cpu();
/// let mut memory = vec![0; footprint.host_bytes];
/// let mut model = Model::new(&device, &mut memory[..], &image, options)?;
///
/// let mut logits = vec![0.0f32; image.vocabulary().unwrap()];
/// model.decode(0, Feed::tokens(&[1]), Results::new().with_logits(&mut logits[..]))?;
/// # Ok::<(), deltastep::Error>(())
/// ```
pub struct Model<'a> {
    program: Program<'a>,
    identity: Identity,
    options: ModelOptions,
    /// `None` for a policy.
    vocabulary: Option<usize>,
    cache: Option<Cache>,
}

impl<'a> Model<'a> {
    /// Does all set-up, as [`Program::new`] does. The weights are copied in pieces, so the image need
    /// not outlive this call.
    ///
    /// `memory` has at least the size that [`Image::footprint`] gives.
    ///
    /// # Errors
    ///
    /// Those of [`Image::footprint`] and [`Program::new`], and [`Error::NonFiniteWeight`]. Given less
    /// than [`Image::planning_bytes`], [`Error::ArenaTooSmall`] names that size and not the whole.
    pub fn new(
        device: &'a Device,
        memory: impl Into<Memory<'a>>,
        image: &Image<impl Reader>,
        options: ModelOptions,
    ) -> Result<Self, Error> {
        Self::set_up(device, memory.into(), &image.format().erased(), image.room(), options)
    }

    #[allow(unsafe_code)]
    fn set_up(
        device: &'a Device,
        mut memory: Memory<'a>,
        source: &Source<'_>,
        room: Room,
        options: ModelOptions,
    ) -> Result<Self, Error> {
        let available_bytes = memory.len() as u64;
        // SAFETY: if set-up fails, `rest` is gone before `memory`. If not, the program gets both.
        let rest = unsafe { memory.split_off(room.set_up_bytes()) };
        let made = build::plan(source, room, options, &mut memory, |plan, buffer| {
            let program = Program::new(device, rest, plan.builder, |loader| {
                load::load_all(loader, source, plan.loads, buffer)
            });
            match program {
                Err(Error::ArenaTooSmall { needed_bytes, .. }) => {
                    let needed_bytes = needed_bytes.saturating_add(room.set_up_bytes() as u64);
                    Err(Error::ArenaTooSmall { needed_bytes, available_bytes })
                }
                program => Ok((program?, plan.cache)),
            }
        });
        let (mut program, cache) = made?;
        program.hold(memory);
        program.set_identity(source.identity());
        let vocabulary = source.embedding().map(|embedding| embedding.vocabulary as usize);
        let options = if vocabulary.is_some() { options.completed() } else { options };
        Ok(Self { program, identity: source.identity(), options, vocabulary, cache })
    }

    /// Steps one slot of a policy by one observation, and waits for the outputs.
    ///
    /// # Errors
    ///
    /// As for [`Self::step_batch`].
    pub fn step(
        &mut self,
        slot: usize,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<(), Error> {
        self.step_batch(&[slot], 1, inputs, outputs)
    }

    /// Steps each of a policy's `slots` by `tokens` observations. The tensors come in the order and
    /// the types of [`Image::inputs`] and [`Image::outputs`], each `[slots, tokens, width]`.
    ///
    /// # Errors
    ///
    /// Those of [`Program::step_batch`], and [`Error::NotInModel`] for a language model.
    pub fn step_batch(
        &mut self,
        slots: &[usize],
        tokens: usize,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<(), Error> {
        self.policy()?.step_batch(slots, tokens, inputs, outputs)
    }

    /// Starts a policy's step, and returns while a GPU works. See [`Program::submit`].
    ///
    /// # Errors
    ///
    /// Those of that, and [`Error::NotInModel`] for a language model.
    pub fn submit(
        &mut self,
        slots: &[usize],
        tokens: usize,
        inputs: &[Tensor<'_>],
    ) -> Result<(), Error> {
        self.policy()?.submit(slots, tokens, inputs)
    }

    /// Writes its outputs and gives `true`, if it has ended. See [`Program::poll`].
    ///
    /// # Errors
    ///
    /// Those of that, and [`Error::NotInModel`] for a language model.
    pub fn poll(&mut self, outputs: &mut [TensorMut<'_>]) -> Result<bool, Error> {
        self.policy()?.poll(outputs)
    }

    /// Polls until then, or until `deadline` has passed. See [`Program::wait`].
    ///
    /// # Errors
    ///
    /// Those of that, and [`Error::NotInModel`] for a language model.
    pub fn wait(&mut self, deadline: Deadline, outputs: &mut [TensorMut<'_>]) -> Result<(), Error> {
        self.policy()?.wait(deadline, outputs)
    }

    /// Starts a flight recorder for a slot. See [`Program::record`]. With the image, `deltastep replay`
    /// runs the recording.
    ///
    /// # Errors
    ///
    /// Those of that.
    pub fn record(&mut self, slot: usize, memory: impl Into<Memory<'a>>) -> Result<(), Error> {
        let origin = Origin::Model { options: self.options };
        let (executor, parts) = self.program.core();
        executor.record(parts, &origin, slot, memory.into())
    }

    common_calls!(program);

    /// Starts a new sequence in a slot. See [`Program::reset`].
    ///
    /// # Errors
    ///
    /// [`Error::SlotOutOfRange`].
    pub fn reset(&mut self, slot: usize) -> Result<(), Error> {
        self.program.reset(slot)
    }

    /// A slot's record. See [`Program::status`].
    ///
    /// # Errors
    ///
    /// [`Error::SlotOutOfRange`].
    pub fn status(&mut self, slot: usize) -> Result<SlotStatus, Error> {
        self.program.status(slot)
    }

    /// The tokens in a slot's attention caches, or `None` if the model has none and can run for ever.
    ///
    /// # Errors
    ///
    /// [`Error::SlotOutOfRange`].
    pub fn context_len(&mut self, slot: usize) -> Result<Option<usize>, Error> {
        match self.cache {
            Some(cache) => self.program.cache_len(slot, cache).map(Some),
            None => self.status(slot).map(|_| None),
        }
    }

    /// The slots that failed in the last step, in the order of its batch.
    pub fn failed_slots(&self) -> impl Iterator<Item = usize> {
        self.program.failed_slots()
    }

    /// The identity of its image.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// The program that it runs, whose steps take and give plain tensors for a language model too.
    ///
    /// A policy's program has the image's inputs and outputs. With no other options, a language
    /// model's takes the token ids, and gives the hidden state and the logits that were asked for, in
    /// that order. The pieces of its prefill take the ids, and give nothing.
    pub fn program(&mut self) -> &mut Program<'a> {
        &mut self.program
    }

    fn policy(&mut self) -> Result<&mut Program<'a>, Error> {
        let remedy = "it is a language model, so use `decode`";
        Error::check_in_model(self.vocabulary.is_none(), "inputs of floats", remedy)?;
        Ok(&mut self.program)
    }
}

impl fmt::Debug for Model<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("identity", &format_args!("{}", self.identity))
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
