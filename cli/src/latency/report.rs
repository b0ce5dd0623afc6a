//! The results of `latency`, for people and for scripts.

use deltastep::{Device, Footprint};
use serde_json::{Value, json};

use super::Options;
use super::measure::{self, Budget, DeviceTimes, RoundTrips, Subject};
use crate::console::{self, field, size};
use crate::device::Processor;
use crate::failure::Failure;
use crate::{allocations, memory};

/// What is timed, and how it was checked.
pub struct Work {
    pub description: String,
    pub check: String,
    /// The same for scripts: an object.
    pub keys: Value,
    pub footprint: Footprint,
}

/// All that a run found.
pub struct Report<'a> {
    options: &'a Options,
    device: &'a Device,
    threads: usize,
    work: Work,
    round_trips: RoundTrips,
    /// On a GPU only.
    device_times: Option<DeviceTimes>,
    /// By the whole command before the timed steps. It shows that the counter is at work.
    setup_allocations: u64,
}

impl<'a> Report<'a> {
    /// Times `subject`, which has passed its check.
    pub fn measure(
        subject: &mut impl Subject,
        work: Work,
        processor: &'a Processor,
        options: &'a Options,
    ) -> Result<Self, Failure> {
        let (device, threads) = (&processor.device, processor.pool.count());
        let (budget, setup_allocations) = (Budget::new(options.steps), allocations::count());
        let round_trips = measure::round_trips(subject, budget)?;
        let device_times =
            device.gpu().map(|_| measure::device_times(subject, budget)).transpose()?;
        Ok(Self { options, device, threads, work, round_trips, device_times, setup_allocations })
    }

    /// Prints in the form that the user asked for.
    pub fn print(&self) -> Result<(), Failure> {
        if self.options.json { console::json(&self.to_json()) } else { self.print_text() }
    }

    fn print_text(&self) -> Result<(), Failure> {
        let footprint = self.work.footprint;
        let RoundTrips { steps, percentiles, allocations } = self.round_trips;
        field("device", self.device)?;
        if self.device.gpu().is_none() {
            field("threads", self.threads)?;
        }
        field("work", &self.work.description)?;
        field("check", &self.work.check)?;
        field("steps", steps)?;
        field("round trip", percentiles)?;
        field("rate", format!("{:.1} tokens/s at p50", self.tokens_per_s()))?;
        if let Some((times, gpu)) = self.device_times.as_ref().zip(self.device.gpu()) {
            field("on the device", times.percentiles)?;
            field("SMs used", format!("{} of {}", times.sms_used, gpu.sm_count))?;
        }
        field("allocations", format!("{allocations} while stepping"))?;

        let mut memory = format!("arena {}", size(self.arena_bytes() as u64));
        if self.device.gpu().is_some() {
            let Footprint { device_bytes, pinned_bytes, .. } = footprint;
            memory +=
                &format!(", device {}, pinned {}", size(device_bytes), size(pinned_bytes as u64));
        }
        field("memory", format!("{memory}; of this, state {}", size(footprint.state_bytes)))
    }

    fn to_json(&self) -> Value {
        let footprint = self.work.footprint;
        let host = self.round_trips.percentiles;
        let mut report = json!({
            "device": self.device.to_string(),
            "threads": self.threads,
            "batch": self.options.batch,
            "tokens_per_s": self.tokens_per_s(),
            "steps": self.round_trips.steps,
            "p50_us": host.p50_us,
            "p99_us": host.p99_us,
            "p999_us": host.p999_us,
            "max_us": host.max_us,
            "allocations": self.round_trips.allocations,
            "setup_allocations": self.setup_allocations,
            "arena_bytes": self.arena_bytes(),
            "state_bytes": footprint.state_bytes,
        });
        if let Some(DeviceTimes { percentiles, sms_used }) = self.device_times {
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
        self.options.batch as f64 * 1e6 / self.round_trips.percentiles.p50_us
    }

    fn arena_bytes(&self) -> usize {
        memory::arena_bytes(self.device, self.work.footprint)
    }
}
