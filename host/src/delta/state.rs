//! Resetting, reading and writing a slot's state.

use deltastep_gpu::commit::Ledger;

use super::batch::check_slot;
use crate::executor::{Pieces, Plan, Region};
use crate::{DeltaShape, DeltaStep, Error};

/// What has happened to a slot since it was last reset or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SlotStatus {
    /// Steps that committed.
    pub steps: u64,
    /// Steps that met a value that was not finite, and left the state as it was.
    pub failures: u64,
    /// Whether the last step was one of those.
    pub last_step_failed: bool,
}

impl DeltaStep<'_> {
    /// Starts a new sequence in a slot: its state becomes zero, whatever it was.
    ///
    /// # Errors
    ///
    /// [`Error::SlotOutOfRange`]. After a fault of the GPU the slot may be only partly reset: reset
    /// it again.
    pub fn reset(&mut self, slot: usize) -> Result<(), Error> {
        check_slot(slot, self.capacity)?;
        self.executor.clear(self.bank(slot, 0))?;
        self.executor.clear(self.ledger_region(slot))
    }

    /// Reads a slot's record from the device, which also knows of enqueued and replayed steps.
    ///
    /// # Errors
    ///
    /// [`Error::SlotOutOfRange`].
    pub fn status(&mut self, slot: usize) -> Result<SlotStatus, Error> {
        let ledger = self.ledger(slot)?;
        Ok(SlotStatus {
            steps: ledger.steps(),
            failures: ledger.failures(),
            last_step_failed: ledger.last_failed(),
        })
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
        let shape = self.shape;
        check_lengths(&shape, state, conv_state)?;
        let bank = self.ledger(slot)?.bank();
        let bank = self.bank(slot, bank);
        self.executor.read(tiles(&shape, bank), |tile, stored| {
            tile_elements(&shape, tile).for_each(|(plain, at)| state[plain] = stored[at]);
        })?;
        for part in 0..3 {
            self.executor.read(windows(&shape, bank, part), |head, stored| {
                window_elements(&shape, part, head)
                    .for_each(|(plain, at)| conv_state[plain] = stored[at]);
            })?;
        }
        Ok(())
    }

    /// Starts a slot from this state, in the layout of [`Self::read_state`]. The values are not
    /// checked: with a NaN among them, every step fails until the next reset.
    ///
    /// # Errors
    ///
    /// [`Error::SlotOutOfRange`] or [`Error::Length`]. After a fault of the GPU the state may be
    /// part old and part new: write or reset it again.
    pub fn write_state(
        &mut self,
        slot: usize,
        state: &[f32],
        conv_state: &[f32],
    ) -> Result<(), Error> {
        let shape = self.shape;
        check_lengths(&shape, state, conv_state)?;
        check_slot(slot, self.capacity)?;
        let bank = self.bank(slot, 0);
        self.executor.write(tiles(&shape, bank), |tile, stored| {
            tile_elements(&shape, tile).for_each(|(plain, at)| stored[at] = state[plain]);
        })?;
        for part in 0..3 {
            self.executor.write(windows(&shape, bank, part), |head, stored| {
                window_elements(&shape, part, head)
                    .for_each(|(plain, at)| stored[at] = conv_state[plain]);
            })?;
        }
        self.executor.clear(self.ledger_region(slot))
    }

    fn ledger(&mut self, slot: usize) -> Result<Ledger, Error> {
        check_slot(slot, self.capacity)?;
        let bytes = self.executor.fetch(self.ledger_region(slot))?;
        Ok(Ledger::from_words(bytemuck::pod_read_unaligned(bytes)))
    }

    fn ledger_region(&self, slot: usize) -> Region {
        self.executor.plan.ledgers.nth(slot, Plan::LEDGER_BYTES)
    }

    fn bank(&self, slot: usize, bank: u32) -> Region {
        let bytes = 4 * u64::from(self.shape.layout().bank_len());
        self.executor.plan.banks.nth(2 * slot + bank as usize, bytes)
    }
}

fn check_lengths(shape: &DeltaShape, state: &[f32], conv_state: &[f32]) -> Result<(), Error> {
    Error::check_length("state", shape.state_len(), state.len())?;
    Error::check_length("conv_state", shape.conv_state_len(), conv_state.len())
}

/// The tiles of all heads.
fn tiles(shape: &DeltaShape, bank: Region) -> Pieces {
    let layout = shape.layout();
    let count = (layout.value_heads * layout.tiles()) as usize;
    Pieces { region: bank, start: 0, len: layout.tile_len() as usize, count }
}

/// Each element of a tile: its index in `[H, K, V]`, and its place in the tile.
fn tile_elements(shape: &DeltaShape, tile: usize) -> impl Iterator<Item = (usize, usize)> {
    let layout = shape.layout();
    let (head, tile) = (tile as u32 / layout.tiles(), tile as u32 % layout.tiles());
    (0..layout.key_dim).flat_map(move |row| {
        let plain = (head * layout.key_dim + row) * layout.value_dim;
        let places = layout.columns_of(tile).zip(layout.row_start(row)..);
        places.map(move |(column, at)| ((plain + column) as usize, at as usize))
    })
}

/// The windows of q, k or v in all heads.
fn windows(shape: &DeltaShape, bank: Region, part: usize) -> Pieces {
    let layout = shape.layout();
    let (strip, (count, _)) = (layout.strip(part as u32, 0), shape.parts()[part]);
    let len = (strip.width * (layout.taps - 1)) as usize;
    Pieces { region: bank, start: strip.window, len, count }
}

/// Each element of a window: its index in `[C, W − 1]`, and its place in the window.
fn window_elements(
    shape: &DeltaShape,
    part: usize,
    head: usize,
) -> impl Iterator<Item = (usize, usize)> {
    let layout = shape.layout();
    let (strip, (_, first_channel)) = (layout.strip(part as u32, 0), shape.parts()[part]);
    let (len, width, planes) =
        (strip.len as usize, strip.width as usize, shape.taps().saturating_sub(1));
    (0..len).flat_map(move |i| {
        let end = (first_channel + head * len + i + 1) * planes;
        (0..planes).map(move |plane| (end - 1 - plane, plane * width + i))
    })
}
