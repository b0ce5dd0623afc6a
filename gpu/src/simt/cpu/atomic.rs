//! The words that several blocks of a launch reach: ledgers, reports and the grid's barrier.
//!
//! A block reads what another wrote only after a barrier, when all threads have been joined. Only a
//! resident kernel runs beside its host, and needs the order of these accesses.

pub(super) use word::Word;

/// Whether the blocks of a launch may run on several threads at once.
pub const BLOCKS_MAY_OVERLAP: bool = cfg!(target_has_atomic = "64");

#[cfg(target_has_atomic = "64")]
mod word {
    pub type Word = core::sync::atomic::AtomicU64;
}

/// Blocks run one after another here, so plain accesses are atomic.
#[cfg(not(target_has_atomic = "64"))]
mod word {
    use core::cell::Cell;
    use core::sync::atomic::Ordering;

    #[repr(transparent)]
    pub struct Word(Cell<u64>);

    impl Word {
        pub fn load(&self, _: Ordering) -> u64 {
            self.0.get()
        }

        pub fn swap(&self, value: u64, _: Ordering) -> u64 {
            self.0.replace(value)
        }

        pub fn fetch_add(&self, amount: u64, _: Ordering) -> u64 {
            self.0.replace(self.0.get().wrapping_add(amount))
        }
    }
}
