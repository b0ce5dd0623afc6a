//! The timed passes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use deltastep::StepProfile;
use deltastep_latency::{Error, Measurement, Percentiles, Progress, Subject, Test, Timings};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::prompt::FirstToken;
use crate::failure::Failure;
use crate::{allocations, console};

/// A recorder's halves hold so many steps each.
pub const RECORDED_STEPS: usize = 1000;

/// The pass on the GPU's clock ends at the first of these.
const MAX_PROFILED: (u64, Duration) = (10_000, Duration::from_secs(2));

/// Between two lines in a log.
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// Work whose steps a GPU can time as well.
pub trait Profiled: Subject<Error = Failure> {
    /// A step, as a GPU saw it.
    fn profile(&mut self) -> Result<Option<StepProfile>, Failure>;

    /// Times its prompt, if it has one.
    fn first_token(&mut self) -> Result<Option<FirstToken>, Failure> {
        Ok(None)
    }
}

/// Steps as the caller sees them, from inputs in host memory to outputs in host memory.
pub struct RoundTrips {
    pub measurement: Measurement,
    /// Over the warm-up too, so that nothing can hide in a first step.
    pub allocations: u64,
}

/// Steps as the GPU sees them.
pub struct DeviceTimes {
    pub percentiles: Percentiles,
    /// The most that any one step ran on.
    pub sms_used: usize,
}

/// Runs `work`, and adds its time to `total`.
pub fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let (start, result) = (Instant::now(), work());
    *total += start.elapsed();
    result
}

/// Counts the allocations from its first call to its last, and cancels on a signal.
struct Counted<'s, S> {
    subject: &'s mut S,
    first: Option<u64>,
    last: u64,
    is_signalled: Arc<AtomicBool>,
}

impl<S: Subject> Subject for Counted<'_, S> {
    type Error = S::Error;

    fn prepare(&mut self) -> Result<bool, S::Error> {
        self.first.get_or_insert_with(allocations::count);
        self.subject.prepare()
    }

    fn step(&mut self) -> Result<(), S::Error> {
        self.subject.step().inspect(|()| self.last = allocations::count())
    }

    fn cancels(&mut self) -> bool {
        self.is_signalled.load(Ordering::Relaxed)
    }
}

/// A flag that the first Ctrl-C sets, so that hours of a test are not lost. The second ends the process.
fn catch_signals() -> Result<Arc<AtomicBool>, Failure> {
    let is_signalled = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&is_signalled))
            .and_then(|_| flag::register(signal, Arc::clone(&is_signalled)))
            .map_err(|error| Failure::Input(format!("cannot catch signals: {error}")))?;
    }
    Ok(is_signalled)
}

/// Warms up, then times steps on the host's clock.
pub fn round_trips(subject: &mut impl Profiled, test: &Test) -> Result<RoundTrips, Failure> {
    let style = ProgressStyle::with_template("timing [{wide_bar}] {msg}, {eta} left");
    let bar = ProgressBar::new(1000).with_style(style.expect("it is valid").progress_chars("=> "));
    let mut counted = Counted { subject, first: None, last: 0, is_signalled: catch_signals()? };
    let mut logged = Instant::now();
    let measurement =
        test.run_watched(&mut counted, |Progress { steps, misses, share, .. }| {
            allocations::exempt_this_thread();
            bar.set_message(format!("{steps} steps, {misses} misses"));
            bar.set_position((1e3 * share) as u64);
            if bar.is_hidden() && logged.elapsed() >= LOG_PERIOD {
                console::note(format_args!("timing: {:.0}%, {}", 1e2 * share, bar.message()));
                logged = Instant::now();
            }
        });
    bar.finish_and_clear();
    let measurement = measurement.map_err(failure)?;
    Ok(RoundTrips { measurement, allocations: counted.last - counted.first.unwrap_or(0) })
}

/// Times steps on the GPU's clock. This is a pass of its own, as profiling slows the round trip.
pub fn device_times(subject: &mut impl Profiled, steps: u64) -> Result<DeviceTimes, Failure> {
    let mut profiled_step = || {
        subject.prepare()?;
        subject.profile()?.ok_or_else(|| Failure::Input("this device cannot time its steps".into()))
    };
    // For its warm-up.
    Test::new().with_steps(1).run(|| profiled_step().map(drop)).map_err(failure)?;

    let (mut timings, mut sms_used, start) = (Timings::new(), 0, Instant::now());
    for _ in (0..steps.min(MAX_PROFILED.0)).take_while(|_| start.elapsed() < MAX_PROFILED.1) {
        let profile = profiled_step()?;
        timings.record(Duration::from_nanos((profile.device_us * 1e3).round() as u64));
        sms_used = sms_used.max(profile.sms_used);
    }
    Ok(DeviceTimes { percentiles: timings.percentiles(), sms_used })
}

fn failure(error: Error<Failure>) -> Failure {
    match error {
        Error::Step(failure) => failure,
        other => Failure::Input(other.to_string()),
    }
}

/// Applies the options that say how a step or a program is to run.
macro_rules! configure {
    ($op:expr, $device:expr, $options:expr) => {{
        let (op, options): (_, &$crate::latency::Options) = ($op, $options);
        if $device.gpu().is_some() {
            op.set_sm_limit(options.sms)?;
        }
        options.stream_priority.map_or(Ok(()), |priority| op.set_priority(priority))?;
        op.set_resident(options.residence())
    }};
}
pub(super) use configure;
