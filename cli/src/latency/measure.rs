//! The timed loops.

use std::time::{Duration, Instant};

use deltastep::{Error, StepProfile};

use super::timings::{Percentiles, Timings};
use crate::allocations;
use crate::failure::Failure;

/// Lets caches fill, pages fault in and clock governors react.
const WARM_UP: Budget = Budget { steps: 1000, time: Duration::from_millis(200) };

/// Without `--steps`: enough for a p99.9 on a GPU, and still quick on a slow CPU.
const DEFAULT: Budget = Budget { steps: 10_000, time: Duration::from_secs(2) };

/// A pass ends at whichever limit it meets first, though never before its first step.
#[derive(Clone, Copy)]
pub struct Budget {
    steps: usize,
    time: Duration,
}

impl Budget {
    /// Exactly `steps` steps, or the default.
    pub fn new(steps: Option<usize>) -> Self {
        steps.map_or(DEFAULT, |steps| Self { steps, time: Duration::MAX })
    }

    /// Calls `work` with 0, 1, … until the budget is spent, and returns the number of calls.
    fn spend(self, mut work: impl FnMut(usize) -> Result<(), Failure>) -> Result<usize, Failure> {
        let start = Instant::now();
        for index in 0..self.steps {
            work(index)?;
            if start.elapsed() >= self.time {
                return Ok(index + 1);
            }
        }
        Ok(self.steps)
    }
}

/// Work that can be timed. Each call is a step, and `index` counts those of its pass.
pub trait Subject {
    /// The time on the host's clock, without whatever the step needs done first.
    fn round_trip(&mut self, index: usize) -> Result<Duration, Failure>;

    /// The step as a GPU saw it.
    fn profile(&mut self, index: usize) -> Result<Option<StepProfile>, Failure>;
}

/// How long `step` takes.
pub fn time(step: impl FnOnce() -> Result<(), Error>) -> Result<Duration, Failure> {
    let start = Instant::now();
    step()?;
    Ok(start.elapsed())
}

/// Steps as the caller sees them, from inputs in host memory to outputs in host memory.
pub struct RoundTrips {
    pub steps: usize,
    pub percentiles: Percentiles,
    /// Over the warm-up too, so that nothing can hide in a first step.
    pub allocations: u64,
}

/// Steps as the GPU sees them.
pub struct DeviceTimes {
    pub percentiles: Percentiles,
    /// The most that any one step ran on.
    pub sms_used: usize,
}

/// Warms up, then times steps on the host's clock.
pub fn round_trips(subject: &mut impl Subject, budget: Budget) -> Result<RoundTrips, Failure> {
    let mut timings = Timings::new();
    let allocations_before = allocations::count();
    WARM_UP.spend(|index| subject.round_trip(index).map(drop))?;
    let steps = budget.spend(|index| subject.round_trip(index).map(|time| timings.record(time)))?;
    let allocations = allocations::count() - allocations_before;
    Ok(RoundTrips { steps, percentiles: timings.percentiles(), allocations })
}

/// Times steps on the GPU's clock. This is a pass of its own, as profiling slows the round trip.
pub fn device_times(subject: &mut impl Subject, budget: Budget) -> Result<DeviceTimes, Failure> {
    let mut timings = Timings::new();
    let mut sms_used = 0;
    let mut profiled_step = |index| {
        let profile = subject.profile(index)?;
        profile.ok_or_else(|| Failure::Input("this device cannot time its steps".into()))
    };

    WARM_UP.spend(|index| profiled_step(index).map(drop))?;
    budget.spend(|index| {
        let profile = profiled_step(index)?;
        timings.record(Duration::from_nanos((profile.device_us * 1e3).round() as u64));
        sms_used = sms_used.max(profile.sms_used);
        Ok(())
    })?;
    Ok(DeviceTimes { percentiles: timings.percentiles(), sms_used })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_that_is_out_of_time_still_takes_one_step() {
        let budget = Budget { steps: 5, time: Duration::ZERO };
        assert_eq!(budget.spend(|_| Ok(())).unwrap(), 1);
    }
}
