//! Latency over time, in fixed memory.

use std::time::Duration;

/// About as many as a plot has columns. When all are used, neighbours are joined.
const SPANS: usize = 1024;

/// The steps that were due in one stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Span {
    /// When the first was due, since the first timed step.
    pub start: Duration,
    /// How many there were.
    pub steps: u64,
    /// The sum of their latencies.
    pub total: Duration,
    /// The longest.
    pub max: Duration,
}

impl Span {
    fn and(self, later: Self) -> Self {
        Self {
            start: if self.steps > 0 { self.start } else { later.start },
            steps: self.steps + later.steps,
            total: self.total.saturating_add(later.total),
            max: self.max.max(later.max),
        }
    }
}

pub(crate) struct Timeline {
    spans: Vec<Span>,
    /// A span is two to this power of nanoseconds.
    width: u32,
}

impl Timeline {
    pub fn new() -> Self {
        Self { spans: vec![Span::default(); SPANS], width: 10 }
    }

    pub fn record(&mut self, start: Duration, latency: Duration) {
        while start.as_nanos() >> self.width >= SPANS as u128 {
            for to in 0..SPANS / 2 {
                self.spans[to] = self.spans[2 * to].and(self.spans[2 * to + 1]);
            }
            self.spans[SPANS / 2..].fill(Span::default());
            self.width += 1;
        }
        let span = &mut self.spans[(start.as_nanos() >> self.width) as usize];
        *span = span.and(Span { start, steps: 1, total: latency, max: latency });
    }

    pub fn into_spans(mut self) -> Vec<Span> {
        self.spans.retain(|span| span.steps > 0);
        self.spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joining_spans_keeps_every_step_and_the_place_of_the_worst() {
        let (mut timeline, ms) = (Timeline::new(), Duration::from_millis);
        (0..100_000).for_each(|at| timeline.record(ms(at), ms(if at == 3000 { 9 } else { 1 })));
        let spans = timeline.into_spans();
        assert_eq!(spans.iter().map(|span| span.steps).sum::<u64>(), 100_000);
        let worst: Vec<_> = spans.iter().filter(|span| span.max == ms(9)).collect();
        assert!(worst.len() == 1 && (ms(2800)..=ms(3000)).contains(&worst[0].start), "{worst:?}");
    }
}
