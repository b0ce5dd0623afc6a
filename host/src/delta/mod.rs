//! The fused decode step of the delta rule.

mod batch;
#[cfg(feature = "cuda")]
mod gpu;
mod inputs;
mod shape;
mod state;
mod weights;

use core::fmt;

use deltastep_gpu::delta::Rule;
use deltastep_gpu::simt;
pub use inputs::DeltaInputs;
pub use shape::{DeltaShape, Gate};
pub use state::SlotStatus;
pub use weights::DeltaWeights;

use crate::executor::{Executor, Launch, Region};
use crate::{Capacity, Device, Dtype, Error, Memory, Tensor, TensorMut};
use batch::Batch;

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
    rule: Rule,
    capacity: Capacity,
    /// Launches through the mailbox so far.
    sequence: u64,
    failed: heapless::Vec<u16, { Capacity::MAX_BATCH }>,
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
        let mut executor = Executor::new(device, memory.into(), plan, &shape.layout())?;
        executor.clear(Region::first(plan.banks.end()))?;
        let rule = simt::with_standard_floats(|| {
            weights.upload(&shape, &mut executor).map(|()| shape.rule(weights.input_limit(&shape)))
        })?;

        let mut step =
            Self { executor, shape, rule, capacity, sequence: 0, failed: heapless::Vec::new() };
        let batch = step.batch(&[0])?;
        step.launch(batch, 1, [Dtype::F32; 6], Dtype::F32, false)?;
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
    /// - [`Error::BatchTooLarge`], [`Error::SlotOutOfRange`], [`Error::SlotRepeated`] or
    ///   [`Error::Length`]: nothing has run.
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
        self.failed.iter().map(|&slot| slot.into())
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

    fn batch<'s>(&mut self, slots: &'s [usize]) -> Result<Batch<'s>, Error> {
        Batch::new(slots, self.shape.layout(), self.rule, self.capacity, &mut self.executor)
    }

    /// Copies the inputs into the mailbox, runs the kernel, and copies the sound rows out.
    fn round_trip(
        &mut self,
        slots: &[usize],
        inputs: &DeltaInputs<Tensor<'_>>,
        output: TensorMut<'_>,
        timed: bool,
    ) -> Result<(), Error> {
        self.failed.clear();
        let (batch, rows) = (self.batch(slots)?, slots.len());
        let inputs = inputs.all(Tensor::EMPTY);
        for ((name, len), input) in inputs::NAMES.iter().zip(self.shape.input_lens()).zip(inputs) {
            Error::check_length(name, rows * len, input.len())?;
        }
        Error::check_length("output", rows * self.shape.value_len(), output.len())?;
        if rows == 0 {
            return Ok(());
        }

        let dtypes = inputs.map(|input| input.dtype);
        let regions = self.input_regions(rows, dtypes);
        let mailbox = self.executor.mailbox()?;
        for (region, input) in regions.iter().zip(inputs) {
            mailbox[region.range()].copy_from_slice(input.bytes);
        }
        self.launch(batch, rows, dtypes, output.dtype, timed)?;

        let plan = self.executor.plan;
        let mailbox = self.executor.mailbox()?;
        let row_bytes = self.shape.value_len() * output.dtype.bytes();
        for (row, output) in output.bytes.chunks_exact_mut(row_bytes).enumerate() {
            if mailbox[plan.failures.nth(row, 8).range()] == self.sequence.to_ne_bytes() {
                // There is room for the largest batch.
                let _ = self.failed.push(slots[row] as u16);
            } else {
                output.copy_from_slice(&mailbox[plan.output.nth(row, row_bytes as u64).range()]);
            }
        }
        match self.failed.first() {
            Some(&slot) => Err(Error::NonFinite { slot: slot.into(), failed: self.failed.len() }),
            None => Ok(()),
        }
    }

    /// Where the inputs lie in the mailbox: close together, so that one copy can take them all.
    fn input_regions(&self, rows: usize, dtypes: [Dtype; 6]) -> [Region; 6] {
        let lens = self.shape.input_lens();
        let mut last = Region { bytes: 0, ..self.executor.plan.inputs };
        core::array::from_fn(|i| {
            last = last.then((rows * lens[i] * dtypes[i].bytes()) as u64);
            last
        })
    }

    /// Runs the kernel over what the mailbox holds, and waits for it.
    fn launch(
        &mut self,
        batch: Batch<'_>,
        rows: usize,
        dtypes: [Dtype; 6],
        output_dtype: Dtype,
        timed: bool,
    ) -> Result<(), Error> {
        self.sequence += 1;
        let (shape, plan, sequence) = (self.shape, self.executor.plan, self.sequence);
        let (regions, lens) = (self.input_regions(rows, dtypes), shape.input_lens());
        let output = plan.output.nth(0, (rows * shape.value_len() * output_dtype.bytes()) as u64);
        let launch = Launch {
            blocks: batch.split.blocks(),
            inputs: Region { bytes: regions[5].end() - plan.inputs.offset, ..plan.inputs },
            results: Region::first(output.end()),
            timed,
        };
        self.executor.run(launch, |at| {
            let view = |region: Region, row_len: usize, dtype: Dtype| simt::Tensor {
                bytes: region.span(at.mailbox),
                row_stride: row_len as u32,
                dtype: dtype.for_kernel(),
            };
            let inputs = core::array::from_fn(|i| view(regions[i], lens[i], dtypes[i]));
            let output = view(output, shape.value_len(), output_dtype);
            batch.params(&plan, at.memory, inputs, output, plan.report(at.mailbox, sequence))
        })
    }
}

impl fmt::Debug for DeltaStep<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("DeltaStep");
        fields.field("shape", &self.shape).field("capacity", &self.capacity).finish_non_exhaustive()
    }
}
