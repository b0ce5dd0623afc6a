//! The limits of a resident kernel.

use crate::Error;

/// When a resident kernel leaves by itself. It comes back with the next step, which then takes as
/// long as a launch.
///
/// While it stays it holds its SMs, another process gets the GPU only between its time slices, and
/// whatever frees memory, loads a module or synchronises the context in this process waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Residence {
    pub(crate) idle_us: u64,
    pub(crate) lifetime_us: u64,
}

impl Residence {
    /// The most of either limit: well below the five seconds of a Jetson's watchdog.
    pub const MAX_US: u64 = 2_000_000;

    /// It leaves after 20 ms without a step, and after 250 ms even if busy.
    pub const fn new() -> Self {
        Self { idle_us: 20_000, lifetime_us: 250_000 }
    }

    /// Sets how long it waits for a step. Make that longer than the period of the loop.
    #[must_use]
    pub const fn with_idle_us(self, idle_us: u64) -> Self {
        Self { idle_us, ..self }
    }

    /// Sets how long it stays at most. A step that has begun by then is finished.
    #[must_use]
    pub const fn with_lifetime_us(self, lifetime_us: u64) -> Self {
        Self { lifetime_us, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let check = |what, us| {
            Error::check_range(what, crate::executor::saturate(us), 1, Self::MAX_US as usize)
        };
        check("the idle time in µs", self.idle_us)?;
        check("the lifetime in µs", self.lifetime_us)
    }
}

impl Default for Residence {
    fn default() -> Self {
        Self::new()
    }
}
