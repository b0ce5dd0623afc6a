//! The bytes of a recording. `docs/formats.md` describes them.

use core::sync::atomic::{Ordering, compiler_fence};

use crate::bytes::{Fields, Pen, scramble};

pub(super) const MAGIC: [u8; 8] = *b"DSTPRECO";

/// The second adds the pieces of a prefill. An op without room for them writes the first, which older
/// releases open too.
pub(super) const FIRST_VERSION: u32 = 1;
pub(super) const VERSION: u32 = 2;

pub(super) const CRC_AT: usize = 12;

/// The checksum covers all from here to the end of the origin.
pub(super) const CHECKED_FROM: usize = 16;
pub(super) const HEADER_BYTES: u64 = 88;

/// A half starts with a sealed word for each of [`Field`].
pub(super) const FIELDS_BYTES: u64 = 40;

/// An event starts with its checksum, its kind, a detail, and the length of what follows.
pub(super) const EVENT_BYTES: u64 = 24;

pub(super) const STEP: u32 = 1;
pub(super) const DONE: u32 = 2;

/// What is kept free behind a step: for its outcome with a digest, and for three notes.
pub(super) const SPARE_BYTES: u64 = 8 + 4 * EVENT_BYTES;

/// An event that is all in its kind.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Note {
    Failed = 3,
    Stalled,
    Dropped,
    Undone,
    Reset,
    Replaced,
    DriverFault,
}

impl Note {
    /// Whether the events so far no longer tell what the state is.
    pub(super) const fn breaks(self) -> bool {
        matches!(self, Self::Replaced | Self::DriverFault)
    }
}

/// The words at the start of a half.
#[derive(Clone, Copy)]
pub(super) enum Field {
    /// Counts the halves from 1. Zero while it is being begun.
    Generation,
    /// The steps on record before it.
    FirstStep,
    /// 1 if its snapshot is the state after the other half's events.
    Continues,
    /// Zero until the snapshot is whole.
    SnapshotBytes,
    EventBytes,
}

impl Field {
    /// Values are below 2⁴⁰, and the rest of the word checks them.
    const CHECK_BITS: u32 = 24;

    /// One store, after all before it and before all after it. So a process that is killed leaves a
    /// value that is true of the bytes around it.
    pub fn write(self, half: &mut [u8], value: u64) {
        compiler_fence(Ordering::SeqCst);
        if let Some(word) = half.get_mut(8 * self as usize..).and_then(|it| it.first_chunk_mut()) {
            *word = Self::seal(value).to_le_bytes();
        }
        compiler_fence(Ordering::SeqCst);
    }

    pub fn read(self, half: &[u8]) -> Option<u64> {
        let word = Fields::at(half, 8 * self as usize).u64()?;
        Some(word >> Self::CHECK_BITS).filter(|&value| Self::seal(value) == word)
    }

    const fn seal(value: u64) -> u64 {
        value << Self::CHECK_BITS | scramble(value) >> (u64::BITS - Self::CHECK_BITS)
    }
}

/// What a recording's size follows from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sizes {
    /// The most, as are the others.
    pub origin_bytes: u64,
    pub snapshot_bytes: u64,
    /// The inputs of one slot in one call.
    pub input_bytes: u64,
}

impl Sizes {
    pub const fn total_bytes(&self, steps: u64) -> u64 {
        let each = event_bytes(self.input_bytes) + 8 + EVENT_BYTES;
        let events = each.saturating_mul(steps).saturating_add(SPARE_BYTES);
        self.events_at()
            .saturating_add(events)
            .saturating_mul(2)
            .saturating_add(halves_at(self.origin_bytes))
    }

    /// In a half.
    pub(super) const fn events_at(&self) -> u64 {
        FIELDS_BYTES + self.snapshot_bytes.next_multiple_of(8)
    }
}

pub(super) const fn halves_at(origin_bytes: u64) -> u64 {
    HEADER_BYTES + origin_bytes.next_multiple_of(8)
}

pub(super) const fn event_bytes(payload_bytes: u64) -> u64 {
    EVENT_BYTES + payload_bytes.next_multiple_of(8)
}

/// Fills in the start of an event whose payload is in place.
pub(super) fn close_event(event: &mut [u8], seed: u64, kind: u32, detail: u32, payload_bytes: u64) {
    Pen::at(event, 8).u32(kind).u32(detail).u64(payload_bytes);
    let checksum = event_checksum(event, seed, payload_bytes).unwrap_or(0);
    Pen(event).u64(checksum);
}

/// It ties an event to its place, so that one from an earlier turn of the half cannot pass.
pub(super) const fn event_seed(generation: u64, offset: u64) -> u64 {
    scramble(generation) ^ offset
}

pub(super) fn event_checksum(event: &[u8], seed: u64, payload_bytes: u64) -> Option<u64> {
    Some(digest(seed, Fields::at(event, 8).bytes(payload_bytes.checked_add(EVENT_BYTES - 8)?)?))
}

/// Any change within 8 bytes changes it. Its lanes are independent, so it takes about 8 bytes a clock.
pub(super) fn digest(seed: u64, bytes: &[u8]) -> u64 {
    const LANES: usize = 8;
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut lanes = [ODD; LANES];
    let mut take = |block: &[u8; 8 * LANES]| {
        for (lane, word) in lanes.iter_mut().zip(block.as_chunks().0) {
            *lane = (*lane ^ u64::from_le_bytes(*word)).wrapping_mul(ODD).rotate_left(32);
        }
    };
    let ((blocks, rest), mut last) = (bytes.as_chunks(), [0; 8 * LANES]);
    blocks.iter().for_each(&mut take);
    last.iter_mut().zip(rest).for_each(|(to, from)| *to = *from);
    take(&last);
    lanes.into_iter().fold(seed ^ bytes.len() as u64, |so_far, lane| scramble(so_far ^ lane))
}
