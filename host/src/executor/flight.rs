//! A step through the mailbox, from its start until its results are taken or it is dropped.

use super::{Executor, Launcher, Output, Places};
use crate::recording::Note;
use crate::state::Parts;
use crate::{Capacity, Deadline, Error, bytes};

type Slots = heapless::Vec<u16, { Capacity::MAX_BATCH }>;

/// The last step that was submitted.
#[derive(Default)]
pub(crate) struct Flight {
    /// Counts the steps through the mailbox.
    pub sequence: u64,
    pub slots: Slots,
    pub tokens: usize,
    /// All that its launch and its places follow from, beside the slots.
    pub form: u32,
    pub places: Places,
    phase: Phase,
    /// Whether it is to be undone as soon as it has ended.
    pub(super) is_dropped: bool,
    /// A bit for each row that failed, once the results have been taken.
    failed: [u64; Capacity::MAX_BATCH / 64],
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    /// There are no results to take.
    #[default]
    Over,
    Running,
    Ended,
    /// It had no tokens.
    Empty,
}

impl Flight {
    /// The row of its batch that a slot has.
    pub fn row_of(&self, slot: usize) -> Option<usize> {
        self.slots.iter().position(|&own| usize::from(own) == slot)
    }

    pub fn failed_slots(&self) -> impl Iterator<Item = usize> {
        let has_failed =
            |row: usize| self.failed.get(row / 64).is_some_and(|it| it >> (row % 64) & 1 == 1);
        self.slots
            .iter()
            .enumerate()
            .filter(move |&(row, _)| has_failed(row))
            .map(|(_, &slot)| slot.into())
    }

    /// For a call that may be refused before it runs: no slot has failed in it.
    pub fn forget_failures(&mut self) {
        self.failed.fill(0);
    }
}

/// A step that has passed its checks.
pub(crate) struct Request<'r> {
    pub slots: &'r [usize],
    pub tokens: usize,
    pub form: u32,
    pub places: Places,
    /// Whether to time it on the device.
    pub timed: bool,
}

impl Request<'_> {
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty() || self.tokens == 0
    }
}

/// A timeout would tell the caller that the step goes on, but it is that of a copy before the step.
fn not_started(error: Error) -> Error {
    if matches!(error, Error::Timeout { .. }) { Error::Busy } else { error }
}

impl Executor<'_> {
    /// Has `fill` write the inputs into the mailbox, and `launch` start the step. It gives the number
    /// of blocks in its last launch.
    pub fn submit(
        &mut self,
        parts: Parts<'_>,
        request: Request<'_>,
        fill: impl FnOnce(&mut [u8], &Places),
        launch: impl FnOnce(&mut Launcher<'_>, &Places) -> Result<u32, Error>,
    ) -> Result<(), Error> {
        let (is_empty, Request { slots, tokens, form, places, timed }) =
            (request.is_empty(), request);
        self.settle().map_err(not_started)?;
        if !is_empty {
            self.prepare_recording(parts, slots, form, &places).map_err(not_started)?;
            fill(self.mailbox()?, &places);
        }
        let flight = &mut self.flight;
        flight.forget_failures();
        flight.slots.clear();
        for &slot in slots {
            // There is room for the largest batch.
            let _ = flight.slots.push(slot as u16);
        }
        (flight.tokens, flight.form, flight.places) = (tokens, form, places);
        flight.phase = if is_empty { Phase::Empty } else { Phase::Over };
        if is_empty {
            return Ok(());
        }

        // The CPU works within `start`, and the inputs must be on record should it never return.
        let records_first = !self.is_gpu();
        if records_first {
            self.record_step(parts);
        }
        self.flight.sequence += 1;
        self.start(timed, launch).inspect_err(|_| self.note_in_flight(Note::DriverFault))?;
        self.flight.phase = Phase::Running;
        if !records_first {
            self.record_step(parts);
        }
        Ok(())
    }

    /// Copies out the results of the submitted step, if it has ended.
    pub fn poll(&mut self, parts: Parts<'_>, outputs: &mut [impl Output]) -> Result<bool, Error> {
        self.take(parts, None, outputs)
    }

    /// Waits for them. [`Error::Late`] leaves the step running.
    pub fn wait(
        &mut self,
        parts: Parts<'_>,
        deadline: Deadline,
        outputs: &mut [impl Output],
    ) -> Result<(), Error> {
        if self.take(parts, Some(deadline), outputs)? { Ok(()) } else { Err(Error::Late) }
    }

    /// The same for a step that is waited for at once.
    pub fn finish(&mut self, parts: Parts<'_>, outputs: &mut [impl Output]) -> Result<(), Error> {
        let (timeout_us, deadline) = (self.timeout_us, Deadline::after_us(self.timeout_us));
        match self.take(parts, Some(deadline), outputs) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Error::Timeout { timeout_us }),
            // The step may yet commit, and a caller who tries again would run its token twice.
            Err(error @ Error::Driver { .. }) => {
                let _ = self.discard();
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    /// Has the submitted step undone before anything else, once it has ended.
    pub fn discard(&mut self) -> Result<(), Error> {
        self.check_submitted()?;
        if self.flight.phase == Phase::Empty {
            self.flight.phase = Phase::Over;
            return Ok(());
        }
        self.note_in_flight(Note::Dropped);
        self.flight.is_dropped = true;
        Ok(())
    }

    /// What any use of the state comes after: the end of the last step, its undoing if it was
    /// dropped, and the mending after one that was cut short.
    pub fn settle(&mut self) -> Result<(), Error> {
        if !self.has_ended()? {
            return Err(Error::Busy);
        }
        if self.interruption.is_some() {
            self.mend_ledgers()?;
            self.interruption = None;
        }
        if self.flight.is_dropped {
            // Should the driver fail in between, those that are done have nothing more to undo.
            for row in 0..self.flight.slots.len() {
                let slot = self.flight.slots.get(row).map_or(0, |&slot| slot.into());
                self.revert(slot)?;
            }
            (self.flight.is_dropped, self.flight.phase) = (false, Phase::Over);
        }
        Ok(())
    }

    /// Keeps the last step from being dropped, if the slot was in it: its results go.
    pub(crate) fn supersede(&mut self, slot: usize) {
        if self.flight.row_of(slot).is_some() {
            self.flight.phase = Phase::Over;
        }
    }

    /// Whether the last step, which has ended, set the mailbox's word of failure number `word`.
    pub fn has_failed(&mut self, word: usize) -> Result<bool, Error> {
        let (word, sequence) = (self.plan.failures.nth(word, 8), self.flight.sequence);
        Ok(word.of(self.mailbox()?) == sequence.to_ne_bytes())
    }

    /// Whether it gave up at a barrier. That word follows those of the rows.
    pub fn has_stalled(&mut self) -> Result<bool, Error> {
        self.has_failed(self.plan.capacity.batch)
    }

    fn check_submitted(&self) -> Result<(), Error> {
        let is_submitted = self.flight.phase != Phase::Over && !self.flight.is_dropped;
        if is_submitted { Ok(()) } else { Err(Error::NotSubmitted) }
    }

    fn has_ended(&mut self) -> Result<bool, Error> {
        if self.flight.phase != Phase::Running {
            return Ok(true);
        }
        #[cfg(feature = "cuda")]
        match self.session.as_mut().map_or(Ok(true), |session| session.poll()) {
            Ok(true) => {}
            Err(Error::Stalled) => {
                (self.flight.phase, self.interruption) = (Phase::Over, Some(Error::Stalled));
                self.note_in_flight(Note::DriverFault);
                return Err(Error::Stalled);
            }
            other => return other.inspect_err(|_| self.note_in_flight(Note::DriverFault)),
        }
        self.flight.phase = Phase::Ended;
        if !self.flight.is_dropped {
            self.record_outcome()?;
        }
        Ok(true)
    }

    fn take(
        &mut self,
        parts: Parts<'_>,
        deadline: Option<Deadline>,
        outputs: &mut [impl Output],
    ) -> Result<bool, Error> {
        self.check_submitted()?;
        self.flight.places.check_outputs(outputs)?;
        if !deadline.unwrap_or(Deadline::at_us(0)).spin(|| self.has_ended())? {
            return Ok(false);
        }
        self.flight.forget_failures();
        if core::mem::take(&mut self.flight.phase) == Phase::Empty {
            Output::zero(outputs);
            return Ok(true);
        } else if self.has_stalled()? {
            return Err(Error::Stalled);
        }
        for row in 0..self.flight.slots.len() {
            if !self.has_failed(row)? {
                self.copy_row(row, outputs)?;
            } else if let Some(word) = self.flight.failed.get_mut(row / 64) {
                *word |= 1 << (row % 64);
            }
        }
        self.verdict(parts).map(|()| true)
    }

    fn copy_row(&mut self, row: usize, outputs: &mut [impl Output]) -> Result<(), Error> {
        for (number, output) in outputs.iter_mut().enumerate() {
            if let (Some(&place), Some(to)) =
                (self.flight.places.outputs().get(number), output.tensor())
            {
                let to = super::Region::first(0).nth(row, place.share_bytes).of_mut(to.bytes);
                bytes::copy(to, place.share(row).of(self.mailbox()?));
            }
        }
        Ok(())
    }

    /// The error of a step in which slots failed. The mailbox says only that, and a ledger why.
    fn verdict(&mut self, parts: Parts<'_>) -> Result<(), Error> {
        let Some(slot) = self.flight.failed_slots().next() else { return Ok(()) };
        let failed = self.flight.failed_slots().count();
        match parts.smallest_cache() {
            Some(capacity) if self.status(slot)?.cache_was_full => {
                Err(Error::CacheFull { slot, capacity, failed, taken: None })
            }
            _ => Err(Error::NonFinite { slot, failed, taken: None }),
        }
    }
}
