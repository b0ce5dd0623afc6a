//! Running a recording again.

use super::{Event, RecordedStep, Recording};
use crate::bytes::{self, Fields};
use crate::control::Stepper;
use crate::executor::{Place, Places, Request};
use crate::{Dtype, Error, Flaw, TensorMut};

/// What a replay found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replay {
    /// The steps that it ran.
    pub steps: u64,
    /// Those of them whose end is on record. One that was dropped or never seen to end has none.
    pub compared: u64,
    /// Those that it could not run, for want of the state before them.
    pub skipped: u64,
    /// The number of the first step that failed here and not on record, or the reverse, or whose
    /// outputs have another digest. Digests count only if
    /// [the arithmetic is the same](Recording::has_same_arithmetic).
    pub first_difference: Option<u64>,
}

/// One step of a replay.
pub struct ReplayedStep<'s> {
    /// As in the recording.
    pub number: u64,
    /// Why it failed here, if it did.
    pub failure: Option<Error>,
    places: &'s Places,
    mailbox: &'s [u8],
}

impl ReplayedStep<'_> {
    /// The type and the little-endian bytes of each input, in the op's order.
    pub fn inputs(&self) -> impl Iterator<Item = (Dtype, &[u8])> {
        self.tensors(self.places.inputs())
    }

    /// The same of each output. After a failure they are meaningless.
    pub fn outputs(&self) -> impl Iterator<Item = (Dtype, &[u8])> {
        self.tensors(self.places.outputs())
    }

    fn tensors(&self, places: &[Place]) -> impl Iterator<Item = (Dtype, &[u8])> {
        places.iter().map(|place| (place.dtype, place.region.of(self.mailbox)))
    }
}

impl core::fmt::Debug for ReplayedStep<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let mut fields = f.debug_struct("ReplayedStep");
        fields.field("number", &self.number).field("failure", &self.failure).finish_non_exhaustive()
    }
}

const fn flawed(flaw: Flaw) -> Error {
    Error::Stored { what: "recording", flaw }
}

pub(crate) fn replay<'a>(
    op: &mut impl Stepper<'a>,
    recording: &Recording<'_>,
    slot: usize,
    watch: &mut dyn FnMut(&ReplayedStep<'_>),
) -> Result<Replay, Error> {
    op.core().0.check_slot(slot)?;
    if recording.identity() != op.core().0.identity {
        return Err(flawed(Flaw::Foreign));
    }
    let (mut found, mut has_state) = (Replay::default(), false);
    let mut events = recording.events().peekable();
    while let Some(event) = events.next() {
        let (executor, parts) = op.core();
        match event {
            Event::Snapshot { continues: true, .. } if has_state => {}
            Event::Snapshot { bytes, .. } => {
                bytes.map_or(Ok(()), |bytes| executor.restore(parts, slot, bytes))?;
                has_state = bytes.is_some();
            }
            Event::Reset => {
                executor.reset(slot)?;
                has_state = true;
            }
            Event::Replaced | Event::DriverFault => has_state = false,
            Event::Step(_) if !has_state => found.skipped += 1,
            // It changed nothing, so a drop had nothing to undo. No replay would stall alike.
            Event::Step(_) if events.next_if(|it| matches!(it, Event::Stalled)).is_some() => {
                events.next_if(|it| matches!(it, Event::Dropped));
            }
            Event::Step(step) => {
                let digest = run(op, slot, step, watch)?;
                let is_same = match (events.peek(), digest) {
                    (Some(&Event::Done { digest }), Some(own)) => {
                        own == digest || !recording.has_same_arithmetic()
                    }
                    (Some(Event::Done { .. }), None) | (Some(Event::Failed), Some(_)) => false,
                    _ => true,
                };
                found.steps += 1;
                found.compared +=
                    u64::from(matches!(events.peek(), Some(Event::Done { .. } | Event::Failed)));
                found.first_difference =
                    found.first_difference.or((!is_same).then_some(step.number()));
            }
            Event::Dropped | Event::Undone if has_state => match executor.undo(slot) {
                // A dropped step may have failed. An undo may have gone back past the snapshot.
                Err(Error::CannotUndo { .. }) => has_state = matches!(event, Event::Dropped),
                undone => undone?,
            },
            _ => {}
        }
    }
    Ok(found)
}

/// Gives the digest of the outputs, unless the step fails.
fn run<'a>(
    op: &mut impl Stepper<'a>,
    slot: usize,
    step: RecordedStep<'_>,
    watch: &mut dyn FnMut(&ReplayedStep<'_>),
) -> Result<Option<u64>, Error> {
    let fits = |(_, places): &(_, Places)| places.input_bytes() == step.inputs.len() as u64;
    let (tokens, places) = op.lay_out(step.form).filter(fits).ok_or(flawed(Flaw::OtherInputs))?;
    let mut unwanted = [const { None::<TensorMut<'_>> }; crate::Builder::MAX_PORTS];
    let unwanted = &mut unwanted[..places.outputs().len()];
    let request =
        Request { slots: &[slot], tokens, form: step.form, places: places.clone(), timed: false };
    op.start(request, |mailbox, places| {
        let mut inputs = Fields(step.inputs);
        for place in places.inputs() {
            bytes::copy(
                place.region.of_mut(mailbox),
                inputs.bytes(place.region.bytes).unwrap_or_default(),
            );
        }
    })?;

    let (executor, parts) = op.core();
    let failure = match executor.finish(parts, unwanted) {
        Err(error @ (Error::NonFinite { .. } | Error::CacheFull { .. })) => Some(error),
        ended => ended.map(|()| None)?,
    };
    watch(&ReplayedStep {
        number: step.number(),
        failure,
        places: &places,
        mailbox: executor.mailbox()?,
    });
    executor.digest(0)
}
