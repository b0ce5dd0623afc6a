//! Slots: which of them a batch may name, and their ledgers and banks.

use deltastep_gpu::commit::Ledger;

use super::{Executor, Plan, Region};
use crate::Error;
use crate::bytes::{Fields, Pen};
use crate::recording::Note;

/// What has happened to a slot since it was last reset or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SlotStatus {
    /// Steps that committed, and were not undone. A restored or forked slot counts on from those of
    /// its source.
    pub steps: u64,
    /// Steps that met a value that was not finite, or a full cache, and left the state as it was.
    pub failures: u64,
    /// Whether the last step was one of those.
    pub last_step_failed: bool,
    /// Whether the last step failed because a cache had no room for its tokens.
    pub cache_was_full: bool,
}

impl Executor<'_> {
    /// Checks that the slots exist and fit in a batch, and that none comes twice.
    pub fn check_batch(&mut self, slots: &[usize]) -> Result<(), Error> {
        let max = self.plan.capacity.batch;
        if slots.len() > max {
            return Err(Error::BatchTooLarge { rows: slots.len(), max });
        }
        slots.iter().try_for_each(|&slot| self.check_slot(slot))?;

        let marks = self.plan.marks.of_mut(&mut self.arena);
        let repeated = slots.iter().find(|&&slot| {
            let bit = 1 << (slot % 8);
            marks.get_mut(slot / 8).is_some_and(|it| core::mem::replace(it, *it | bit) & bit != 0)
        });
        slots.iter().for_each(|slot| marks.get_mut(slot / 8).into_iter().for_each(|it| *it = 0));
        repeated.map_or(Ok(()), |&slot| Err(Error::SlotRepeated { slot }))
    }

    /// The start of a step from host slices: `check_batch`, and no slot has failed yet.
    pub fn begin(&mut self, slots: &[usize]) -> Result<(), Error> {
        self.flight.forget_failures();
        self.check_batch(slots)
    }

    pub fn check_slot(&self, slot: usize) -> Result<(), Error> {
        let slots = self.plan.capacity.slots;
        if slot < slots { Ok(()) } else { Err(Error::SlotOutOfRange { slot, slots }) }
    }

    pub fn reset(&mut self, slot: usize) -> Result<(), Error> {
        self.change(slot, Note::Reset, |executor| {
            executor.clear(executor.plan.bank(slot, 0))?;
            executor.clear(executor.plan.ledger(slot))
        })
    }

    pub fn undo(&mut self, slot: usize) -> Result<(), Error> {
        let undone = self.ledger(slot)?.undone().ok_or(Error::CannotUndo { slot })?;
        self.change(slot, Note::Undone, |executor| executor.write_ledger(slot, undone))
    }

    pub fn status(&mut self, slot: usize) -> Result<SlotStatus, Error> {
        let ledger = self.ledger(slot)?;
        Ok(SlotStatus {
            steps: ledger.steps(),
            failures: ledger.failures(),
            last_step_failed: ledger.last_failed(),
            cache_was_full: ledger.last_was_full(),
        })
    }

    /// Has `write` change a slot's committed bank, or its caches, in place.
    pub fn amend(
        &mut self,
        slot: usize,
        write: impl FnOnce(&mut Self, Region) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.change(slot, Note::Replaced, |executor| {
            let bank = executor.seal(slot)?;
            write(executor, executor.plan.bank(slot, bank))
        })
    }

    /// Has `write` fill a slot's spare bank, which is then committed as the state after `steps` steps.
    pub fn replace(
        &mut self,
        slot: usize,
        steps: u64,
        write: impl FnOnce(&mut Self, Region) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.change(slot, Note::Replaced, |executor| {
            let spare = executor.seal(slot)? ^ 1;
            write(executor, executor.plan.bank(slot, spare))?;
            executor.write_ledger(slot, Ledger::at(steps, spare))
        })
    }

    /// A slot's ledger, once all that is under way has been settled.
    pub fn ledger(&mut self, slot: usize) -> Result<Ledger, Error> {
        self.check_slot(slot)?;
        self.settle()?;
        self.read_ledger(slot)
    }

    /// Undoes a slot's last step, unless that failed.
    pub(super) fn revert(&mut self, slot: usize) -> Result<(), Error> {
        self.read_ledger(slot)?.undone().map_or(Ok(()), |undone| self.write_ledger(slot, undone))
    }

    /// Takes a slot's last step, which has failed, out of its status.
    pub fn retract_failure(&mut self, slot: usize) -> Result<(), Error> {
        self.flight.forget_failures();
        let ledger = self.ledger(slot)?;
        self.write_ledger(slot, ledger.without_last_failure())
    }

    /// After a step that did not have all its launches: ends each attempt that it has failed. It may
    /// have written to spare banks, so nothing can be undone.
    pub(super) fn mend_ledgers(&mut self) -> Result<(), Error> {
        (0..self.plan.capacity.slots).try_for_each(|slot| {
            let ledger = self.read_ledger(slot)?;
            ledger.settled().or(ledger.sealed()).map_or(Ok(()), |it| self.write_ledger(slot, it))
        })
    }

    /// Changes a slot from outside a step, and tells the recorder.
    fn change(
        &mut self,
        slot: usize,
        note: Note,
        work: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.check_slot(slot)?;
        self.settle()?;
        // Other slots' results can still be taken, and a drop finds nothing to undo in this one.
        if self.flight.slots.len() == 1 {
            self.supersede(slot);
        }
        let done = work(self);
        self.note(slot, if done.is_ok() { note } else { Note::DriverFault });
        done
    }

    /// Keeps a slot's last step from being undone, and gives its committed bank.
    fn seal(&mut self, slot: usize) -> Result<u32, Error> {
        let ledger = self.read_ledger(slot)?;
        ledger.sealed().map_or(Ok(()), |sealed| self.write_ledger(slot, sealed))?;
        Ok(ledger.bank())
    }

    fn read_ledger(&mut self, slot: usize) -> Result<Ledger, Error> {
        let mut words = Fields(self.fetch(self.plan.ledger(slot))?);
        Ok(Ledger::from_words(core::array::from_fn(|_| words.u64().unwrap_or(0))))
    }

    fn write_ledger(&mut self, slot: usize, ledger: Ledger) -> Result<(), Error> {
        self.put(self.plan.ledger(slot), |bytes| {
            ledger.words().into_iter().fold(&mut Pen(bytes), Pen::u64);
        })
    }
}

impl Plan {
    const fn ledger(&self, slot: usize) -> Region {
        self.ledgers.nth(slot, Self::LEDGER_BYTES)
    }

    /// Bank 0 or 1 of a slot.
    pub const fn bank(&self, slot: usize, bank: u32) -> Region {
        self.banks.nth(2 * slot + bank as usize, self.bank_bytes)
    }
}
