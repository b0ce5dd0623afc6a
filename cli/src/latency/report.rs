//! The results of `latency`, for people and for scripts.

use deltastep::{Device, Footprint};
use serde_json::{Value, json};

use super::Args;
use super::measure::{DeviceTimes, RoundTrips};
use crate::console::{self, field, size};
use crate::delta::Accuracy;
use crate::failure::Failure;

/// All that a run found.
pub struct Report<'a> {
    pub args: &'a Args,
    pub device: &'a Device,
    pub threads: usize,
    pub accuracy: Accuracy,
    pub round_trips: RoundTrips,
    /// On a GPU only.
    pub device_times: Option<DeviceTimes>,
    /// By the whole command before the timed steps. It shows that the counter is at work.
    pub setup_allocations: u64,
    pub footprint: Footprint,
    pub arena_bytes: usize,
}

impl Report<'_> {
    /// Prints in the form that the user asked for.
    pub fn print(&self) -> Result<(), Failure> {
        if self.args.json { console::json(&self.to_json()) } else { self.print_text() }
    }

    fn print_text(&self) -> Result<(), Failure> {
        let Args { heads, head_dim, batch, .. } = self.args;
        let Accuracy { output_error, state_error, .. } = self.accuracy;
        let RoundTrips { steps, percentiles, allocations } = self.round_trips;
        field("device", self.device)?;
        if self.device.gpu().is_none() {
            field("threads", self.threads)?;
        }
        field(
            "work",
            format!("KDA step, {heads} heads of {head_dim}, batch {batch}, bf16 in and out"),
        )?;
        field(
            "check",
            format!("error against f64: output {output_error:.1e}, state {state_error:.1e}"),
        )?;
        field("steps", steps)?;
        field("round trip", percentiles)?;
        if let Some((times, gpu)) = self.device_times.as_ref().zip(self.device.gpu()) {
            field("on the device", times.percentiles)?;
            field("SMs used", format!("{} of {}", times.sms_used, gpu.sm_count))?;
        }
        field("allocations", format!("{allocations} while stepping"))?;

        let mut memory = format!("arena {}", size(self.arena_bytes as u64));
        if self.device.gpu().is_some() {
            let Footprint { device_bytes, pinned_bytes, .. } = self.footprint;
            memory +=
                &format!(", device {}, pinned {}", size(device_bytes), size(pinned_bytes as u64));
        }
        field("memory", format!("{memory}; of this, state {}", size(self.footprint.state_bytes)))
    }

    fn to_json(&self) -> Value {
        let host = self.round_trips.percentiles;
        let mut report = json!({
            "device": self.device.to_string(),
            "threads": self.threads,
            "heads": self.args.heads,
            "head_dim": self.args.head_dim,
            "batch": self.args.batch,
            "output_error": self.accuracy.output_error,
            "state_error": self.accuracy.state_error,
            "steps": self.round_trips.steps,
            "p50_us": host.p50_us,
            "p99_us": host.p99_us,
            "p999_us": host.p999_us,
            "max_us": host.max_us,
            "allocations": self.round_trips.allocations,
            "setup_allocations": self.setup_allocations,
            "arena_bytes": self.arena_bytes,
            "state_bytes": self.footprint.state_bytes,
        });
        if let Some(DeviceTimes { percentiles, sms_used }) = self.device_times {
            report["device_p50_us"] = percentiles.p50_us.into();
            report["device_p99_us"] = percentiles.p99_us.into();
            report["device_p999_us"] = percentiles.p999_us.into();
            report["device_max_us"] = percentiles.max_us.into();
            report["sms_used"] = sms_used.into();
            report["device_bytes"] = self.footprint.device_bytes.into();
            report["pinned_bytes"] = self.footprint.pinned_bytes.into();
        }
        report
    }
}
