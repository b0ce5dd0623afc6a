//! The two-bank commit, without a wait.
//!
//! A slot has two banks of state and a [`Ledger`]. A step reads the committed bank and writes the
//! other. Each head, once it is done, adds its share to the ledger's `progress`. The shares sum to
//! a power of two, so the last head to arrive, whichever it is, carries into the count of attempts
//! and leaves the low bits at zero. That carry is the commit: the committed bank follows from the
//! count. No block has to learn that it was last, which would cost a round trip to the L2 cache at
//! the very end of every launch.
//!
//! A head that fails first moves the ledger's `anchor`, which pins the bank that is committed now
//! to the next attempt too. The carry then changes nothing.
//!
//! In a program the state of all ops lies in one bank, and blocks take the place of heads.
//!
//! Blocks read a ledger while others update it. That is safe: the count cannot move before the
//! reader's own head has arrived, and the old and the new anchor name the same bank for the current
//! attempt. The state itself needs no fence, as only a later launch reads it.

use crate::simt::Span;

/// The most heads that can share a commit.
pub const MAX_SHARES: u32 = 1 << SHARE_BITS;

/// Leaves 54 bits for attempts: five centuries at a million steps a second.
const SHARE_BITS: u32 = 10;

const PROGRESS: u32 = 0;
const ANCHOR: u32 = 1;
const FAILURES: u32 = 2;
const NOTE: u32 = 3;

/// Marks a note as the host's.
const BY_HOST: u64 = 1 << 63;

/// A slot's record of its steps. All zeros is a slot without any, whose bank 0 is committed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ledger {
    /// Finished attempts in the high bits, and the shares of the running one in the low bits.
    progress: u64,
    /// The attempt after the last failed one, times two, plus the bank that it reads.
    anchor: u64,
    failures: u64,
    /// Why the anchor is where it is, if not for a plain failure: the attempt after one that found a
    /// cache full, or the one before which the host moved it.
    note: u64,
}

impl Ledger {
    /// The size of a ledger in memory: one sector of the L2 cache.
    pub const WORDS: u32 = 4;

    /// The ledger that these words hold.
    pub const fn from_words(words: [u64; Self::WORDS as usize]) -> Self {
        Self {
            progress: words[PROGRESS as usize],
            anchor: words[ANCHOR as usize],
            failures: words[FAILURES as usize],
            note: words[NOTE as usize],
        }
    }

    /// The committed bank, 0 or 1.
    #[inline(always)]
    pub const fn bank(&self) -> u32 {
        let commits_since = self.attempts().saturating_sub(self.anchor >> 1);
        (self.anchor ^ commits_since) as u32 & 1
    }

    /// Steps that committed.
    pub const fn steps(&self) -> u64 {
        self.attempts().saturating_sub(self.failures)
    }

    /// Steps that failed.
    pub const fn failures(&self) -> u64 {
        self.failures
    }

    /// Whether the last step failed.
    pub const fn last_failed(&self) -> bool {
        self.failures != 0
            && self.anchor >> 1 == self.attempts()
            && self.note != BY_HOST | self.attempts()
    }

    /// Whether it did so because a cache was full.
    pub const fn last_was_full(&self) -> bool {
        self.last_failed() && self.note == self.attempts()
    }

    #[inline(always)]
    const fn attempts(&self) -> u64 {
        self.progress >> SHARE_BITS
    }
}

/// A slot's ledger in device memory.
#[derive(Clone, Copy)]
pub(crate) struct LedgerView(Span<u64>);

impl LedgerView {
    #[inline(always)]
    pub fn of(ledgers: Span<u64>, slot: u32) -> Self {
        Self(ledgers.part(slot * Ledger::WORDS, Ledger::WORDS))
    }

    /// What decides the bank. Only for a head that has not arrived yet.
    #[inline(always)]
    pub fn read(self) -> Ledger {
        let [progress, anchor] = self.0.get_pair(PROGRESS);
        Ledger { progress, anchor, failures: 0, note: 0 }
    }

    /// Keeps the running step from committing. Only for a head that has not arrived yet.
    #[inline(always)]
    pub fn fail(self) {
        let now = self.read();
        let anchor = (now.attempts() + 1) << 1 | u64::from(now.bank());
        let is_first = self.0.replace(ANCHOR, anchor) != anchor;
        self.0.add(FAILURES, is_first.into());
    }

    /// Notes that the running step finds a cache full. Only for a head that has not arrived yet.
    #[inline(always)]
    pub fn note_full(self) {
        self.0.replace(NOTE, self.read().attempts() + 1);
    }

    /// Ends the work of head `index` of `count`. The step commits if all of them were `sound`.
    #[inline(always)]
    pub fn arrive(self, index: u32, count: u32, sound: bool) {
        if !sound {
            self.fail();
        }
        let share = if index == 0 { MAX_SHARES - (count - 1) } else { 1 };
        self.0.add(PROGRESS, share.into());
    }
}

/// What the host does to a ledger between steps.
#[cfg(not(target_arch = "nvptx64"))]
impl Ledger {
    /// The most steps that one can start from.
    pub const MAX_STEPS: u64 = 1 << (u64::BITS - SHARE_BITS - 1);

    /// One whose `bank` is committed after so many `steps`, none of which can be undone.
    pub const fn at(steps: u64, bank: u32) -> Self {
        Self { progress: 0, anchor: 0, failures: 0, note: 0 }.pinned(steps, bank)
    }

    /// The words that hold it.
    pub const fn words(&self) -> [u64; Self::WORDS as usize] {
        [self.progress, self.anchor, self.failures, self.note]
    }

    /// Without its last commit, if the spare bank still holds the state before that.
    pub const fn undone(&self) -> Option<Self> {
        if self.can_undo() { Some(self.pinned(self.attempts() - 1, self.bank() ^ 1)) } else { None }
    }

    /// The same but for that its last commit cannot be undone, if it could.
    pub const fn sealed(&self) -> Option<Self> {
        if self.can_undo() { Some(self.pinned(self.attempts(), self.bank())) } else { None }
    }

    /// If a step failed but its last launch never came, the one in which that attempt has ended. Left
    /// as it is, the anchor would keep the next step from committing.
    pub const fn settled(&self) -> Option<Self> {
        let ended = Self { progress: self.progress + MAX_SHARES as u64, ..*self };
        if self.anchor >> 1 > self.attempts() { Some(ended) } else { None }
    }

    /// As if its last step, which failed, had never been tried.
    #[must_use]
    pub const fn without_last_failure(&self) -> Self {
        let failures = self.failures.saturating_sub(1);
        Self { failures, ..Self::at(self.steps() + failures, self.bank()) }
    }

    const fn can_undo(&self) -> bool {
        self.anchor >> 1 < self.attempts()
    }

    const fn pinned(&self, attempts: u64, bank: u32) -> Self {
        let (progress, anchor) = (attempts << SHARE_BITS, attempts << 1 | bank as u64);
        Self { progress, anchor, failures: self.failures, note: BY_HOST | attempts }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_of_failures_keeps_the_right_bank_throughout() {
        const HEADS: u32 = 3;
        const ATTEMPTS: u32 = 4;
        for pattern in 0u32..1 << (HEADS * ATTEMPTS) {
            #[repr(align(32))]
            struct Words([u64; 4]);
            let mut words = Words([0; 4]);
            let address = words.0.as_mut_ptr().expose_provenance() as u64;
            let view = LedgerView::of(Span::new(address, 4), 0);
            let mut steps = 0;
            for attempt in 0..ATTEMPTS {
                let failing = pattern >> (HEADS * attempt) & ((1 << HEADS) - 1);
                for head in (0..HEADS).map(|i| (i + attempt) % HEADS) {
                    assert_eq!(view.read().bank(), steps % 2);
                    view.arrive(head, HEADS, failing >> head & 1 == 0);
                }
                steps += u32::from(failing == 0);
                let ledger = Ledger::from_words(words.0);
                assert_eq!(ledger.bank(), steps % 2);
                assert_eq!(ledger.steps(), u64::from(steps));
                assert_eq!(ledger.failures(), u64::from(attempt + 1 - steps));
                assert_eq!(ledger.last_failed(), failing != 0);
            }
        }
    }
}
