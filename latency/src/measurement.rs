//! What a test found.

use std::time::Duration;

use crate::timeline::Timeline;
use crate::{Percentiles, Sensor, Span, Timings};

/// The results of a [`Test`](crate::Test).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Measurement {
    /// The timed steps, without those after idle gaps.
    pub steps: u64,
    /// The summary of their latencies.
    pub percentiles: Percentiles,
    /// All of them.
    pub timings: Timings,
    /// The same by time, in at most 1,024 spans.
    pub timeline: Vec<Span>,
    /// The step after each idle gap.
    pub wakes: Vec<Wake>,
    /// Steps of either kind that took longer than the deadline.
    pub misses: u64,
    /// The most misses in a row.
    pub longest_miss_run: u64,
    /// The sensors that could be read.
    pub sensors: Vec<Sensor>,
    /// Whether the subject ended the test early.
    pub was_cancelled: bool,
}

/// A step after a pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wake {
    /// The pause.
    pub gap: Duration,
    /// From the end of the pause until the end of the step.
    pub latency: Duration,
}

/// A measurement under way. Adding to it never allocates.
pub(crate) struct Tally {
    pub steps: u64,
    pub misses: u64,
    pub was_cancelled: bool,
    timings: Timings,
    timeline: Timeline,
    wakes: Vec<Wake>,
    deadline: Duration,
    miss_run: u64,
    longest_miss_run: u64,
}

impl Tally {
    pub fn new(deadline: Option<Duration>, gaps: usize) -> Self {
        Self {
            steps: 0,
            misses: 0,
            was_cancelled: false,
            timings: Timings::new(),
            timeline: Timeline::new(),
            wakes: Vec::with_capacity(gaps),
            deadline: deadline.unwrap_or(Duration::MAX),
            miss_run: 0,
            longest_miss_run: 0,
        }
    }

    pub fn add_step(&mut self, start: Duration, latency: Duration) {
        self.steps += 1;
        self.timings.record(latency);
        self.timeline.record(start, latency);
        self.judge(latency);
    }

    pub fn add_wake(&mut self, gap: Duration, latency: Duration) {
        self.wakes.push(Wake { gap, latency });
        self.judge(latency);
    }

    pub fn finish(self, sensors: Vec<Sensor>) -> Measurement {
        let Self { steps, misses, timings, timeline, wakes, longest_miss_run, .. } = self;
        let (percentiles, timeline) = (timings.percentiles(), timeline.into_spans());
        Measurement {
            steps,
            percentiles,
            timings,
            timeline,
            wakes,
            misses,
            longest_miss_run,
            sensors,
            was_cancelled: self.was_cancelled,
        }
    }

    fn judge(&mut self, latency: Duration) {
        let has_missed = latency > self.deadline;
        self.misses += u64::from(has_missed);
        self.miss_run = if has_missed { self.miss_run + 1 } else { 0 };
        self.longest_miss_run = self.longest_miss_run.max(self.miss_run);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_is_longer_than_the_deadline_and_a_step_in_time_ends_a_run() {
        let us = Duration::from_micros;
        let mut tally = Tally::new(Some(us(5)), 1);
        [6, 6, 5, 7, 8, 9, 1].into_iter().for_each(|latency| tally.add_step(us(0), us(latency)));
        tally.add_wake(us(100), us(50));
        let Measurement { steps, misses, longest_miss_run, percentiles, .. } =
            tally.finish(Vec::new());
        assert_eq!((steps, misses, longest_miss_run, percentiles.max_us), (7, 6, 3, 9.0));
    }
}
