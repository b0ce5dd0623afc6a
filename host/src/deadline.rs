//! Moments by which something must have happened.

/// A moment on the system's monotonic clock, `CLOCK_MONOTONIC`.
///
/// Without the `cuda` feature there is nothing to wait for, and the clock stands at zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Deadline {
    at_us: u64,
}

impl Deadline {
    /// So long from now.
    pub fn after_us(duration_us: u64) -> Self {
        Self::at_us(now_us()).later_by_us(duration_us)
    }

    /// When the clock has this reading.
    pub const fn at_us(reading_us: u64) -> Self {
        Self { at_us: reading_us }
    }

    /// So much later, as for the next period of a loop.
    #[must_use]
    pub const fn later_by_us(self, duration_us: u64) -> Self {
        Self { at_us: self.at_us.saturating_add(duration_us) }
    }

    /// The clock's reading at that moment.
    pub const fn reading_us(self) -> u64 {
        self.at_us
    }

    /// Whether it has come.
    pub fn has_passed(self) -> bool {
        now_us() >= self.at_us
    }

    /// Calls `is_done` until it says yes or fails, or the moment has passed.
    pub(crate) fn spin<E>(self, mut is_done: impl FnMut() -> Result<bool, E>) -> Result<bool, E> {
        loop {
            // The clock is read first, so a thread that was preempted looks once more before giving up.
            let has_passed = self.has_passed();
            if is_done()? {
                return Ok(true);
            } else if has_passed {
                return Ok(false);
            }
            core::hint::spin_loop();
        }
    }
}

#[cfg(feature = "cuda")]
pub(crate) use crate::cuda::now_ns;

#[cfg(not(feature = "cuda"))]
pub(crate) const fn now_ns() -> u64 {
    0
}

fn now_us() -> u64 {
    now_ns() / 1_000
}
