//! Resetting, reading and writing a slot's state.

use crate::executor::{Executor, Pieces, Region};
use crate::{DeltaShape, DeltaStep, Error, SlotStatus};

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
        check_lengths(&self.shape, state, conv_state)?;
        let bank = self.executor.committed_bank(slot)?;
        read(&mut self.executor, &self.shape, bank, state, conv_state)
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
        check_lengths(&self.shape, state, conv_state)?;
        let bank = self.executor.first_bank(slot)?;
        write(&mut self.executor, &self.shape, bank, state, conv_state)?;
        self.executor.clear_ledger(slot)
    }
}

/// Copies out the state that `bank` holds.
pub(crate) fn read(
    executor: &mut Executor,
    shape: &DeltaShape,
    bank: Region,
    state: &mut [f32],
    conv_state: &mut [f32],
) -> Result<(), Error> {
    executor.read(tiles(shape, bank), |tile, stored| {
        tile_elements(shape, tile).for_each(|(plain, at)| state[plain] = stored[at]);
    })?;
    (0..3).try_for_each(|part| {
        executor.read(windows(shape, bank, part), |head, stored| {
            window_elements(shape, part, head)
                .for_each(|(plain, at)| conv_state[plain] = stored[at]);
        })
    })
}

/// Copies a state to `bank`.
pub(crate) fn write(
    executor: &mut Executor,
    shape: &DeltaShape,
    bank: Region,
    state: &[f32],
    conv_state: &[f32],
) -> Result<(), Error> {
    executor.write(tiles(shape, bank), |tile, stored| {
        tile_elements(shape, tile).for_each(|(plain, at)| stored[at] = state[plain]);
    })?;
    (0..3).try_for_each(|part| {
        executor.write(windows(shape, bank, part), |head, stored| {
            window_elements(shape, part, head)
                .for_each(|(plain, at)| stored[at] = conv_state[plain]);
        })
    })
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
