//! Percentiles of durations, recorded in fixed memory.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;

/// Longer durations count as this one in the percentiles, though not in the maximum.
const LONGEST_NS: u64 = 3600 * 1_000_000_000;

/// Percentiles are at most 0.1% too high.
const SIGNIFICANT_DIGITS: u8 = 3;

/// Durations so far. Recording one never allocates.
#[derive(Clone, Debug)]
pub struct Timings {
    histogram_ns: Histogram<u64>,
    /// Kept apart, since the histogram knows only the bucket.
    max_ns: u64,
}

/// The summary of [`Timings`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Percentiles {
    /// The median. Like the next two, it is at most 0.1% too high.
    pub p50_us: f64,
    /// The 99th percentile.
    pub p99_us: f64,
    /// The 99.9th.
    pub p999_us: f64,
    /// The longest, exactly.
    pub max_us: f64,
}

impl Timings {
    /// Allocates all the memory that will be needed.
    pub fn new() -> Self {
        let histogram_ns = Histogram::new_with_max(LONGEST_NS, SIGNIFICANT_DIGITS)
            .expect("the constant bounds are valid");
        Self { histogram_ns, max_ns: 0 }
    }

    /// Adds one duration.
    pub fn record(&mut self, duration: Duration) {
        let duration_ns = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        self.histogram_ns.saturating_record(duration_ns);
        self.max_ns = self.max_ns.max(duration_ns);
    }

    /// The summary of all durations so far.
    pub fn percentiles(&self) -> Percentiles {
        let [p50_us, p99_us, p999_us] = [0.5, 0.99, 0.999].map(|share| self.quantile_us(share));
        Percentiles { p50_us, p99_us, p999_us, max_us: self.max_ns as f64 / 1e3 }
    }

    /// The time within which this share of them, from 0 to 1, have ended.
    pub fn quantile_us(&self, share: f64) -> f64 {
        self.histogram_ns.value_at_quantile(share).min(self.max_ns) as f64 / 1e3
    }
}

impl Default for Timings {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Display for Percentiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { p50_us, p99_us, p999_us, max_us } = self;
        write!(
            f,
            "p50 {p50_us:.1} µs, p99 {p99_us:.1} µs, p99.9 {p999_us:.1} µs, max {max_us:.1} µs"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_those_of_the_durations() {
        let mut timings = Timings::new();
        (1..=2000).for_each(|ns| timings.record(Duration::from_nanos(ns)));
        let Percentiles { p50_us, p99_us, p999_us, max_us } = timings.percentiles();
        assert_eq!([p50_us, p99_us, p999_us, max_us], [1.0, 1.98, 1.998, 2.0]);
    }

    #[test]
    fn the_maximum_is_exact_and_no_percentile_passes_it() {
        let mut timings = Timings::new();
        timings.record(Duration::from_nanos(123_456_789));
        let percentiles = timings.percentiles();
        assert_eq!([percentiles.p50_us, percentiles.max_us], [123_456.789; 2]);
    }
}
