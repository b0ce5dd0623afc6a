//! The results of `latency`, for people and for scripts.

use std::time::Duration;

use deltastep::{Footprint, GpuInfo};
use deltastep_latency::{Measurement, Sensor};
use serde_json::{Value, json};

use super::measure::{self, DeviceTimes, Profiled, RoundTrips};
use super::options::Mode;
use super::prompt::FirstToken;
use super::{Options, load};
use crate::console::{self, size};
use crate::device::{Choice, Processor};
use crate::doctor::{self, Finding};
use crate::failure::Failure;
use crate::{allocations, memory};

/// What is timed, and how it was checked.
pub struct Work {
    pub description: String,
    pub check: String,
    /// The same for scripts: an object.
    pub keys: Value,
    pub footprint: Footprint,
    /// To verify the image, open the device and set the work up.
    pub startup: Duration,
}

/// All that a run found.
pub struct Report<'a> {
    pub options: &'a Options,
    pub device: String,
    gpu: Option<GpuInfo>,
    has_used_ptx: bool,
    threads: usize,
    arena_bytes: usize,
    pub work: Work,
    pub round_trips: RoundTrips,
    first_token: Option<FirstToken>,
    load_steps: Option<u64>,
    /// On a GPU only.
    device_times: Option<DeviceTimes>,
    /// By the whole command before the timed steps. It shows that the counter is at work.
    setup_allocations: u64,
    pub findings: Vec<Finding>,
}

impl<'a> Report<'a> {
    /// Times `subject`, which has passed its check.
    pub fn measure(
        subject: &mut impl Profiled,
        work: Work,
        (choice, processor): (Choice, &Processor),
        options: &'a Options,
    ) -> Result<Self, Failure> {
        let (device, setup_allocations) = (&processor.device, allocations::count());
        let only_for_gpus = [
            ("--sms confines", options.sms.is_some()),
            ("--mode changes", options.mode == Mode::Resident),
            ("--stream-priority changes", options.stream_priority.is_some()),
        ];
        for (words, _) in only_for_gpus.iter().filter(|it| it.1 && device.gpu().is_none()) {
            console::note(format_args!("{words} nothing on the CPU"));
        }
        let ((first_token, mut round_trips), load_steps) = load::beside(choice, options, || {
            Ok((subject.first_token()?, measure::round_trips(subject, &options.test())?))
        })?;
        round_trips.allocations += first_token.as_ref().map_or(0, |it| it.allocations);
        // Straight after the load, so that they show any throttling that it has caused.
        let findings =
            options.report.as_ref().map(|_| doctor::examine(&options.root, device, None));
        let steps = round_trips.measurement.steps;
        Ok(Self {
            options,
            device: device.to_string(),
            gpu: device.gpu().cloned(),
            has_used_ptx: device.has_used_ptx(),
            threads: processor.pool.count(),
            arena_bytes: memory::arena_bytes(device, work.footprint),
            work,
            round_trips,
            first_token,
            load_steps,
            device_times: device
                .gpu()
                .map(|_| measure::device_times(subject, steps))
                .transpose()?,
            setup_allocations,
            findings: findings.unwrap_or_default(),
        })
    }

    /// Prints in the form that the user asked for.
    pub fn print(&self) -> Result<(), Failure> {
        if self.options.json {
            return console::json(&self.to_json());
        }
        self.fields().iter().try_for_each(|(label, value)| console::field(label, value))
    }

    /// Fails if a step has missed the deadline, or the test did not reach its end.
    pub fn verdict(&self) -> Result<(), Failure> {
        let Measurement { misses, was_cancelled, .. } = self.round_trips.measurement;
        let interruption = was_cancelled.then(|| "the test was interrupted".into());
        let reasons: Vec<_> = interruption.into_iter().chain(self.misses()).collect();
        if was_cancelled || misses > 0 { Err(Failure::Check(reasons.join("; "))) } else { Ok(()) }
    }

    /// In words, if there is a deadline.
    pub fn misses(&self) -> Option<String> {
        let Measurement { steps, wakes, misses, longest_miss_run, .. } =
            &self.round_trips.measurement;
        let (all, deadline_us) =
            (steps + wakes.len() as u64, microseconds(self.options.deadline_us?));
        let run = (*misses > 0).then(|| format!(", at most {longest_miss_run} in a row"));
        let run = run.unwrap_or_default();
        Some(format!("{misses} of {all} steps missed the deadline of {deadline_us} µs{run}"))
    }

    /// Each a label and its value.
    pub fn fields(&self) -> Vec<(&'static str, String)> {
        let RoundTrips { measurement, allocations } = &self.round_trips;
        let mut fields = vec![("device", self.device.clone())];
        fields.extend(self.gpu.is_none().then(|| ("threads", self.threads.to_string())));
        fields.extend([
            ("work", self.work.description.clone()),
            ("check", self.work.check.clone()),
            ("start-up", self.startup()),
            ("conditions", self.conditions()),
        ]);
        let load = load::describe(self.options).zip(self.load_steps);
        fields.extend(load.map(|(load, steps)| ("load", format!("{load}: {steps} steps"))));
        fields.extend([
            ("steps", measurement.steps.to_string()),
            ("round trip", measurement.percentiles.to_string()),
        ]);
        let rate = format!("{:.1} tokens/s at p50", self.tokens_per_s());
        fields.extend(self.options.hz.is_none().then_some(("rate", rate)));
        fields.extend(self.first_token.as_ref().map(|it| ("first token", first_token(it))));
        fields.extend(measurement.wakes.iter().map(|wake| {
            ("after idling", format!("for {:?}: {:.1} µs", wake.gap, microseconds(wake.latency)))
        }));
        fields.extend(self.misses().map(|misses| ("deadline", misses)));
        if let Some((times, gpu)) = self.device_times.as_ref().zip(self.gpu.as_ref()) {
            fields.push(("on the device", times.percentiles.to_string()));
            fields.push(("SMs used", format!("{} of {}", times.sms_used, gpu.sm_count)));
        }
        fields.push(("allocations", format!("{allocations} while stepping")));
        fields.push(("memory", self.memory()));
        fields.extend(measurement.sensors.iter().map(|Sensor { name, unit, min, max, .. }| {
            ("sensor", format!("{name}: {min:.0} to {max:.0} {unit}"))
        }));
        fields
    }

    fn startup(&self) -> String {
        let kernels = self.kernels().map(|kind| format!(", with {kind} kernels"));
        format!("{:.1} ms{}", microseconds(self.work.startup) / 1e3, kernels.unwrap_or_default())
    }

    fn kernels(&self) -> Option<&'static str> {
        self.gpu.as_ref().map(|_| if self.has_used_ptx { "ptx" } else { "compiled" })
    }

    fn conditions(&self) -> String {
        let options = self.options;
        let mode = if options.mode == Mode::Resident { "resident" } else { "launched" };
        let conditions = [
            Some(options.hz.map_or("back to back".into(), |hz| format!("at {hz} Hz"))),
            self.gpu.as_ref().map(|_| mode.into()),
            options.stream_priority.map(|priority| format!("stream priority {priority}")),
            options.record.then(|| "recorded".into()),
            options.pin.map(|cpu| format!("on CPU {cpu}")),
            options.realtime.map(|priority| format!("real-time priority {priority}")),
            options.lock_memory.then(|| "memory locked".into()),
        ];
        console::list(conditions.into_iter().flatten())
    }

    fn memory(&self) -> String {
        let Footprint { device_bytes, pinned_bytes, state_bytes, .. } = self.work.footprint;
        let mut memory = format!("arena {}", size(self.arena_bytes as u64));
        if self.gpu.is_some() {
            memory +=
                &format!(", device {}, pinned {}", size(device_bytes), size(pinned_bytes as u64));
        }
        format!("{memory}; of this, state {}", size(state_bytes))
    }

    fn to_json(&self) -> Value {
        let (options, footprint) = (self.options, self.work.footprint);
        let RoundTrips { measurement, allocations } = &self.round_trips;
        let wakes = measurement.wakes.iter().map(|wake| {
            json!({ "gap_s": wake.gap.as_secs_f64(), "latency_us": microseconds(wake.latency) })
        });
        let sensors = measurement.sensors.iter().map(|Sensor { name, unit, min, max, samples, .. }| {
            let samples: Vec<_> = samples.iter().map(|(at, value)| (at.as_secs_f64(), value)).collect();
            json!({ "name": name, "unit": unit.to_string(), "min": min, "max": max, "samples": samples })
        });
        let mut report = json!({
            "device": self.device,
            "threads": self.threads,
            "batch": options.batch,
            "mode": options.mode,
            "hz": options.hz,
            "startup_us": microseconds(self.work.startup),
            "tokens_per_s": self.tokens_per_s(),
            "steps": measurement.steps,
            "interrupted": measurement.was_cancelled,
            "p50_us": measurement.percentiles.p50_us,
            "p99_us": measurement.percentiles.p99_us,
            "p999_us": measurement.percentiles.p999_us,
            "max_us": measurement.percentiles.max_us,
            "deadline_us": options.deadline_us.map(microseconds),
            "misses": measurement.misses,
            "longest_miss_run": measurement.longest_miss_run,
            "after_idle": Vec::from_iter(wakes),
            "load_steps": self.load_steps,
            "sensors": Vec::from_iter(sensors),
            "allocations": allocations,
            "setup_allocations": self.setup_allocations,
            "arena_bytes": self.arena_bytes,
            "state_bytes": footprint.state_bytes,
        });
        if let Some(first) = &self.first_token {
            report["prompt_tokens"] = first.prompt_tokens.into();
            report["piece_tokens"] = first.piece_tokens.into();
            report["prefill_mode"] = first.mode.to_string().into();
            report["redone_tokens"] = first.redone_tokens.into();
            report["first_token_us"] = microseconds(first.median()).into();
            report["first_token_max_us"] = microseconds(first.max()).into();
        }
        if let Some(DeviceTimes { percentiles, sms_used }) = self.device_times {
            report["kernels"] = self.kernels().into();
            report["device_p50_us"] = percentiles.p50_us.into();
            report["device_p99_us"] = percentiles.p99_us.into();
            report["device_p999_us"] = percentiles.p999_us.into();
            report["device_max_us"] = percentiles.max_us.into();
            report["sms_used"] = sms_used.into();
            report["device_bytes"] = footprint.device_bytes.into();
            report["pinned_bytes"] = footprint.pinned_bytes.into();
        }
        for (key, value) in self.work.keys.as_object().into_iter().flatten() {
            report[key] = value.clone();
        }
        report
    }

    fn tokens_per_s(&self) -> f64 {
        self.options.batch as f64 * 1e6 / self.round_trips.measurement.percentiles.p50_us
    }
}

fn first_token(first: &FirstToken) -> String {
    let FirstToken { prompt_tokens, piece_tokens, mode, times, .. } = first;
    let [median_ms, max_ms] = [first.median(), first.max()].map(|time| microseconds(time) / 1e3);
    let (rate, runs) = (*prompt_tokens as f64 * 1e3 / median_ms, times.len());
    format!(
        "{median_ms:.1} ms after {prompt_tokens} tokens in pieces of {piece_tokens}, {mode} ({rate:.0} tokens/s); \
         max {max_ms:.1} ms of {runs} runs"
    )
}

/// To the nanosecond.
pub fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}
