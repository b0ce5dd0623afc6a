//! Opening a flight recorder's dump.

use core::fmt;

use deltastep_gpu::ARITHMETIC_VERSION;

use super::Origin;
use super::format::{self, CHECKED_FROM, DONE, EVENT_BYTES, FIELDS_BYTES, Field, HEADER_BYTES};
use super::format::{FIRST_VERSION, MAGIC, Note, STEP, VERSION};
use crate::bytes::{self, Fields};
use crate::prefill::Piece;
use crate::{Capacity, Error, Flaw, Identity};

/// The memory of a flight recorder, or a copy of it, taken at any moment.
///
/// Its header and all its events have passed their checksums. Its snapshots do when they are restored.
#[derive(Clone, Copy)]
pub struct Recording<'r> {
    arithmetic: u32,
    identity: Identity,
    slot: usize,
    capacity: Capacity,
    origin: Origin<'r>,
    /// The older first.
    halves: [Option<Half<'r>>; 2],
}

/// Something that happened to the recorded slot.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'r> {
    /// The recorder began one of its two halves.
    #[non_exhaustive]
    Snapshot {
        /// The state then, for `restore`. `None` if the recorder had not copied all of it yet.
        bytes: Option<&'r [u8]>,
        /// Whether that is the state which the events before it lead to.
        continues: bool,
    },
    /// A step or an exact piece of a prefill was submitted. If nothing follows, it had not been seen to end.
    Step(RecordedStep<'r>),
    /// That step committed.
    #[non_exhaustive]
    Done {
        /// Of the bytes of all its outputs.
        digest: u64,
    },
    /// It met a value that is not finite, or a full cache.
    Failed,
    /// It gave up at a barrier.
    Stalled,
    /// It was discarded.
    Dropped,
    /// The last step that committed was undone.
    Undone,
    /// The slot was reset.
    Reset,
    /// The slot was restored, forked into, written, stepped on a stream, or given pieces of a
    /// [fast prefill](crate::PrefillMode::Fast).
    Replaced,
    /// A driver call failed, so that the state is not known.
    DriverFault,
}

/// One call's inputs for the recorded slot.
#[derive(Clone, Copy)]
pub struct RecordedStep<'r> {
    number: u64,
    pub(super) form: u32,
    pub(super) inputs: &'r [u8],
}

impl RecordedStep<'_> {
    /// The steps that were submitted since recording began, before this one.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Its tokens, if it was a piece of a prefill.
    pub fn piece_tokens(&self) -> Option<usize> {
        Piece::of(self.form).map(|piece| piece.tokens)
    }
}

#[derive(Clone, Copy)]
struct Half<'r> {
    generation: u64,
    start: Event<'r>,
    events: &'r [u8],
    /// Of the next event, and of the next step.
    offset: usize,
    step: u64,
    /// In tokens, or zero if it has none.
    largest_piece: usize,
}

impl<'r> Recording<'r> {
    /// Checks the recording that `bytes` start with.
    ///
    /// # Errors
    ///
    /// [`Error::Stored`].
    pub fn open(bytes: &'r [u8]) -> Result<Self, Error> {
        let (flawed, mut header) =
            (|flaw| Error::Stored { what: "recording", flaw }, Fields(bytes));
        if header.array() != Some(MAGIC) {
            return Err(flawed(Flaw::NotOne));
        }
        match header.u32() {
            Some(FIRST_VERSION..=VERSION) | None => {
                Self::parse(bytes, header).ok_or(flawed(Flaw::Damaged))
            }
            Some(version) => Err(flawed(Flaw::Version(version))),
        }
    }

    /// That of the model's image, or for other origins a fingerprint of the weights.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// The slot that was recorded.
    pub fn slot(&self) -> usize {
        self.slot
    }

    /// One that is just enough to replay it.
    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// What made it.
    pub fn origin(&self) -> Origin<'r> {
        self.origin
    }

    /// The version of the arithmetic of the release that made it. Tuning may move the last bits of
    /// results, and then this grows.
    pub fn arithmetic_version(&self) -> u32 {
        self.arithmetic
    }

    /// Whether this release has the same, so that digests can be compared.
    pub fn has_same_arithmetic(&self) -> bool {
        self.arithmetic == ARITHMETIC_VERSION
    }

    /// All that it holds, oldest first.
    pub fn events(&self) -> impl Iterator<Item = Event<'r>> + use<'r> {
        self.halves.into_iter().flatten().flat_map(|mut half| {
            core::iter::once(half.start).chain(core::iter::from_fn(move || half.next_event()))
        })
    }

    fn parse(bytes: &'r [u8], mut header: Fields<'r>) -> Option<Self> {
        let [crc, arithmetic, level] = header.words()?;
        let (identity, [slot, tokens]) = (Identity(header.array()?), header.words()?);
        let (origin_bytes, half_bytes, events_at) = (header.u64()?, header.u64()?, header.u64()?);
        let origin = header.bytes(origin_bytes)?;
        let checked = bytes.get(CHECKED_FROM..HEADER_BYTES as usize + origin.len())?;
        if bytes::crc(0, checked) != crc {
            return None;
        }
        let mut rest = Fields::at(bytes, format::halves_at(origin_bytes) as usize);
        let mut half = || Half::parse(rest.bytes(half_bytes)?, events_at);
        let halves = match [half()?, half()?] {
            [Some(a), Some(b)] if a.generation.abs_diff(b.generation) != 1 => return None,
            [Some(a), Some(b)] if a.generation > b.generation => [Some(b), Some(a)],
            halves => halves,
        };
        let pieces = halves.iter().flatten().map(|half| half.largest_piece);
        let capacity =
            Capacity::ONE.with_tokens(tokens as usize).with_prefill(pieces.max().unwrap_or(0));
        let origin = Origin::read(level, capacity, origin)?;
        Some(Self { arithmetic, identity, slot: slot as usize, capacity, origin, halves })
    }
}

impl<'r> Half<'r> {
    /// `Some(None)` if it is not in use.
    fn parse(bytes: &'r [u8], events_at: u64) -> Option<Option<Self>> {
        let generation = Field::Generation.read(bytes)?;
        if generation == 0 {
            return Some(None);
        }
        let mut fields = Fields(bytes);
        let mut front = Fields::at(fields.bytes(events_at)?, FIELDS_BYTES as usize);
        let snapshot =
            Some(front.bytes(Field::SnapshotBytes.read(bytes)?)?).filter(|it| !it.is_empty());
        let mut half = Self {
            generation,
            start: Event::Snapshot {
                bytes: snapshot,
                continues: Field::Continues.read(bytes)? == 1,
            },
            events: fields.bytes(Field::EventBytes.read(bytes)?)?,
            offset: 0,
            step: Field::FirstStep.read(bytes)?,
            largest_piece: 0,
        };
        let mut walk = half;
        while let Some(event) = walk.next_event() {
            if let Event::Step(step) = event {
                half.largest_piece = half.largest_piece.max(step.piece_tokens().unwrap_or(0));
            }
        }
        (walk.offset == half.events.len()).then_some(Some(half))
    }

    /// `None` at the end, or at damage.
    fn next_event(&mut self) -> Option<Event<'r>> {
        const NOTES: [(Note, Event<'_>); 7] = [
            (Note::Failed, Event::Failed),
            (Note::Stalled, Event::Stalled),
            (Note::Dropped, Event::Dropped),
            (Note::Undone, Event::Undone),
            (Note::Reset, Event::Reset),
            (Note::Replaced, Event::Replaced),
            (Note::DriverFault, Event::DriverFault),
        ];
        let mut fields = Fields::at(self.events, self.offset);
        let (whole, checksum) = (fields.0, fields.u64()?);
        let ([kind, detail], payload_bytes) = (fields.words()?, fields.u64()?);
        let (payload, seed) =
            (fields.bytes(payload_bytes)?, format::event_seed(self.generation, self.offset as u64));
        if format::event_checksum(whole, seed, payload_bytes)? != checksum {
            return None;
        }
        let event = match kind {
            STEP => Event::Step(RecordedStep { number: self.step, form: detail, inputs: payload }),
            DONE => Event::Done { digest: Fields(payload).u64()? },
            _ => NOTES.into_iter().find(|&(note, _)| note as u32 == kind)?.1,
        };
        self.step += u64::from(kind == STEP);
        self.offset += EVENT_BYTES as usize + payload.len().next_multiple_of(8);
        Some(event)
    }
}

impl fmt::Debug for Recording<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording")
            .field("identity", &format_args!("{}", self.identity))
            .field("slot", &self.slot)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for RecordedStep<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordedStep").field("number", &self.number).finish_non_exhaustive()
    }
}
