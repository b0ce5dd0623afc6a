//! What a model offers only with the `cuda` feature.

use crate::{DeviceTensor, DeviceTensorMut, Error, Model, StepProfile, Stream, Tensor, TensorMut};

impl Model<'_> {
    /// Puts one step on the caller's stream, over the caller's device buffers, and returns at once. The
    /// tensors are those of [its program](Self::program). See [`Program::enqueue`](crate::Program::enqueue).
    ///
    /// # Safety
    ///
    /// As for that.
    ///
    /// # Errors
    ///
    /// Those of that.
    #[allow(unsafe_code)]
    pub unsafe fn enqueue<'s>(
        &mut self,
        stream: impl Into<Stream<'s>>,
        slots: &[usize],
        tokens: usize,
        inputs: &[DeviceTensor<'_>],
        outputs: &mut [DeviceTensorMut<'_>],
    ) -> Result<(), Error> {
        // SAFETY: the caller's contract.
        unsafe { self.program.enqueue(stream, slots, tokens, inputs, outputs) }
    }

    /// The same for one piece of a prefill. A language model's takes the ids, and gives nothing. See
    /// [`Program::enqueue_prefill`](crate::Program::enqueue_prefill).
    ///
    /// # Safety
    ///
    /// As for that.
    ///
    /// # Errors
    ///
    /// Those of that.
    #[allow(unsafe_code)]
    pub unsafe fn enqueue_prefill<'s>(
        &mut self,
        stream: impl Into<Stream<'s>>,
        slot: usize,
        tokens: usize,
        inputs: &[DeviceTensor<'_>],
        outputs: &mut [DeviceTensorMut<'_>],
    ) -> Result<(), Error> {
        // SAFETY: the caller's contract.
        unsafe { self.program.enqueue_prefill(stream, slot, tokens, inputs, outputs) }
    }

    /// [`Self::step_batch`], which also measures the step on the device. See
    /// [`Program::step_profiled`](crate::Program::step_profiled).
    ///
    /// # Errors
    ///
    /// As for [`Self::step_batch`].
    pub fn step_profiled(
        &mut self,
        slots: &[usize],
        tokens: usize,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<Option<StepProfile>, Error> {
        self.policy()?.step_profiled(slots, tokens, inputs, outputs)
    }
}
