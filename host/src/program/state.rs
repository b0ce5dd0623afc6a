//! Resetting, reading and writing the states of a program's slot.

use super::handles::Key;
use super::{Node, Program, State};
use crate::state::Part;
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
        let part = self.part(state.key)?;
        Error::check_length("state", state.shape.len(), values.len())?;
        let (home, _) = self.executor.committed(slot)?;
        self.executor.read_part(&part, home, 0, |index, bytes| {
            values[index] = bytemuck::pod_read_unaligned(bytes)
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
        let part = self.part(state.key)?;
        Error::check_length("state", state.shape.len(), values.len())?;
        self.executor.amend(slot, |executor, bank| {
            let fill =
                |index: usize, to: &mut [u8]| to.copy_from_slice(&values[index].to_ne_bytes());
            executor.write_part(&part, executor.home(slot, bank), 0, fill)
        })
    }

    /// That of a state, or of a cache's entries.
    pub(super) fn part(&self, key: Key) -> Result<Part, Error> {
        Node::part(&self.nodes, key.find(&self.nodes)?).ok_or(Error::ForeignHandle)
    }
}
