//! Writes a recording beside an op's steps.
//!
//! When a half is full, the slot is copied on the device to one that no step touches, and the other
//! half is begun. The snapshot then leaves that copy piece by piece while later steps run.

use deltastep_gpu::ARITHMETIC_VERSION;

use super::Origin;
use super::format::{self, CHECKED_FROM, CRC_AT, DONE, EVENT_BYTES, FIELDS_BYTES, Field};
use super::format::{FIRST_VERSION, HEADER_BYTES, MAGIC, Note, SPARE_BYTES, STEP, VERSION};
use crate::bytes::{self, Fields, Pen};
use crate::executor::{Executor, Places, Region, STAGING_BYTES, saturate};
use crate::prefill::Piece;
use crate::state::Parts;
use crate::state::snapshot::{self, Cursor, Home};
use crate::{Error, Memory};

/// A snapshot is copied in this share of a half's steps, and summed in as many, so the median step
/// has no part in it.
const SPREAD: u64 = 8;

/// Below this, the driver's calls cost more than the bytes.
const MIN_PIECE_BYTES: u64 = 4 << 10;

pub(crate) struct Recorder<'a> {
    memory: Memory<'a>,
    slot: usize,
    halves: Region,
    /// In a half.
    events: Region,
    /// That of the half in use.
    generation: u64,
    used_bytes: u64,
    /// Where the last step starts among its events.
    step_at: u64,
    /// On record so far.
    steps: u64,
    /// Whether the events so far tell what the state is.
    is_whole: bool,
    /// The last event, if that was a note.
    last_note: Option<Note>,
    has_step: bool,
    snapshot: Progress,
    snapshot_bytes: u64,
    piece_bytes: u64,
}

/// How far the snapshot of the half in use has come.
#[derive(Clone, Copy)]
enum Progress {
    Copying(Cursor),
    Summing { done_bytes: u64, crc: u32 },
    Whole,
}

impl<'a> Recorder<'a> {
    pub fn dump(&self) -> &[u8] {
        Region::first(self.halves.end()).of(&self.memory)
    }

    pub fn into_memory(self) -> Memory<'a> {
        self.memory
    }

    fn half(&mut self) -> &mut [u8] {
        self.halves
            .nth(self.generation as usize % 2, self.halves.bytes / 2)
            .of_mut(&mut self.memory)
    }

    fn snapshot(&mut self) -> &mut [u8] {
        Region { offset: FIELDS_BYTES, bytes: self.snapshot_bytes }.of_mut(self.half())
    }

    fn has_room(&self, bytes: u64) -> bool {
        self.used_bytes + bytes <= self.events.bytes
    }

    /// Adds an event, if there is room. `fill` writes its payload.
    fn append(
        &mut self,
        kind: u32,
        detail: u32,
        payload_bytes: u64,
        fill: impl FnOnce(&mut Pen<'_>),
    ) {
        let (bytes, offset) = (format::event_bytes(payload_bytes), self.used_bytes);
        if !self.has_room(bytes) {
            self.is_whole = false;
            return;
        }
        let seed = format::event_seed(self.generation, offset);
        let event = self.events.part(offset, bytes).of_mut(self.half());
        fill(&mut Pen::at(event, EVENT_BYTES as usize));
        format::close_event(event, seed, kind, detail, payload_bytes);
        (self.used_bytes, self.last_note) = (offset + bytes, None);
        Field::EventBytes.write(self.half(), offset + bytes);
    }

    fn note(&mut self, note: Note) {
        // A driver that has failed does so at every look.
        if note != Note::DriverFault || self.last_note != Some(note) {
            self.append(note as u32, 0, 0, |_| ());
            self.last_note = Some(note);
        }
        // The state before the snapshot is not on record.
        self.is_whole &= !note.breaks() && (note != Note::Undone || self.has_step);
    }

    /// Begins the other half, with a snapshot of the slot as it is.
    fn turn(
        &mut self,
        executor: &mut Executor<'_>,
        parts: Parts<'_>,
        step_bytes: u64,
    ) -> Result<(), Error> {
        while !matches!(self.snapshot, Progress::Whole) {
            self.advance(executor, parts, true)?;
        }
        let ((home, steps), copy) = (executor.committed(self.slot)?, still_copy(executor));
        executor.copy_slot(parts, home, copy)?;

        let (room, half_bytes) = (self.events.offset - FIELDS_BYTES, self.halves.bytes / 2);
        let half = self
            .halves
            .nth((self.generation as usize + 1) % 2, half_bytes)
            .of_mut(&mut self.memory);
        Field::Generation.write(half, 0);
        let room = Region { offset: FIELDS_BYTES, bytes: room }.of_mut(half);
        self.snapshot_bytes = executor.begin_snapshot(parts, copy, steps, room)?.len() as u64;
        Field::FirstStep.write(half, self.steps);
        Field::Continues.write(half, self.is_whole.into());
        Field::SnapshotBytes.write(half, 0);
        Field::EventBytes.write(half, 0);
        Field::Generation.write(half, self.generation + 1);

        let steps = self.events.bytes / step_bytes.max(1);
        let piece_bytes =
            (self.snapshot_bytes * SPREAD / steps.max(1)).next_multiple_of(MIN_PIECE_BYTES);
        self.piece_bytes = piece_bytes.clamp(MIN_PIECE_BYTES, STAGING_BYTES);
        (self.generation, self.used_bytes) = (self.generation + 1, 0);
        (self.is_whole, self.has_step, self.snapshot) =
            (true, false, Progress::Copying(Cursor::START));
        Ok(())
    }

    /// Takes the snapshot one piece further.
    fn advance(
        &mut self,
        executor: &mut Executor<'_>,
        parts: Parts<'_>,
        waits: bool,
    ) -> Result<(), Error> {
        let max_bytes = if waits { STAGING_BYTES } else { self.piece_bytes };
        match self.snapshot {
            Progress::Copying(cursor) => {
                let copy = still_copy(executor);
                let Some(piece) = cursor.piece(parts, copy, self.snapshot(), max_bytes) else {
                    self.snapshot =
                        Progress::Summing { done_bytes: snapshot::CHECKED_FROM as u64, crc: 0 };
                    return Ok(());
                };
                let region = piece.region;
                let stored = if waits {
                    Some(executor.fetch(region)?)
                } else {
                    executor.try_fetch(region)?
                };
                let Some(stored) = stored else { return Ok(()) };
                piece.save(stored, self.snapshot());
                self.snapshot = Progress::Copying(piece.next);
                // A GPU then has the next piece ready for the next step.
                let next = piece.next.piece(parts, copy, self.snapshot(), max_bytes);
                if let Some(next) = next.filter(|_| !waits) {
                    executor.try_fetch(next.region)?;
                }
            }
            Progress::Summing { done_bytes, crc } => {
                let piece = Region {
                    offset: done_bytes,
                    bytes: max_bytes.min(self.snapshot_bytes - done_bytes),
                };
                let crc = bytes::crc(crc, piece.of(self.snapshot()));
                self.snapshot = Progress::Summing { done_bytes: piece.end(), crc };
                if piece.end() == self.snapshot_bytes {
                    snapshot::write_crc(self.snapshot(), crc);
                    Field::SnapshotBytes.write(self.half(), piece.end());
                    self.snapshot = Progress::Whole;
                }
            }
            Progress::Whole => {}
        }
        Ok(())
    }
}

/// The slot that no step touches.
fn still_copy(executor: &Executor<'_>) -> Home {
    let slot = executor.plan.capacity.slots;
    executor.home(slot, executor.plan.bank(slot, 0))
}

/// Whether a step of this form has the same bits on any device, which a replay needs.
fn can_replay(form: u32) -> bool {
    !Piece::of(form).is_some_and(Piece::is_fast)
}

/// A step with its outcome.
const fn step_bytes(input_bytes: u64) -> u64 {
    format::event_bytes(input_bytes) + format::event_bytes(8)
}

impl<'a> Executor<'a> {
    /// Begins a recording of a slot, with a whole snapshot.
    pub fn record(
        &mut self,
        parts: Parts<'_>,
        origin: &Origin<'_>,
        slot: usize,
        mut memory: Memory<'a>,
    ) -> Result<(), Error> {
        let (sizes, capacity) = (self.plan.recording, self.plan.capacity);
        if !capacity.records {
            return Err(Error::Unsupported {
                what: "recording",
                why: "it needs `Capacity::with_recorder`",
            });
        }
        Error::check_room("the recording", sizes.total_bytes(1), memory.len() as u64)?;
        self.ledger(slot)?;
        // Its still copy is about to change.
        self.stop_recording(parts)?;

        // Each page is touched now, so that no step has to fault one in.
        memory.fill(0);
        let origin_bytes = origin.write(Pen::at(&mut memory, HEADER_BYTES as usize).0);
        let (halves_at, events_at) = (format::halves_at(origin_bytes), sizes.events_at());
        let half_bytes = (memory.len() as u64 - halves_at) / 16 * 8;
        let version = if capacity.prefill == 0 { FIRST_VERSION } else { VERSION };
        let mut header = Pen(&mut memory);
        header.bytes(&MAGIC).u32(version).u32(0).u32(ARITHMETIC_VERSION).u32(origin.level());
        header.bytes(&self.identity.0).u32(slot as u32).u32(capacity.tokens as u32);
        header.u64(origin_bytes).u64(half_bytes).u64(events_at);
        let checked = Region::first(HEADER_BYTES + origin_bytes).of(&memory);
        let crc = bytes::crc(0, Fields::at(checked, CHECKED_FROM).0);
        Pen::at(&mut memory, CRC_AT).u32(crc);

        let mut recorder = Recorder {
            memory,
            slot,
            halves: Region { offset: halves_at, bytes: 2 * half_bytes },
            events: Region { offset: events_at, bytes: half_bytes - events_at },
            generation: 0,
            used_bytes: 0,
            step_at: 0,
            steps: 0,
            is_whole: false,
            last_note: None,
            has_step: false,
            snapshot: Progress::Whole,
            snapshot_bytes: 0,
            piece_bytes: 0,
        };
        recorder.turn(self, parts, step_bytes(sizes.input_bytes))?;
        // The step that may still be waiting to be taken or dropped is not on record.
        self.supersede(slot);
        self.recorder = Some(recorder);
        self.finish_snapshot(parts)
    }

    /// Ends the recording, with a whole snapshot if the driver gives it.
    pub fn stop_recording(&mut self, parts: Parts<'_>) -> Result<Option<Memory<'a>>, Error> {
        if self.settle().and_then(|()| self.finish_snapshot(parts)) == Err(Error::Busy) {
            return Err(Error::Busy);
        }
        Ok(self.recorder.take().map(Recorder::into_memory))
    }

    /// The most tokens of so many bytes that the next piece of a slot should have. Pieces then fill the half
    /// in use before the other is begun, as steps do.
    pub(crate) fn recordable_tokens(&self, slot: usize, token_bytes: u64) -> usize {
        let Some(it) = self.recorder.as_ref().filter(|it| it.slot == slot) else {
            return usize::MAX;
        };
        let fitting = |used_bytes| {
            let room = it.events.bytes.saturating_sub(used_bytes + EVENT_BYTES + SPARE_BYTES);
            room.checked_div(token_bytes).unwrap_or(u64::MAX)
        };
        let here = if it.is_whole { fitting(it.used_bytes) } else { 0 };
        saturate(if here > 0 { here } else { fitting(0) }).max(1)
    }

    /// Before a step: sees to it that there is room for it, behind a state that is on record. One that
    /// cannot be replayed only leaves a note, which serves for a run of them.
    pub(crate) fn prepare_recording(
        &mut self,
        parts: Parts<'_>,
        slots: &[usize],
        form: u32,
        places: &Places,
    ) -> Result<(), Error> {
        if !can_replay(form) {
            let is_noted = |it: &Recorder<'_>| !it.is_whole && it.last_note == Some(Note::Replaced);
            if !self.recorder.as_ref().is_some_and(is_noted) {
                slots.iter().for_each(|&slot| self.note(slot, Note::Replaced));
            }
            return Ok(());
        }
        let bytes = step_bytes(places.input_bytes());
        let must_turn = |it: &Recorder<'_>| {
            let has_room = it.has_room(format::event_bytes(places.input_bytes()) + SPARE_BYTES);
            slots.contains(&it.slot) && !(it.is_whole && has_room)
        };
        if !self.recorder.as_ref().is_some_and(must_turn) {
            return Ok(());
        }
        let follows_break = self.recorder.as_ref().is_some_and(|it| !it.is_whole);
        self.with_recorder(|recorder, executor| recorder.turn(executor, parts, bytes))?;
        // The other half does not lead here, so nothing but this snapshot explains the next steps.
        if follows_break { self.finish_snapshot(parts) } else { Ok(()) }
    }

    /// Records the inputs of the flight, and does a piece of the snapshot.
    pub(crate) fn record_step(&mut self, parts: Parts<'_>) {
        let Some(row) = self.recorded_row() else { return };
        // The step is under way. A piece that fails is tried again with the next.
        let _ = self.with_recorder(|recorder, executor| {
            recorder.step_at = recorder.used_bytes;
            recorder.append(
                STEP,
                executor.flight.form,
                executor.flight.places.input_bytes(),
                |pen| {
                    for number in 0..executor.flight.places.inputs().len() {
                        if let Some(&place) = executor.flight.places.inputs().get(number) {
                            pen.bytes(executor.inputs(place.share(row)));
                        }
                    }
                },
            );
            (recorder.steps, recorder.has_step) = (recorder.steps + 1, true);
            recorder.advance(executor, parts, false)
        });
    }

    /// Takes the flight, which has failed and so changed nothing, off the record. Pieces that are tried again
    /// would else push out the tokens that led up to them.
    pub(crate) fn retract_step(&mut self) {
        let is_recorded = self.recorded_row().is_some();
        if let Some(it) = self.recorder.as_mut().filter(|_| is_recorded) {
            let used_bytes = it.step_at;
            (it.used_bytes, it.steps, it.last_note) = (used_bytes, it.steps - 1, None);
            Field::EventBytes.write(it.half(), used_bytes);
        }
    }

    /// Records how the flight has ended.
    pub(crate) fn record_outcome(&mut self) -> Result<(), Error> {
        let Some(row) = self.recorded_row() else { return Ok(()) };
        let outcome = if self.has_stalled()? {
            Err(Note::Stalled)
        } else {
            self.digest(row)?.ok_or(Note::Failed)
        };
        match (&mut self.recorder, outcome) {
            (Some(recorder), Ok(digest)) => recorder.append(DONE, 0, 8, |pen| _ = pen.u64(digest)),
            (Some(recorder), Err(note)) => recorder.note(note),
            (None, _) => {}
        }
        Ok(())
    }

    /// That of a row's outputs in the flight, which has ended, unless the row failed.
    pub(super) fn digest(&mut self, row: usize) -> Result<Option<u64>, Error> {
        let mut digest = 0;
        for number in 0..self.flight.places.outputs().len() {
            if let Some(&place) = self.flight.places.outputs().get(number) {
                digest = format::digest(digest, place.share(row).of(self.mailbox()?));
            }
        }
        Ok((!self.has_failed(row)?).then_some(digest))
    }

    pub(crate) fn note(&mut self, slot: usize, note: Note) {
        self.recorder.iter_mut().filter(|it| it.slot == slot).for_each(|it| it.note(note));
    }

    /// The same, if the recorded slot has a row in the flight.
    pub(crate) fn note_in_flight(&mut self, note: Note) {
        let is_in_flight = self.recorded_row().is_some();
        self.recorder.iter_mut().filter(|_| is_in_flight).for_each(|it| it.note(note));
    }

    fn recorded_row(&self) -> Option<usize> {
        self.flight.row_of(self.recorder.as_ref()?.slot).filter(|_| can_replay(self.flight.form))
    }

    fn finish_snapshot(&mut self, parts: Parts<'_>) -> Result<(), Error> {
        self.with_recorder(|recorder, executor| {
            while !matches!(recorder.snapshot, Progress::Whole) {
                recorder.advance(executor, parts, true)?;
            }
            Ok(())
        })
    }

    /// Nothing that `work` does to the executor is recorded.
    fn with_recorder(
        &mut self,
        work: impl FnOnce(&mut Recorder<'a>, &mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(mut recorder) = self.recorder.take() else { return Ok(()) };
        let done = work(&mut recorder, self);
        self.recorder = Some(recorder);
        done
    }
}
