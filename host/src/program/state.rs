//! Resetting, reading and writing the states of a program's slot.

use super::{Program, State};
use crate::delta::state as step;
use crate::executor::{Pieces, Region};
use crate::{Error, SlotStatus};

impl Program<'_> {
    /// Starts a new sequence in a slot: all its states become zero, whatever they were, and its
    /// caches empty.
    ///
    /// # Errors
    ///
    /// [`Error::SlotOutOfRange`]. After a fault of the GPU the slot may be only partly reset: reset
    /// it again.
    pub fn reset(&mut self, slot: usize) -> Result<(), Error> {
        self.executor.reset(slot)
    }

    /// Reads a slot's record from the device, which also knows of enqueued and replayed steps. A call
    /// counts as one step, however many tokens it took.
    ///
    /// # Errors
    ///
    /// [`Error::SlotOutOfRange`].
    pub fn status(&mut self, slot: usize) -> Result<SlotStatus, Error> {
        self.settle()?;
        self.executor.status(slot)
    }

    /// Copies out one of a slot's states, in the layout that its [`StateShape`](crate::StateShape)
    /// describes.
    ///
    /// # Errors
    ///
    /// [`Error::ForeignHandle`], [`Error::Length`] or [`Error::SlotOutOfRange`].
    pub fn read_state(
        &mut self,
        slot: usize,
        state: State,
        values: &mut [f32],
    ) -> Result<(), Error> {
        let region = self.committed(slot, state, values.len())?;
        if let Some(shape) = state.shape.as_step() {
            let (state, conv_state) = values.split_at_mut(shape.state_len());
            return step::read(&mut self.executor, &shape, region, state, conv_state);
        }
        self.executor.read(Pieces::floats(region), |stored, value| {
            if let Some(index) = state.shape.plain_index(stored) {
                values[index] = value[0];
            }
        })
    }

    /// Replaces one of a slot's states, and leaves its others and its record. The values are not
    /// checked: with a NaN among them, every step fails until they are replaced or reset.
    ///
    /// # Errors
    ///
    /// As for [`Self::read_state`]. After a fault of the GPU the state may be part old and part new:
    /// write or reset it again.
    pub fn write_state(&mut self, slot: usize, state: State, values: &[f32]) -> Result<(), Error> {
        let region = self.committed(slot, state, values.len())?;
        if let Some(shape) = state.shape.as_step() {
            let (state, conv_state) = values.split_at(shape.state_len());
            return step::write(&mut self.executor, &shape, region, state, conv_state);
        }
        let value = |stored| state.shape.plain_index(stored).map_or(0.0, |index| values[index]);
        self.executor.write_floats(region, value)
    }

    /// Where a state of `len` values lies in a slot's committed bank.
    fn committed(&mut self, slot: usize, state: State, len: usize) -> Result<Region, Error> {
        let Region { offset, bytes } = self.nodes[state.key.find(&self.nodes)?].region;
        Error::check_length("state", state.shape.len(), len)?;
        Ok(self.executor.committed_bank(slot)?.part(offset, bytes))
    }
}
