//! What to measure, and under which conditions.

use std::path::PathBuf;
use std::time::Duration;

use crate::Refusal;
use crate::system::Conditions;

/// The settings of a measurement.
///
/// Up to 1,000 steps or 0.2 s of warm-up come first. Without a number of steps or a duration, it then
/// times 10,000 steps or for 2 s, whichever ends first.
#[derive(Clone, Debug)]
pub struct Test {
    steps: Option<u64>,
    duration: Option<Duration>,
    pub(crate) hz: Option<f64>,
    pub(crate) spins: bool,
    pub(crate) deadline: Option<Duration>,
    pub(crate) idle_gaps: Vec<Duration>,
    pub(crate) conditions: Conditions,
    pub(crate) root: PathBuf,
}

/// A pass ends at whichever limit it meets first, though never before its first step.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    pub steps: u64,
    pub time: Duration,
}

impl Budget {
    /// Lets caches fill, pages fault in and clock governors react.
    pub const WARM_UP: Self = Self { steps: 1000, time: Duration::from_millis(200) };

    /// Enough for a p99.9 on a GPU, and still quick on a slow CPU.
    const USUAL: Self = Self { steps: 10_000, time: Duration::from_secs(2) };

    /// From 0 to 1.
    pub fn spent(self, steps: u64, time: Duration) -> f64 {
        (steps as f64 / self.steps as f64).max(time.div_duration_f64(self.time)).min(1.0)
    }
}

impl Test {
    /// The lowest rate, and the highest.
    pub const HZ: [f64; 2] = [1e-3, 1e6];

    /// Steps back to back, with no deadline.
    pub fn new() -> Self {
        Self {
            steps: None,
            duration: None,
            hz: None,
            spins: false,
            deadline: None,
            idle_gaps: Vec::new(),
            conditions: Conditions::default(),
            root: "/".into(),
        }
    }

    /// Ends after so many timed steps, and at least one.
    #[must_use]
    pub fn with_steps(self, steps: u64) -> Self {
        Self { steps: Some(steps), ..self }
    }

    /// Ends with the last step that starts within this time.
    #[must_use]
    pub fn with_duration(self, duration: Duration) -> Self {
        Self { duration: Some(duration), ..self }
    }

    /// Starts steps at a fixed rate, and times each from when it was due. So the time to wake counts,
    /// and a stall counts against every step that it delays. None is skipped.
    #[must_use]
    pub fn with_hz(self, hz: f64) -> Self {
        Self { hz: Some(hz), ..self }
    }

    /// Waits for a step's start by spinning, and not by sleeping.
    #[must_use]
    pub fn with_spinning(self) -> Self {
        Self { spins: true, ..self }
    }

    /// Counts the steps that take longer as misses.
    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Adds, after the other steps, one that follows so long a pause. Clocks sink in a pause, and a
    /// Jetson may power its GPU down.
    #[must_use]
    pub fn with_idle_gap(mut self, gap: Duration) -> Self {
        self.idle_gaps.push(gap);
        self
    }

    /// Keeps the calling thread on this core while it runs.
    #[must_use]
    pub fn with_cpu(self, cpu: usize) -> Self {
        Self { conditions: Conditions { cpu: Some(cpu), ..self.conditions }, ..self }
    }

    /// Gives the calling thread this priority under `SCHED_FIFO`, from 1 to 99, while it runs.
    #[must_use]
    pub fn with_realtime_priority(self, priority: u8) -> Self {
        Self { conditions: Conditions { priority: Some(priority), ..self.conditions }, ..self }
    }

    /// Locks all of the process's memory, which stays so afterwards.
    #[must_use]
    pub fn with_locked_memory(self) -> Self {
        Self { conditions: Conditions { locks_memory: true, ..self.conditions }, ..self }
    }

    /// Finds `sys` below this folder, as in a container that has the board's mounted there.
    #[must_use]
    pub fn with_root(self, root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), ..self }
    }

    /// Tries the settings at once, before a long set-up is spent on them.
    ///
    /// # Errors
    ///
    /// If the rate is out of range, or the system does not permit a setting.
    pub fn check(&self) -> Result<(), Refusal> {
        self.check_rate()?;
        self.conditions.rehearse()
    }

    pub(crate) fn check_rate(&self) -> Result<(), Refusal> {
        let [min, max] = Self::HZ;
        match self.hz {
            Some(hz) if !(min..=max).contains(&hz) => {
                Err(Refusal(format!("the rate is {hz} Hz, but must be from {min} to {max}")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn budget(&self) -> Budget {
        match (self.steps, self.duration) {
            (None, None) => Budget::USUAL,
            (steps, time) => {
                Budget { steps: steps.unwrap_or(u64::MAX), time: time.unwrap_or(Duration::MAX) }
            }
        }
    }
}

impl Default for Test {
    fn default() -> Self {
        Self::new()
    }
}
