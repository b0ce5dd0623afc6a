//! A `DeltaStep` that owns its arena, and the harness's views of shapes and tensors.

use std::ffi::c_void;
use std::slice;

use deltastep::{
    Capacity, DeltaInputs, DeltaShape, DeltaStep, DeltaWeights, Device, DeviceTensor,
    DeviceTensorMut, Dtype, Footprint, Residence, Stream, bf16,
};

use crate::arena::HeapArena;
use crate::pieces::Pieces;
use crate::{Result, time_each};

/// A layer's shape and batch. Each row of the batch has the slot of its own index.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Shape {
    batch: usize,
    heads: usize,
    key_dim: usize,
    value_dim: usize,
    /// Zero for no recorder.
    recorded_steps: usize,
    gdn: bool,
    pieces: Pieces,
}

impl Shape {
    /// The memory that such a layer takes.
    pub fn footprint(self) -> Result<Footprint> {
        Ok(self.delta().try_footprint(self.capacity())?)
    }

    fn delta(self) -> DeltaShape {
        let rule = if self.gdn { DeltaShape::gdn } else { DeltaShape::kda };
        rule(self.heads, self.key_dim).with_value_dim(self.value_dim)
    }

    fn capacity(self) -> Capacity {
        let capacity = self.pieces.added_to(Capacity::new(self.batch, self.batch));
        if self.recorded_steps > 0 { capacity.with_recorder() } else { capacity }
    }

    /// The lengths of q, k, v, g, beta and z for the whole batch. The output is as long as z.
    fn input_lens(self) -> [usize; 6] {
        let shape = self.delta();
        let (qk, value) = (shape.qk_len(), shape.value_len());
        [qk, qk, value, shape.decay_len(), self.heads, value].map(|len| len * self.batch)
    }
}

/// Where a layer's weights lie in host memory.
pub struct Weights {
    pub conv_weight: *const f32,
    pub a_log: *const f32,
    pub dt_bias: *const f32,
    pub norm_weight: *const f32,
}

/// Where one step's dense tensors lie: all in host memory, or all on the device.
#[repr(C)]
pub struct Token {
    /// q, k, v, g, beta and z.
    inputs: [*const bf16; 6],
    output: *mut bf16,
}

impl Token {
    /// # Safety
    /// The tensors are in host memory, have `shape`'s lengths, and are not otherwise used for `'a`.
    unsafe fn on_host<'a>(&self, shape: Shape) -> ([&'a [bf16]; 6], &'a mut [bf16]) {
        let lens = shape.input_lens();
        // SAFETY: the caller's promise.
        unsafe {
            let inputs = std::array::from_fn(|i| slice::from_raw_parts(self.inputs[i], lens[i]));
            (inputs, slice::from_raw_parts_mut(self.output, lens[5]))
        }
    }
}

/// One layer under test.
pub struct Layer {
    pub step: DeltaStep<'static>,
    shape: Shape,
    slots: Vec<usize>,
    /// Declared after `step`, so that it is dropped after it.
    _arena: HeapArena,
}

impl Layer {
    /// # Safety
    /// The weights have `shape`'s lengths.
    pub unsafe fn new(device: &'static Device, shape: Shape, weights: &Weights) -> Result<Self> {
        let (footprint, records) = (shape.footprint()?, shape.recorded_steps > 0);
        let ring_bytes = if records { footprint.recording_bytes(shape.recorded_steps) } else { 0 };
        // SAFETY: the step is dropped first.
        let (arena, memory) = unsafe { HeapArena::lend(footprint.cuda_host_bytes + ring_bytes) };
        let (memory, ring) = memory.split_at_mut(footprint.cuda_host_bytes);

        let delta = shape.delta();
        // SAFETY: the caller's promise.
        let view = |first, len| -> &[f32] { unsafe { slice::from_raw_parts(first, len) } };
        let weights = DeltaWeights::new(
            view(weights.a_log, shape.heads),
            view(weights.norm_weight, shape.value_dim),
        )
        .with_conv_weight(view(weights.conv_weight, delta.channels() * delta.taps()))
        .with_dt_bias(view(weights.dt_bias, delta.decay_len()));
        let mut step = DeltaStep::new(device, memory, delta, shape.capacity(), &weights)?;
        shape.pieces.check_mode(step.prefill_mode())?;
        if records {
            step.record(0, ring, &weights)?;
        }
        Ok(Self { step, shape, slots: (0..shape.batch).collect(), _arena: arena })
    }

    /// Zeroes every slot.
    pub fn reset(&mut self) -> Result<()> {
        Ok(self.slots.iter().try_for_each(|&slot| self.step.reset(slot))?)
    }

    /// # Safety
    /// `state` has room for one slot's state.
    pub unsafe fn read_state(&mut self, slot: usize, state: *mut f32) -> Result<()> {
        let shape = self.shape.delta();
        // SAFETY: the caller's promise.
        let state = unsafe { slice::from_raw_parts_mut(state, shape.state_len()) };
        Ok(self.step.read_state(slot, state, &mut vec![0.0; shape.conv_state_len()])?)
    }

    /// # Safety
    /// The token's tensors are on the device, have this layer's lengths, and outlive the work.
    pub unsafe fn enqueue(&mut self, stream: *mut c_void, token: &Token) -> Result<()> {
        let lens = self.shape.input_lens();
        // SAFETY: the caller's promise.
        unsafe {
            let [q, k, v, g, beta, z] = std::array::from_fn(|i| {
                DeviceTensor::from_raw(token.inputs[i] as u64, lens[i], Dtype::Bf16)
            });
            let inputs = DeltaInputs::new(q, k, v, g, beta).with_z(z);
            let output = DeviceTensorMut::from_raw(token.output as u64, lens[5], Dtype::Bf16);
            Ok(self.step.enqueue(Stream::from_raw(stream), &self.slots, &inputs, output)?)
        }
    }

    /// Queues a whole piece of the first slot. `piece` has a row for each of its tokens.
    ///
    /// # Safety
    /// As for [`Self::enqueue`], but with those rows, and an output of this type.
    pub unsafe fn enqueue_piece(
        &mut self,
        stream: *mut c_void,
        piece: &Token,
        output_type: Dtype,
    ) -> Result<()> {
        let tokens = self.shape.pieces.tokens;
        let lens = Shape { batch: tokens, ..self.shape }.input_lens();
        let [q, k, v, g, beta, z] = std::array::from_fn(|i| {
            DeviceTensor::from_raw(piece.inputs[i] as u64, lens[i], Dtype::Bf16)
        });
        let inputs = DeltaInputs::new(q, k, v, g, beta).with_z(z);
        let output = DeviceTensorMut::from_raw(piece.output as u64, lens[5], output_type);
        let stream = Stream::from_raw(stream);
        // SAFETY: the caller's promise.
        Ok(unsafe { self.step.enqueue_prefill(stream, 0, tokens, &inputs, output) }?)
    }

    /// Takes a step, and counts the SMs that worked on it.
    ///
    /// # Safety
    /// The token's tensors are in host memory and have this layer's lengths.
    pub unsafe fn sms_used(&mut self, token: &Token) -> Result<usize> {
        // SAFETY: the caller's promise.
        let ([q, k, v, g, beta, z], output) = unsafe { token.on_host(self.shape) };
        let inputs = DeltaInputs::new(q, k, v, g, beta).with_z(z);
        let profile = self.step.step_profiled(&self.slots, &inputs, output)?;
        Ok(profile.ok_or("the step did not run on a GPU")?.sms_used)
    }

    /// Times steps. No kernel is resident afterwards.
    ///
    /// # Safety
    /// As for [`Self::sms_used`].
    pub unsafe fn round_trips(
        &mut self,
        token: &Token,
        is_resident: bool,
        samples_us: &mut [f64],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let ([q, k, v, g, beta, z], output) = unsafe { token.on_host(self.shape) };
        let inputs = DeltaInputs::new(q, k, v, g, beta).with_z(z);
        self.step.set_resident(is_resident.then(Residence::new))?;
        time_each(samples_us, || Ok(self.step.step_batch(&self.slots, &inputs, &mut *output)?))?;
        Ok(self.step.set_resident(None)?)
    }
}
