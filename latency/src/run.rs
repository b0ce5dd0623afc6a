//! The timed loop, and the thread that watches it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{hint, thread};

use crate::measurement::Tally;
use crate::test::Budget;
use crate::{Measurement, Refusal, Sensor, Test, sensors};

const WATCH_INTERVAL: Duration = Duration::from_millis(200);
const WATCHES_PER_READING: usize = 5;

/// Work that can be timed. A closure that returns a `Result` is such work.
pub trait Subject {
    /// Why a step may fail.
    type Error;

    /// One step, from its inputs to its outputs.
    ///
    /// # Errors
    ///
    /// Any error ends the test.
    fn step(&mut self) -> Result<(), Self::Error>;

    /// Comes before each step, for work that a real loop would not do. If it has done some it gives
    /// `true`, and the schedule and the test's end are put back by its time.
    ///
    /// # Errors
    ///
    /// Any error ends the test.
    fn prepare(&mut self) -> Result<bool, Self::Error> {
        Ok(false)
    }

    /// Is asked after each timed step. With `true` the test ends there, with what it has found.
    fn cancels(&mut self) -> bool {
        false
    }
}

impl<E, F: FnMut() -> Result<(), E>> Subject for F {
    type Error = E;

    fn step(&mut self) -> Result<(), E> {
        self()
    }
}

/// Why a test ended early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error<E> {
    /// No step has run.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The subject's own error.
    #[error("{0}")]
    Step(E),
}

/// How far a test has come.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The steps that have been timed.
    pub steps: u64,
    /// The misses among them.
    pub misses: u64,
    /// From 0 to 1.
    pub share: f64,
}

/// What the stepping thread shows the other.
#[derive(Default)]
struct Counts {
    steps: AtomicU64,
    misses: AtomicU64,
    /// How far the schedule has been put back.
    paused_us: AtomicU64,
}

impl Test {
    /// Times `subject` on the calling thread.
    ///
    /// # Errors
    ///
    /// Those of [`Self::check`], or the subject's.
    pub fn run<S: Subject>(&self, mut subject: S) -> Result<Measurement, Error<S::Error>> {
        self.run_watched(&mut subject, |_| ())
    }

    /// The same, while another thread calls `watch`: before the first step, and then five times a second.
    ///
    /// # Errors
    ///
    /// As for [`Self::run`].
    pub fn run_watched<S: Subject>(
        &self,
        subject: &mut S,
        watch: impl FnMut(Progress) + Send,
    ) -> Result<Measurement, Error<S::Error>> {
        self.check_rate()?;
        let (counts, mut tally) =
            (&Counts::default(), Tally::new(self.deadline, self.idle_gaps.len()));
        thread::scope(|scope| {
            let ((ready, is_ready), (running, has_ended)) =
                (mpsc::sync_channel(0), mpsc::sync_channel(1));
            // First, so that it does not inherit the core and the priority.
            let watcher = thread::Builder::new()
                .spawn_scoped(scope, move || self.watch(counts, watch, ready, &has_ended))
                .map_err(|error| Refusal(format!("cannot start a thread: {error}")))?;
            let _ = is_ready.recv();
            {
                let (_conditions, running) = (self.conditions.impose()?, running);
                warm_up(subject).map_err(Error::Step)?;
                let _ = running.send(());
                self.time(subject, &mut tally, counts).map_err(Error::Step)?;
            }
            let sensors = watcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            Ok(tally.finish(sensors))
        })
    }

    fn time<S: Subject>(
        &self,
        subject: &mut S,
        tally: &mut Tally,
        counts: &Counts,
    ) -> Result<(), S::Error> {
        let (budget, first) = (self.budget(), Instant::now());
        let mut origin = first;
        loop {
            let before = Instant::now();
            if subject.prepare()? {
                origin += before.elapsed();
                counts.paused_us.store((origin - first).as_micros() as u64, Relaxed);
            }
            let scheduled = |hz| origin + Duration::from_secs_f64(tally.steps as f64 / hz);
            let due = self.hz.map_or_else(Instant::now, scheduled);
            // A loop that cannot keep its rate falls ever further behind its schedule.
            if tally.steps > 0 && due.max(before).saturating_duration_since(origin) >= budget.time {
                break;
            }
            self.wait_until(due);
            subject.step()?;
            tally.add_step(due - first, due.elapsed());
            counts.steps.store(tally.steps, Relaxed);
            counts.misses.store(tally.misses, Relaxed);
            tally.was_cancelled = subject.cancels();
            if tally.was_cancelled {
                return Ok(());
            } else if tally.steps >= budget.steps {
                break;
            }
        }
        for &gap in &self.idle_gaps {
            subject.prepare()?;
            thread::sleep(gap);
            let start = Instant::now();
            subject.step()?;
            tally.add_wake(gap, start.elapsed());
        }
        Ok(())
    }

    fn wait_until(&self, due: Instant) {
        while let Some(rest) = self.hz.and_then(|_| due.checked_duration_since(Instant::now())) {
            if self.spins { hint::spin_loop() } else { thread::sleep(rest) }
        }
    }

    /// `running` gives a message when the timed steps start, and is closed when they have ended.
    fn watch(
        &self,
        counts: &Counts,
        mut watch: impl FnMut(Progress),
        ready: SyncSender<()>,
        running: &Receiver<()>,
    ) -> Vec<Sensor> {
        let mut probes = sensors::find(&self.root);
        watch(Progress { steps: 0, misses: 0, share: 0.0 });
        drop(ready);
        let (_, start) = (running.recv(), Instant::now());
        for turn in 0.. {
            if turn % WATCHES_PER_READING == 0 {
                probes.iter_mut().for_each(|probe| probe.read(start.elapsed()));
            }
            if running.recv_timeout(WATCH_INTERVAL) != Err(RecvTimeoutError::Timeout) {
                break;
            }
            let (steps, misses) = (counts.steps.load(Relaxed), counts.misses.load(Relaxed));
            let paused = Duration::from_micros(counts.paused_us.load(Relaxed));
            let share = self.budget().spent(steps, start.elapsed().saturating_sub(paused));
            watch(Progress { steps, misses, share });
        }
        probes.iter_mut().for_each(|probe| probe.read(start.elapsed()));
        probes.into_iter().filter_map(sensors::Probe::into_sensor).collect()
    }
}

fn warm_up<S: Subject>(subject: &mut S) -> Result<(), S::Error> {
    let (Budget { steps, time }, start) = (Budget::WARM_UP, Instant::now());
    (0..steps).take_while(|_| start.elapsed() < time).try_for_each(|_| {
        subject.prepare()?;
        subject.step()
    })
}
