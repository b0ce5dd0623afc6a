//! The options of `latency`.

use std::path::PathBuf;
use std::time::Duration;

use deltastep::{Capacity, DeltaShape, PrefillMode, Program, Residence};
use deltastep_latency::Test;

use crate::device::{MAX_SMS, one_to};
use crate::{images, prefill};

const MAX_STEPS: usize = 1_000_000_000;

const MAX_PROMPT_TOKENS: usize = 1 << 20;

const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

/// The options of `latency`.
#[derive(clap::Args)]
pub struct Args {
    /// Time this image's model, and not one KDA step
    #[arg(conflicts_with_all = ["heads", "head_dim"])]
    pub(super) image: Option<PathBuf>,

    /// Tokens that are in the image's caches when the timed steps start [default: 0]
    #[arg(long, value_name = "N", requires = "image", value_parser = images::start_of_context())]
    pub(super) context: Option<usize>,

    /// Also time the first result after a prompt or a history of N tokens
    #[arg(long, value_name = "N", requires = "image", value_parser = one_to(MAX_PROMPT_TOKENS))]
    pub(super) prompt_tokens: Option<usize>,

    /// Take them in pieces of N tokens [default: 256 on a GPU, 32 on the CPU]
    #[arg(long, value_name = "N", requires = "prompt_tokens", value_parser = images::piece_tokens())]
    pub(super) piece_tokens: Option<usize>,

    /// Take them in this mode; fast rounds to f16 on a GPU's tensor cores
    #[arg(long, value_name = "MODE", default_value_t, requires = "prompt_tokens", value_parser = prefill::mode())]
    pub(super) prefill_mode: PrefillMode,

    /// Do not run the image on the CPU first, to compare the bits
    #[arg(long, requires = "image")]
    pub(super) no_cpu_check: bool,

    #[command(flatten)]
    pub(super) options: Options,
}

impl From<Options> for Args {
    fn from(options: Options) -> Self {
        Self {
            image: None,
            context: None,
            prompt_tokens: None,
            piece_tokens: None,
            prefill_mode: PrefillMode::Exact,
            no_cpu_check: false,
            options,
        }
    }
}

// Those that the bare command takes too. A doc comment here would become its help text.
#[derive(clap::Args)]
pub struct Options {
    /// Steps to time [default: 10000, or as many as fit in 2 s]
    #[arg(long, value_name = "N", value_parser = one_to(MAX_STEPS))]
    steps: Option<usize>,

    /// Time steps for so long: seconds, or a number with ms, s, m or h
    #[arg(long, value_name = "TIME", value_parser = time)]
    duration: Option<Duration>,

    /// Heads in the layer
    #[arg(long, value_name = "H", default_value_t = 32, value_parser = one_to(DeltaShape::MAX_HEADS))]
    pub(super) heads: usize,

    /// Width of each head
    #[arg(long, value_name = "D", default_value_t = 128, value_parser = one_to(DeltaShape::MAX_KEY_DIM))]
    pub(super) head_dim: usize,

    /// Sequences in each step
    #[arg(long, value_name = "B", default_value_t = 1, value_parser = one_to(Capacity::MAX_BATCH))]
    pub(super) batch: usize,

    /// Confine the work to N of the GPU's SMs
    #[arg(long, value_name = "N", value_parser = one_to(MAX_SMS))]
    pub(super) sms: Option<usize>,

    /// Launch a kernel for each step, or have one wait on the GPU
    #[arg(long, value_enum, default_value_t = Mode::Launch)]
    pub(super) mode: Mode,

    /// Start steps at this rate, and time each from when it was due [default: back to back]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    pub(super) hz: Option<f64>,

    /// Spin until a step is due, and do not sleep
    #[arg(long, requires = "hz")]
    spin: bool,

    /// Count steps that take longer as misses, and exit with 1 if there is any
    #[arg(long, value_name = "US", value_parser = deadline, allow_negative_numbers = true)]
    pub(super) deadline_us: Option<Duration>,

    /// At the end, time one step after each of these pauses, such as 0.4,0.6,10
    #[arg(long, value_name = "TIME", value_delimiter = ',', value_parser = time)]
    idle: Vec<Duration>,

    /// Run a flight recorder meanwhile
    #[arg(long)]
    pub(super) record: bool,

    /// Give the work a stream of this priority; the load's has 0
    #[arg(long, value_name = "N")]
    pub(super) stream_priority: Option<u8>,

    /// Keep the device busy with large KDA steps from another thread
    #[arg(long)]
    pub(super) load: bool,

    /// Keep it busy with this image's model instead
    #[arg(long, value_name = "IMAGE")]
    pub(super) load_image: Option<PathBuf>,

    /// Cut the steps of the load's image into launches that move about N KiB
    #[arg(long, value_name = "N", requires = "load_image", value_parser = clap::value_parser!(u64).range(Program::MIN_LAUNCH_BYTES >> 10..1 << 40))]
    pub(super) load_launch_kib: Option<u64>,

    /// Keep the stepping thread on this core
    #[arg(long, value_name = "CPU")]
    pub(super) pin: Option<usize>,

    /// Run the stepping thread under SCHED_FIFO, with this priority
    #[arg(long, value_name = "PRIORITY", value_parser = clap::value_parser!(u8).range(1..=99))]
    pub(super) realtime: Option<u8>,

    /// Lock the process's memory
    #[arg(long)]
    pub(super) lock_memory: bool,

    /// Write one HTML file with the results, plots, and the findings of doctor
    #[arg(long, value_name = "FILE.html")]
    pub(super) report: Option<PathBuf>,

    /// Read the sensors and settings of the board below this folder
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub(super) root: PathBuf,

    /// Print one JSON object
    #[arg(long)]
    pub(super) json: bool,
}

/// How a step reaches the GPU.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Launch,
    Resident,
}

impl Options {
    pub(super) fn test(&self) -> Test {
        fn with<T>(test: Test, value: Option<T>, set: impl FnOnce(Test, T) -> Test) -> Test {
            if let Some(value) = value { set(test, value) } else { test }
        }
        let mut test = Test::new().with_root(&self.root);
        test = with(test, self.steps.map(|steps| steps as u64), Test::with_steps);
        test = with(test, self.duration, Test::with_duration);
        test = with(test, self.hz, Test::with_hz);
        test = with(test, self.deadline_us, Test::with_deadline);
        test = with(test, self.pin, Test::with_cpu);
        test = with(test, self.realtime, Test::with_realtime_priority);
        test = if self.spin { test.with_spinning() } else { test };
        test = if self.lock_memory { test.with_locked_memory() } else { test };
        self.idle.iter().copied().fold(test, Test::with_idle_gap)
    }

    /// A resident kernel waits for two periods, if it may.
    pub(super) fn residence(&self) -> Option<Residence> {
        const USUAL_IDLE_US: u64 = 20_000;
        let two_periods_us = self.hz.map_or(0, |hz| (2e6 / hz) as u64);
        let idle_us = two_periods_us.clamp(USUAL_IDLE_US, Residence::MAX_US);
        (self.mode == Mode::Resident).then(|| Residence::new().with_idle_us(idle_us))
    }
}

fn positive(number: &str, unit_s: f64) -> Option<Duration> {
    let time = Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit_s).ok()?;
    (!time.is_zero() && time <= MAX_TIME).then_some(time)
}

fn time(text: &str) -> Result<Duration, &'static str> {
    let units = [("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let time =
        units.into_iter().find_map(|(unit, unit_s)| positive(text.strip_suffix(unit)?, unit_s));
    time.ok_or("expected a time above 0 and up to a year, such as 0.5, 400ms, 10m or 8h")
}

fn deadline(text: &str) -> Result<Duration, &'static str> {
    positive(text, 1e-6).ok_or("expected a number of microseconds above 0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_takes_a_unit() {
        let times =
            ["0.4", "400ms", "2s", "1.5m", "8h"].map(|text| time(text).unwrap().as_millis());
        assert_eq!(times, [400, 400, 2000, 90_000, 28_800_000]);
        for text in ["", "0", "-1", "nan", "inf", "1d", "1e9h", "s"] {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
