//! What a program offers only with the `cuda` feature.

use deltastep_gpu::program::BASES;
use deltastep_gpu::simt;

use super::kernels::Work;
use super::ports::{self, Extent, Ports};
use super::{Program, prefill};
use crate::prefill::NO_ROOM;
use crate::{DeviceTensor, DeviceTensorMut, Dtype, Error, StepProfile, Stream, Tensor, TensorMut};

impl Program<'_> {
    /// Puts one step on the caller's stream, over the caller's device buffers, and returns at once.
    /// Each tensor has a row for each token of each slot, and those of indices have no gaps.
    ///
    /// It launches and does nothing else, so a CUDA graph can capture it. Each replay is one more step
    /// of the same slots from the same buffers.
    ///
    /// A slot that fails keeps its states, and its outputs are meaningless. Ask [`Self::status`] once
    /// the stream is done.
    ///
    /// # Safety
    ///
    /// From this call until the step has run, and likewise for each replay of a graph that holds it:
    ///
    /// - The stream and the tensors belong to the primary context of this device and stay valid.
    /// - Nothing else writes the inputs or touches the outputs, which overlap no other tensor.
    /// - `self` is not dropped, and nothing else uses it, with any slot, except calls that are ordered
    ///   before or after this one, as those on the same stream are. On a device opened
    ///   [`with_stream`](crate::CudaOptions::with_stream), every call is on that stream, unless
    ///   the program has been given a priority or made resident.
    ///
    /// # Errors
    ///
    /// [`Error::NeedsGpu`], [`Error::RowStride`], [`Error::Address`], or one with which
    /// [`Self::step_batch`] refuses its arguments. Nothing has been enqueued.
    ///
    /// Where a step takes several launches, [`Error::Driver`] may come between two of them. No slot
    /// has stepped then. Once the stream is done, call [`Self::status`], which clears up after it.
    /// Until then this gives the same error, and no graph of this program may be replayed.
    #[allow(unsafe_code)]
    pub unsafe fn enqueue<'s>(
        &mut self,
        stream: impl Into<Stream<'s>>,
        slots: &[usize],
        tokens: usize,
        inputs: &[DeviceTensor<'_>],
        outputs: &mut [DeviceTensorMut<'_>],
    ) -> Result<(), Error> {
        let memory = self.executor.begin_enqueue(slots)?;
        let extent = self.extent(slots, tokens)?;
        let bases = self.bases(&self.ports, memory, extent, inputs, outputs)?;
        if slots.is_empty() || tokens == 0 {
            return Ok(());
        }
        let work = Work { nodes: &self.nodes, plan: &self.plan, bases, transfers: false };
        self.executor.enqueue(stream.into(), slots, tokens, |launcher| {
            // SAFETY: the caller vouches for the stream and the tensors, whose extents are checked.
            unsafe { self.kernels.launch(launcher, &work) }
        })
    }

    /// Puts one piece of a prefill on the caller's stream, over the caller's device buffers, and returns at
    /// once. It takes `tokens` of one slot, from 1 to the size that
    /// [`Capacity::with_prefill`](crate::Capacity::with_prefill) sets, in its [mode](Self::prefill_mode).
    /// The tensors are those of [`Self::prefill`] with all outputs, laid out as for [`Self::enqueue`].
    ///
    /// It launches and does nothing else, so a CUDA graph can capture it. Each replay is one more piece.
    ///
    /// The piece commits whole or not at all, and [`Self::status`] tells which once the stream is done. One
    /// that fails is not tried again, neither in smaller pieces nor in the exact mode.
    ///
    /// # Safety
    ///
    /// As for [`Self::enqueue`].
    ///
    /// # Errors
    ///
    /// Those of [`Self::enqueue`]; [`Error::Unsupported`] without room for a prefill; or [`Error::Shape`] for
    /// the tokens.
    #[allow(unsafe_code)]
    pub unsafe fn enqueue_prefill<'s>(
        &mut self,
        stream: impl Into<Stream<'s>>,
        slot: usize,
        tokens: usize,
        inputs: &[DeviceTensor<'_>],
        outputs: &mut [DeviceTensorMut<'_>],
    ) -> Result<(), Error> {
        let memory = self.executor.begin_enqueue(&[slot])?;
        let (pieces, plan) = (self.pieces.as_ref().ok_or(NO_ROOM)?, &self.plan.plan);
        Error::check_range("the number of tokens", tokens, 1, plan.capacity.prefill)?;
        let extent = Extent { sequences: 1, tokens };
        let bases = self.bases(&self.ports.of_pieces(), memory, extent, inputs, outputs)?;
        self.executor.enqueue(stream.into(), &[slot], tokens, |launcher| {
            // SAFETY: the caller vouches for the stream and the tensors, whose extents are checked.
            unsafe {
                pieces.launch(launcher, pieces.mode(), prefill::ops(&self.nodes, plan, &bases))
            }
        })
    }

    /// [`Self::step_batch`], which also measures the step on the device and so takes longer. Gives
    /// `None` on the CPU, and for an empty batch.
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
        self.round_trip(slots, tokens, inputs, outputs, true)?;
        Ok(self.executor.session.as_mut().and_then(|session| session.profile.take()))
    }

    /// The bases of a launch over the caller's tensors, if those fit `ports`.
    fn bases(
        &self,
        ports: &Ports,
        memory: u64,
        extent: Extent,
        inputs: &[DeviceTensor<'_>],
        outputs: &[DeviceTensorMut<'_>],
    ) -> Result<[simt::Tensor; BASES], Error> {
        Error::check_length("inputs", ports.inputs().count(), inputs.len())?;
        Error::check_length("outputs", ports.outputs().count(), outputs.len())?;
        let mut bases = ports::bases(&self.plan.plan, memory);
        let outputs = ports.outputs().zip(outputs.iter().map(|output| &output.0));
        for (port, tensor) in ports.inputs().zip(inputs).chain(outputs) {
            Error::check_dtype(port.name, port.dtype, tensor.dtype())?;
            let view = tensor.view(port.name, port.rows(extent), port.width)?;
            // An op may step through one token of each slot, by a stride of 32 bits.
            let max = if port.dtype == Dtype::U32 {
                port.width
            } else {
                u32::MAX as usize / extent.tokens.max(1)
            };
            let stride = view.row_stride as usize;
            if stride > max {
                return Err(Error::RowStride { tensor: port.name, stride, min: port.width, max });
            }
            port.bind(&mut bases, view);
        }
        Ok(bases)
    }
}
