//! Resetting, reading and writing a slot's state.

use crate::executor::Region;
use crate::state::Part;
use crate::{DeltaShape, DeltaStep, Error, SlotStatus, StateShape};

impl DeltaStep<'_> {
    /// Starts a new sequence in a slot: its state becomes zero, whatever it was.
    ///
    /// # Errors
    ///
    /// [`Error::SlotOutOfRange`]. After a fault of the GPU the slot may be only partly reset: reset
    /// it again.
    pub fn reset(&mut self, slot: usize) -> Result<(), Error> {
        self.executor.reset(slot)
    }

    /// Reads a slot's record from the device, which also knows of enqueued and replayed steps.
    ///
    /// # Errors
    ///
    /// [`Error::SlotOutOfRange`].
    pub fn status(&mut self, slot: usize) -> Result<SlotStatus, Error> {
        self.executor.status(slot)
    }

    /// Copies out a slot's `state`, `[H, K, V]`, and its `conv_state`, `[C, W − 1]` with the oldest
    /// input first.
    ///
    /// # Errors
    ///
    /// [`Error::SlotOutOfRange`] or [`Error::Length`].
    pub fn read_state(
        &mut self,
        slot: usize,
        state: &mut [f32],
        conv_state: &mut [f32],
    ) -> Result<(), Error> {
        let (part, (home, _)) =
            (part(self.shape, state, conv_state)?, self.executor.committed(slot)?);
        self.executor.read_part(&part, home, 0, |index, bytes| {
            let to = if let Some(rest) = index.checked_sub(state.len()) {
                &mut conv_state[rest]
            } else {
                &mut state[index]
            };
            *to = bytemuck::pod_read_unaligned(bytes);
        })
    }

    /// Starts a slot from this state, in the layout of [`Self::read_state`]. The values are not
    /// checked: with a NaN among them, every step fails until the next reset.
    ///
    /// # Errors
    ///
    /// [`Error::SlotOutOfRange`] or [`Error::Length`].
    pub fn write_state(
        &mut self,
        slot: usize,
        state: &[f32],
        conv_state: &[f32],
    ) -> Result<(), Error> {
        let part = part(self.shape, state, conv_state)?;
        self.executor.replace(slot, 0, |executor, bank| {
            executor.write_part(&part, executor.home(slot, bank), 0, |index, bytes| {
                let value = state.get(index).unwrap_or_else(|| &conv_state[index - state.len()]);
                bytes.copy_from_slice(&value.to_ne_bytes());
            })
        })
    }
}

/// A step's one part, if these are its lengths.
fn part(shape: DeltaShape, state: &[f32], conv_state: &[f32]) -> Result<Part, Error> {
    Error::check_length("state", shape.state_len(), state.len())?;
    Error::check_length("conv_state", shape.conv_state_len(), conv_state.len())?;
    let shape = StateShape::step(shape);
    Ok(Part::State { shape, in_bank: Region::first(4 * shape.stored_len()) })
}
