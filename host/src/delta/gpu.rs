//! What a step offers only with the `cuda` feature.

use deltastep_gpu::simt;

use super::inputs::NAMES;
use crate::prefill::NO_ROOM;
use crate::{
    DeltaInputs, DeltaStep, DeviceTensor, DeviceTensorMut, Error, StepProfile, Stream, Tensor,
    TensorMut,
};

impl DeltaStep<'_> {
    /// Puts one step on the caller's stream, over the caller's device buffers, and returns at once.
    ///
    /// It is one launch and nothing else, so a CUDA graph can capture it. Each replay is one more
    /// step of the same slots from the same buffers, as the device does the commit by itself.
    ///
    /// A row that meets a value that is not finite keeps its state, and its output is meaningless.
    /// Ask [`Self::status`] once the stream is done.
    ///
    /// # Safety
    ///
    /// From this call until the step has run, and likewise for each replay of a graph that holds it:
    ///
    /// - The stream and the tensors belong to the primary context of this device and stay valid.
    /// - Nothing else writes the inputs or touches the output, which overlaps none of them.
    /// - `self` is not dropped, and nothing else uses these slots, except calls that are ordered
    ///   before or after this one, as those on the same stream are. On a device opened
    ///   [`with_stream`](crate::CudaOptions::with_stream), every call is on that stream, unless
    ///   the op has been given a priority or made resident.
    ///
    /// # Errors
    ///
    /// [`Error::NeedsGpu`], [`Error::BatchTooLarge`], [`Error::SlotOutOfRange`],
    /// [`Error::SlotRepeated`], [`Error::Dtype`], [`Error::Length`], [`Error::RowStride`] or
    /// [`Error::Address`]. Nothing has been enqueued.
    #[allow(unsafe_code)]
    pub unsafe fn enqueue<'s, 'o>(
        &mut self,
        stream: impl Into<Stream<'s>>,
        slots: &[usize],
        inputs: &DeltaInputs<DeviceTensor<'_>>,
        output: impl Into<DeviceTensorMut<'o>>,
    ) -> Result<(), Error> {
        let memory = self.executor.begin_enqueue(slots)?;
        let views = self.views(slots.len(), inputs, output.into())?;
        if slots.is_empty() {
            return Ok(());
        }
        let plan = self.executor.plan;
        self.executor.enqueue(stream.into(), slots, 1, |launcher| {
            let operands = super::launch::operands(views, &plan, memory);
            // SAFETY: the caller vouches for the stream and the tensors, whose extents are checked.
            unsafe { self.kernels.launch(launcher, &self.step, &operands) }
        })
    }

    /// Puts one piece of a prefill on the caller's stream, over the caller's device buffers, and returns at
    /// once. Each tensor has a row for each of the slot's `tokens`. The rest is as for
    /// [`Program::enqueue_prefill`](crate::Program::enqueue_prefill).
    ///
    /// # Safety
    ///
    /// As for [`Self::enqueue`]. All slots share the scratch, so a piece of any other must be ordered before
    /// or after this one too.
    ///
    /// # Errors
    ///
    /// As for [`Program::enqueue_prefill`](crate::Program::enqueue_prefill).
    #[allow(unsafe_code)]
    pub unsafe fn enqueue_prefill<'s, 'o>(
        &mut self,
        stream: impl Into<Stream<'s>>,
        slot: usize,
        tokens: usize,
        inputs: &DeltaInputs<DeviceTensor<'_>>,
        output: impl Into<DeviceTensorMut<'o>>,
    ) -> Result<(), Error> {
        let memory = self.executor.begin_enqueue(&[slot])?;
        let (pieces, plan) = (self.pieces.as_ref().ok_or(NO_ROOM)?, self.executor.plan);
        Error::check_range("the number of tokens", tokens, 1, plan.capacity.prefill)?;
        let operands =
            super::launch::operands(self.views(tokens, inputs, output.into())?, &plan, memory);
        self.executor.enqueue(stream.into(), &[slot], tokens, |launcher| {
            // SAFETY: the caller vouches for the stream and the tensors, whose extents are checked.
            unsafe {
                pieces.launch(launcher, pieces.mode(), super::prefill::ops(self.step, &operands))
            }
        })
    }

    /// [`Self::step_batch`], which also measures the launch on the device and so takes longer.
    /// Gives `None` on the CPU, and for an empty batch.
    ///
    /// # Errors
    ///
    /// As for [`Self::step_batch`].
    pub fn step_profiled<'o>(
        &mut self,
        slots: &[usize],
        inputs: &DeltaInputs<Tensor<'_>>,
        output: impl Into<TensorMut<'o>>,
    ) -> Result<Option<StepProfile>, Error> {
        self.round_trip(slots, inputs, output.into(), true)?;
        Ok(self.executor.session.as_mut().and_then(|session| session.profile.take()))
    }

    /// The architecture that the kernel image in use was built for, such as 87. `None` on the CPU.
    pub fn kernel_architecture(&self) -> Option<u32> {
        self.kernels.architecture()
    }

    /// The kernels' views of the caller's tensors, if each has so many rows.
    fn views(
        &self,
        rows: usize,
        inputs: &DeltaInputs<DeviceTensor<'_>>,
        output: DeviceTensorMut<'_>,
    ) -> Result<[simt::Tensor; 7], Error> {
        let ([q, k, v, g, beta, z], lens) =
            (inputs.all(DeviceTensor::EMPTY), self.shape.row_lens());
        let mut views = [simt::Tensor::EMPTY; 7];
        for (i, tensor) in [q, k, v, g, beta, z, output.0].iter().enumerate() {
            tensor.dtype().check_float(NAMES[i])?;
            views[i] = tensor.view(NAMES[i], rows, lens[i])?;
        }
        Ok(views)
    }
}
