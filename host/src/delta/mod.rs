//! The fused decode step of the delta rule.

#[cfg(feature = "cuda")]
mod gpu;
mod inputs;
mod kernels;
mod shape;
pub(crate) mod state;
mod weights;

use core::fmt;

use deltastep_gpu::delta::Step;
use deltastep_gpu::simt;
pub use inputs::DeltaInputs;
pub(crate) use inputs::NAMES;
pub(crate) use kernels::StepKernels;
pub use shape::{DeltaShape, Gate};
pub use weights::DeltaWeights;

use crate::executor::{Exchange, Executor, Plan, Region};
use crate::{Capacity, Device, Dtype, Error, Memory, Tensor, TensorMut, Threads};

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
    pub fn new(
        device: &'a Device,
        memory: impl Into<Memory<'a>>,
        shape: DeltaShape,
        capacity: Capacity,
        weights: &DeltaWeights<'_>,
    ) -> Result<Self, Error> {
        let plan = shape.plan(capacity)?;
        weights.check(&shape)?;
        let mut executor = Executor::new(device, memory.into(), plan)?;
        let kernels = StepKernels::load(&executor, &shape.layout())?;
        executor.clear(Region::first(plan.banks.end()))?;
        let mut step = shape.settings();
        step.rule.input_limit = weights.upload(&shape, &mut executor, plan.weights)?;

        let mut step = Self { executor, shape, step, kernels };
        step.launch(&[0], &step.places(1, [Dtype::F32; 7]), false)?;
        step.reset(0)?;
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

    /// The slots that failed in the last step from host slices, in the order of its batch.
    pub fn failed_slots(&self) -> impl Iterator<Item = usize> {
        self.executor.failed_slots()
    }

    /// Confines later steps to `limit` SMs, or with `None` lets them use all. No bit of any result
    /// changes. On the CPU it confines nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Shape`] if `limit` is 0 or more than the GPU has.
    pub fn set_sm_limit(&mut self, limit: Option<usize>) -> Result<(), Error> {
        self.executor.set_sm_limit(limit)
    }

    /// Shares later steps on the CPU among `threads`, or with `None` keeps them on the calling
    /// thread. No more work at once than [`Capacity::with_threads`]
    /// made room for. No bit of any result changes, and a GPU does not use them.
    pub fn set_threads(&mut self, threads: Option<&'a dyn Threads>) {
        *self.executor.threads = threads;
    }

    /// Copies the inputs into the mailbox, runs the kernel, and copies the sound rows out.
    fn round_trip(
        &mut self,
        slots: &[usize],
        inputs: &DeltaInputs<Tensor<'_>>,
        output: TensorMut<'_>,
        timed: bool,
    ) -> Result<(), Error> {
        self.executor.begin(slots)?;
        let (rows, lens) = (slots.len(), self.shape.row_lens());
        let [q, k, v, g, beta, z] = inputs.all(Tensor::EMPTY);
        let tensors = [q, k, v, g, beta, z, Tensor { bytes: output.bytes, dtype: output.dtype }];
        for ((name, len), tensor) in inputs::NAMES.iter().zip(lens).zip(tensors) {
            tensor.dtype.check_float(name)?;
            Error::check_length(name, rows * len, tensor.len())?;
        }
        if rows == 0 {
            return Ok(());
        }

        let places = self.places(rows, tensors.map(|tensor| tensor.dtype));
        let mailbox = self.executor.mailbox()?;
        for ((region, _), input) in places.iter().zip(&tensors[..OUTPUT]) {
            mailbox[region.range()].copy_from_slice(input.bytes);
        }
        self.launch(slots, &places, timed)?;
        self.executor.copy_sound_rows(rows, places[OUTPUT].0, output.bytes)?;
        self.executor.verdict(slots)
    }

    /// Where the inputs and the output lie in the mailbox. The inputs are close together, so that
    /// one copy can take them all.
    fn places(&self, rows: usize, dtypes: [Dtype; 7]) -> Places {
        let (lens, plan) = (self.shape.row_lens(), &self.executor.plan);
        let mut last = plan.inputs.part(0, 0);
        core::array::from_fn(|i| {
            let bytes = (rows * lens[i] * dtypes[i].bytes()) as u64;
            last = if i == OUTPUT { plan.output.part(0, bytes) } else { last.then(bytes) };
            (last, dtypes[i])
        })
    }

    /// Runs the kernel over what the mailbox holds, and waits for it.
    fn launch(&mut self, slots: &[usize], places: &Places, timed: bool) -> Result<(), Error> {
        let (plan, lens) = (self.executor.plan, self.shape.row_lens());
        let exchange = Exchange::new(&plan, places[OUTPUT - 1].0, places[OUTPUT].0, timed);
        self.executor.run(exchange, slots, 1, |launcher| {
            let at = launcher.addresses;
            let views = core::array::from_fn(|i| simt::Tensor {
                bytes: places[i].0.span(at.mailbox),
                row_stride: lens[i] as u32,
                dtype: places[i].1.for_kernel(),
            });
            #[allow(unsafe_code)]
            // SAFETY: all views are of the plan's pieces.
            unsafe {
                self.kernels.launch(launcher, &self.step, &operands(views, &plan, at.memory))
            }
        })
    }
}

/// The place of the output among the tensors of a step.
const OUTPUT: usize = 6;

type Places = [(Region, Dtype); 7];

/// The tensors of a step, and then its weights and state in the device memory at `memory`.
fn operands(tensors: [simt::Tensor; 7], plan: &Plan, memory: u64) -> [simt::Tensor; 9] {
    let [q, k, v, g, beta, z, output] = tensors;
    let floats = |region: Region, row_stride| simt::Tensor {
        bytes: region.span(memory),
        row_stride,
        dtype: simt::Dtype::F32,
    };
    let banks = floats(plan.banks, (plan.bank_bytes / 4) as u32);
    [q, k, v, g, beta, z, output, floats(plan.weights, 0), banks]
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
