//! A step that owns its arena, and poisons its outputs.

use std::fmt::Debug;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use deltastep::{Capacity, DeltaStep, Device, Dtype, Error};
use deltastep_check::TIMEOUT_US;
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;

use crate::{Layer, POISON, Token, Values, assert_same_bits};

/// A slot's whole state.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// `[H, K, V]`.
    pub state: Vec<f32>,
    /// `[C, W − 1]`.
    pub conv_state: Vec<f32>,
}

impl Snapshot {
    /// `value` everywhere.
    pub fn filled(config: &Config, value: f32) -> Self {
        let (state_len, conv_len) = (config.state_len(), config.conv_state_len());
        Self { state: vec![value; state_len], conv_state: vec![value; conv_len] }
    }

    /// Random values of the size that a run reaches.
    pub fn seeded(config: &Config, rng: &mut Rng) -> Self {
        let state = rng.uniform(config.state_len(), -0.5, 0.5);
        Self { state, conv_state: rng.uniform(config.conv_state_len(), -2.0, 2.0) }
    }

    /// Panics if any bit differs.
    #[track_caller]
    pub fn assert_same_bits(&self, expected: &Self, context: impl Debug) {
        assert_same_bits(&self.state, &expected.state, ("state", &context));
        assert_same_bits(&self.conv_state, &expected.conv_state, ("conv_state", &context));
    }
}

/// A [`DeltaStep`] with its arena. It derefs to the step, which must not be swapped out of it.
#[derive(Debug)]
pub struct Rig<'d> {
    step: ManuallyDrop<DeltaStep<'d>>,
    arena: *mut [u8],
}

impl<'d> Rig<'d> {
    /// Lends the step exactly the arena that its footprint names for this device.
    pub fn new(layer: &Layer, device: &'d Device, capacity: Capacity) -> Result<Self, Error> {
        let footprint = layer.shape().try_footprint(capacity)?;
        let is_gpu = device.gpu().is_some();
        let bytes = if is_gpu { footprint.cuda_host_bytes } else { footprint.host_bytes };
        let arena = Box::into_raw(vec![0; bytes].into_boxed_slice());
        // SAFETY: the arena is freed only once the step is gone.
        let step = layer.set_up(device, unsafe { &mut *arena }, capacity);
        // SAFETY: no step has borrowed it.
        let mut step = step.inspect_err(|_| drop(unsafe { Box::from_raw(arena) }))?;
        step.set_timeout_us(TIMEOUT_US);
        Ok(Self { step: ManuallyDrop::new(step), arena })
    }

    /// Steps into a poisoned output of `dtype`, and returns that as f32, whatever the outcome.
    pub fn attempt(
        &mut self,
        slots: &[usize],
        token: &Token,
        dtype: Dtype,
    ) -> (Result<(), Error>, Vec<f32>) {
        let mut output = Values::poisoned(token.rows * self.shape().value_len(), dtype);
        (self.step_batch(slots, &token.inputs(), &mut output), output.widened())
    }

    /// A step that must succeed, and write every element of an output of `dtype`.
    #[track_caller]
    pub fn advance_as(&mut self, slots: &[usize], token: &Token, dtype: Dtype) -> Vec<f32> {
        let (outcome, output) = self.attempt(slots, token, dtype);
        assert_eq!(outcome, Ok(()), "{self:?}");
        assert!(output.iter().all(|x| x.is_finite()), "an output is not finite: {self:?}");
        output
    }

    /// The same with an f32 output.
    #[track_caller]
    pub fn advance(&mut self, slots: &[usize], token: &Token) -> Vec<f32> {
        self.advance_as(slots, token, Dtype::F32)
    }

    /// Reads a slot into poisoned buffers.
    #[track_caller]
    pub fn snapshot(&mut self, slot: usize) -> Snapshot {
        let mut state = vec![POISON; self.shape().state_len()];
        let mut conv_state = vec![POISON; self.shape().conv_state_len()];
        self.read_state(slot, &mut state, &mut conv_state).unwrap();
        Snapshot { state, conv_state }
    }

    /// Writes a slot.
    #[track_caller]
    pub fn restore(&mut self, slot: usize, snapshot: &Snapshot) {
        self.write_state(slot, &snapshot.state, &snapshot.conv_state).unwrap();
    }

    /// A slot's steps, its failures, and whether the last step was one.
    #[track_caller]
    pub fn record(&mut self, slot: usize) -> (u64, u64, bool) {
        let status = self.status(slot).unwrap();
        (status.steps, status.failures, status.last_step_failed)
    }

    /// Panics unless these slots hold the same bits in both rigs.
    #[track_caller]
    pub fn assert_same_state(&mut self, other: &mut Rig<'_>, slots: &[usize]) {
        for &slot in slots {
            self.snapshot(slot).assert_same_bits(&other.snapshot(slot), (slot, self.shape()));
        }
    }
}

// SAFETY: it owns the arena, and a step is `Send`, as the bound checks.
unsafe impl<'d> Send for Rig<'d> where DeltaStep<'d>: Send {}

impl<'d> Deref for Rig<'d> {
    type Target = DeltaStep<'d>;

    fn deref(&self) -> &Self::Target {
        &self.step
    }
}

impl DerefMut for Rig<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.step
    }
}

impl Drop for Rig<'_> {
    fn drop(&mut self) {
        // SAFETY: neither is used again, and the borrower goes first.
        unsafe {
            ManuallyDrop::drop(&mut self.step);
            drop(Box::from_raw(self.arena));
        }
    }
}
