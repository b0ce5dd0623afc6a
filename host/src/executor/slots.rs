//! Slots: which of them a batch may name, their ledgers and banks, and how their step ended.

use deltastep_gpu::commit::Ledger;

use super::{Executor, Plan, Region};
use crate::Error;

/// What has happened to a slot since it was last reset or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SlotStatus {
    /// Steps that committed.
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

        let marks = &mut self.arena[self.plan.marks.range()];
        let repeated = slots.iter().find(|&&slot| {
            let before = marks[slot / 8];
            marks[slot / 8] |= 1 << (slot % 8);
            marks[slot / 8] == before
        });
        slots.iter().for_each(|slot| marks[slot / 8] = 0);
        repeated.map_or(Ok(()), |&slot| Err(Error::SlotRepeated { slot }))
    }

    /// The start of a step from host slices: `check_batch`, and no slot has failed yet.
    pub fn begin(&mut self, slots: &[usize]) -> Result<(), Error> {
        self.failed.clear();
        self.check_batch(slots)
    }

    /// Whether the last step set the mailbox's word of failure number `word`.
    pub fn has_failed(&mut self, word: usize) -> Result<bool, Error> {
        let (word, sequence) = (self.plan.failures.nth(word, 8), self.sequence);
        Ok(self.mailbox()?[word.range()] == sequence.to_ne_bytes())
    }

    /// Copies an output of the last step's `sequences` out of the mailbox, but for those that failed.
    pub fn copy_sound_rows(
        &mut self,
        sequences: usize,
        from: Region,
        to: &mut [u8],
    ) -> Result<(), Error> {
        let bytes = to.len() / sequences;
        for (sequence, to) in to.chunks_exact_mut(bytes).enumerate() {
            if !self.has_failed(sequence)? {
                to.copy_from_slice(&self.mailbox()?[from.nth(sequence, bytes as u64).range()]);
            }
        }
        Ok(())
    }

    /// The end of a step from host slices: notes which of its `slots` failed.
    pub fn verdict(&mut self, slots: &[usize]) -> Result<(), Error> {
        for (sequence, &slot) in slots.iter().enumerate() {
            if self.has_failed(sequence)? {
                // There is room for the largest batch.
                let _ = self.failed.push(slot as u16);
            }
        }
        match self.failed.first() {
            Some(&slot) => Err(Error::NonFinite { slot: slot.into(), failed: self.failed.len() }),
            None => Ok(()),
        }
    }

    pub fn failed_slots(&self) -> impl Iterator<Item = usize> {
        self.failed.iter().map(|&slot| slot.into())
    }

    pub fn reset(&mut self, slot: usize) -> Result<(), Error> {
        self.clear(self.first_bank(slot)?)?;
        self.clear_ledger(slot)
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

    /// The bank that is committed once the slot's ledger is cleared.
    pub fn first_bank(&self, slot: usize) -> Result<Region, Error> {
        self.check_slot(slot).map(|()| self.plan.banks.nth(2 * slot, self.plan.bank_bytes))
    }

    pub fn committed_bank(&mut self, slot: usize) -> Result<Region, Error> {
        let bank = self.ledger(slot)?.bank() as usize;
        Ok(self.plan.banks.nth(2 * slot + bank, self.plan.bank_bytes))
    }

    /// The slot exists.
    pub fn clear_ledger(&mut self, slot: usize) -> Result<(), Error> {
        self.clear(self.plan.ledgers.nth(slot, Plan::LEDGER_BYTES))
    }

    /// Ends each attempt that has failed and has not had its last launch.
    pub fn settle_ledgers(&mut self) -> Result<(), Error> {
        for slot in 0..self.plan.capacity.slots {
            let region = self.plan.ledgers.nth(slot, Plan::LEDGER_BYTES);
            if let Some(words) = Ledger::settled(bytemuck::pod_read_unaligned(self.fetch(region)?))
            {
                self.put(region, |bytes| bytes.copy_from_slice(bytemuck::bytes_of(&words)))?;
            }
        }
        Ok(())
    }

    fn ledger(&mut self, slot: usize) -> Result<Ledger, Error> {
        self.check_slot(slot)?;
        let bytes = self.fetch(self.plan.ledgers.nth(slot, Plan::LEDGER_BYTES))?;
        Ok(Ledger::from_words(bytemuck::pod_read_unaligned(bytes)))
    }

    fn check_slot(&self, slot: usize) -> Result<(), Error> {
        let slots = self.plan.capacity.slots;
        if slot < slots { Ok(()) } else { Err(Error::SlotOutOfRange { slot, slots }) }
    }
}
