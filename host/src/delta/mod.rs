//! The fused decode step of the delta rule.

#[cfg(feature = "cuda")]
mod gpu;
mod inputs;
mod kernels;
mod launch;
mod prefill;
#[cfg(feature = "cuda")]
mod resident;
mod shape;
mod state;
mod weights;
mod words;

use core::fmt;

use deltastep_gpu::delta::Step;
pub use inputs::DeltaInputs;
pub(crate) use inputs::NAMES;
pub(crate) use kernels::StepKernels;
pub use shape::{DeltaShape, Gate};
pub use weights::DeltaWeights;

use crate::control::{Stepper, common_calls};
use crate::executor::{Executor, Places, Region, Request};
use crate::state::Fingerprint;
use crate::{Capacity, Deadline, Device, Dtype, Error, Identity, Memory, Origin};
use crate::{Tensor, TensorMut, bytes};

/// One KDA or Gated DeltaNet layer, with the state of each of its slots.
///
/// A step is one launch: the convolution, SiLU, the L2 norm of q and k, the decay, the update of
/// the state and the gated RMS norm. A slot holds one sequence, and starts at zero.
///
/// It borrows its device and its memory, so it cannot outlive either:
///
/// ```compile_fail,E0597
/// # use deltastep::*;
/// # let (device, shape) = (Device::cpu(), DeltaShape::kda(1, 4).without_convolution());
/// # let weights = DeltaWeights::new(&[0.0f32], &[1.0f32; 4]);
/// let mut kda = {
///     let mut memory = [0u8; 1 << 16];
///     DeltaStep::new(&device, &mut memory, shape, Capacity::ONE, &weights)?
/// };
/// kda.reset(0)?;
/// # Ok::<(), Error>(())
/// ```
///
/// Every call that reaches a GPU can also fail with [`Error::Driver`], [`Error::Timeout`] or
/// [`Error::Busy`].
pub struct DeltaStep<'a> {
    executor: Executor<'a>,
    shape: DeltaShape,
    step: Step,
    kernels: StepKernels,
    /// If the capacity has room for a prefill.
    pieces: Option<prefill::Kernels>,
    /// That of the steps which the resident kernel's instruction is for.
    #[cfg(feature = "cuda")]
    resident_form: Option<u32>,
}

impl<'a> DeltaStep<'a> {
    /// Does all set-up: takes the memory, loads the kernel, copies the weights, and runs a step
    /// that it throws away, so that the first real one is no slower than the rest.
    ///
    /// `memory` has at least the size that [`DeltaShape::footprint`] gives.
    ///
    /// # Errors
    ///
    /// Those of [`DeltaShape::try_footprint`]; [`Error::Length`] or [`Error::NonFiniteWeight`] for
    /// a weight; [`Error::ArenaTooSmall`]; and on a GPU [`Error::OutOfMemory`] or
    /// [`Error::PtxTooNew`]. Whatever had been taken is given back.
    #[inline(always)]
    pub fn new(
        device: &'a Device,
        memory: impl Into<Memory<'a>>,
        shape: DeltaShape,
        capacity: Capacity,
        weights: &DeltaWeights<'_>,
    ) -> Result<Self, Error> {
        // With a constant capacity, firmware that never prefills links none of those kernels.
        let load_pieces: Option<prefill::Load> =
            if capacity.prefill > 0 { Some(prefill::load) } else { None };
        Self::set_up(device, memory.into(), shape, capacity, weights, load_pieces)
    }

    fn set_up(
        device: &'a Device,
        memory: Memory<'a>,
        shape: DeltaShape,
        capacity: Capacity,
        weights: &DeltaWeights<'_>,
        load_pieces: Option<prefill::Load>,
    ) -> Result<Self, Error> {
        let plan = shape.plan(capacity)?;
        weights.check(&shape)?;
        let mut executor = Executor::new(device, memory, plan)?;
        let kernels = StepKernels::load(&executor, &shape.layout())?;
        executor.clear(Region::first(plan.banks.end()))?;
        let mut step = shape.settings();
        step.rule.input_limit = weights.upload(&shape, &mut executor, plan.weights)?;
        executor.identity = identity(&shape, weights);

        let mut step = Self {
            pieces: load_pieces.map(|load| load(&executor, step)).transpose()?,
            executor,
            shape,
            step,
            kernels,
            #[cfg(feature = "cuda")]
            resident_form: None,
        };
        step.rehearse()?;
        Ok(step)
    }

    /// The shape that it was made for.
    pub fn shape(&self) -> DeltaShape {
        self.shape
    }

    /// Steps one slot by one token, and waits for the `[H, V]` output.
    ///
    /// # Errors
    ///
    /// As for [`Self::step_batch`].
    pub fn step<'o>(
        &mut self,
        slot: usize,
        inputs: &DeltaInputs<Tensor<'_>>,
        output: impl Into<TensorMut<'o>>,
    ) -> Result<(), Error> {
        self.step_batch(&[slot], inputs, output)
    }

    /// Steps each of `slots` by one token in one launch, and waits for the `[rows, H, V]` output.
    /// Row i of every tensor belongs to `slots[i]`.
    ///
    /// # Errors
    ///
    /// - [`Error::BatchTooLarge`], [`Error::SlotOutOfRange`], [`Error::SlotRepeated`],
    ///   [`Error::Dtype`] or [`Error::Length`]: nothing has run.
    /// - [`Error::NonFinite`]: a row's inputs or state held a NaN or an infinity, or something in
    ///   it overflowed, be it only the output's type. [`Self::failed_slots`] lists those rows'
    ///   slots. They keep their state, and their output is not written. The others have stepped.
    pub fn step_batch<'o>(
        &mut self,
        slots: &[usize],
        inputs: &DeltaInputs<Tensor<'_>>,
        output: impl Into<TensorMut<'o>>,
    ) -> Result<(), Error> {
        self.round_trip(slots, inputs, output.into(), false)
    }

    /// Starts the step of [`Self::step_batch`], with an output of this type, and returns while a GPU
    /// works. The inputs are copied. The CPU works within this call.
    ///
    /// Follow it with [`Self::poll`], [`Self::wait`] or [`Self::discard`]. If another step comes first,
    /// this one counts and its output is lost.
    ///
    /// # Errors
    ///
    /// Those with which [`Self::step_batch`] refuses its arguments; or [`Error::Busy`] while the last
    /// step runs.
    pub fn submit(
        &mut self,
        slots: &[usize],
        inputs: &DeltaInputs<Tensor<'_>>,
        output: Dtype,
    ) -> Result<(), Error> {
        let inputs = inputs.all(Tensor::EMPTY);
        let request = self.checked_request(slots, &inputs, output, false)?;
        self.start(request, filler(&inputs))
    }

    /// Writes the output of the submitted step and gives `true`, if it has ended.
    ///
    /// # Errors
    ///
    /// - [`Error::NotSubmitted`].
    /// - [`Error::Dtype`] or [`Error::Length`]: the step stays submitted.
    /// - [`Error::NonFinite`], as for [`Self::step_batch`].
    pub fn poll<'o>(&mut self, output: impl Into<TensorMut<'o>>) -> Result<bool, Error> {
        let (executor, parts) = self.core();
        executor.poll(parts, &mut [output.into()])
    }

    /// Polls, spinning, until the step has ended or `deadline` has passed.
    ///
    /// # Errors
    ///
    /// Those of [`Self::poll`], or [`Error::Late`]: the step goes on, and stays submitted.
    pub fn wait<'o>(
        &mut self,
        deadline: Deadline,
        output: impl Into<TensorMut<'o>>,
    ) -> Result<(), Error> {
        let (executor, parts) = self.core();
        executor.wait(parts, deadline, &mut [output.into()])
    }

    /// The slots that failed in the last step from host slices, in the order of its batch.
    pub fn failed_slots(&self) -> impl Iterator<Item = usize> {
        self.executor.flight.failed_slots()
    }

    /// Starts a flight recorder for a slot, in the place of any other. It keeps the inputs and a digest
    /// of the output of each step from host slices, whatever else happens to the slot, and two
    /// snapshots, in a ring that overwrites all of `memory`.
    ///
    /// `memory` has at least [`Footprint::recording_bytes`](crate::Footprint::recording_bytes) for one
    /// step. `weights` are those that it was made with: the recording holds them, so that it replays
    /// by itself.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] without [`Capacity::with_recorder`] or with other weights,
    /// [`Error::BufferTooSmall`], or [`Error::SlotOutOfRange`].
    pub fn record(
        &mut self,
        slot: usize,
        memory: impl Into<Memory<'a>>,
        weights: &DeltaWeights<'_>,
    ) -> Result<(), Error> {
        weights.check(&self.shape)?;
        if identity(&self.shape, weights) != self.executor.identity {
            return Err(Error::Unsupported {
                what: "recording",
                why: "these are not the step's weights",
            });
        }
        let origin = Origin::Step { shape: self.shape, weights: *weights };
        let (executor, parts) = self.core();
        executor.record(parts, &origin, slot, memory.into())
    }

    common_calls!();

    /// Copies the inputs into the mailbox, runs the kernel, and copies the sound rows out.
    fn round_trip(
        &mut self,
        slots: &[usize],
        inputs: &DeltaInputs<Tensor<'_>>,
        output: TensorMut<'_>,
        timed: bool,
    ) -> Result<(), Error> {
        let inputs = inputs.all(Tensor::EMPTY);
        let request = self.checked_request(slots, &inputs, output.dtype, timed)?;
        self.run(request, filler(&inputs), &mut [output])
    }

    fn checked_request<'r>(
        &mut self,
        slots: &'r [usize],
        inputs: &[Tensor<'_>; OUTPUT],
        output: Dtype,
        timed: bool,
    ) -> Result<Request<'r>, Error> {
        self.executor.begin(slots)?;
        let form = self.checked_form(slots.len(), inputs, output)?;
        Ok(Request { slots, tokens: 1, form, places: self.places(slots.len(), 1, form), timed })
    }

    /// That of steps with these tensors, which must have so many rows.
    fn checked_form(
        &self,
        rows: usize,
        inputs: &[Tensor<'_>; OUTPUT],
        output: Dtype,
    ) -> Result<u32, Error> {
        let mut dtypes = [output; 7];
        for (i, (input, len)) in inputs.iter().zip(self.shape.row_lens()).enumerate() {
            input.dtype.check_float(NAMES[i])?;
            Error::check_length(NAMES[i], rows.saturating_mul(len), input.len())?;
            dtypes[i] = input.dtype;
        }
        output.check_float(NAMES[OUTPUT])?;
        Ok(launch::form_of(dtypes))
    }
}

/// The place of the output among the tensors of a step.
const OUTPUT: usize = 6;

fn filler(inputs: &[Tensor<'_>]) -> impl FnOnce(&mut [u8], &Places) {
    move |mailbox, places| {
        for (place, input) in places.inputs().iter().zip(inputs) {
            bytes::copy(place.region.of_mut(mailbox), input.bytes);
        }
    }
}

fn identity(shape: &DeltaShape, weights: &DeltaWeights<'_>) -> Identity {
    let mut fingerprint = Fingerprint::default();
    weights.add_to(&mut fingerprint, shape);
    fingerprint.identity()
}

impl fmt::Debug for DeltaStep<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("DeltaStep");
        fields
            .field("shape", &self.shape)
            .field("capacity", &self.executor.plan.capacity)
            .finish_non_exhaustive()
    }
}
