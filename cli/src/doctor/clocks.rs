//! Clocks and sleep states. A loop that idles between steps lets them all sink, and pays for the
//! way back up in its next step.

use super::board::is_jetson;
use super::finding::Finding;
use super::folder::Folder;

const JETSON_CLOCKS: &str = "run `sudo jetson_clocks` after every boot and change of power mode";

/// A sleep state that takes longer than this to leave costs several GPU steps.
const SLOW_WAKE_US: u64 = 100;

/// The governor and range of each cluster of cores.
pub fn cpu(root: &Folder) -> Finding {
    const TOPIC: &str = "cpu_clock";
    let policies = root.entries("sys/devices/system/cpu/cpufreq", "policy");
    let clocks: Vec<Clock> = policies.iter().filter_map(Clock::of_cpufreq).collect();
    if clocks.is_empty() {
        return Finding::unknown(TOPIC, "the kernel shows no frequency scaling");
    }
    let mut descriptions: Vec<String> = clocks.iter().map(Clock::describe).collect();
    descriptions.sort();
    descriptions.dedup();
    Finding::ok(TOPIC, descriptions.join("; ")).change_if(
        !clocks.iter().all(Clock::is_held),
        advice(root, "run `sudo cpupower frequency-set -g performance`"),
    )
}

/// The slowest sleep state that any core may enter.
pub fn cpu_idle(root: &Folder) -> Finding {
    const TOPIC: &str = "cpu_idle";
    let cores = root.entries("sys/devices/system/cpu", "cpu");
    let states: Vec<Folder> =
        cores.iter().flat_map(|core| core.entries("cpuidle", "state")).collect();
    if states.is_empty() {
        return Finding::unknown(TOPIC, "the kernel shows no sleep states");
    }
    let enabled = states.iter().filter(|state| state.number("disable") != Some(1));
    match enabled
        .filter_map(|state| Some((state.number::<u64>("latency")?, state.text("name")?)))
        .max()
    {
        None => Finding::ok(TOPIC, "no sleep state is enabled"),
        Some((wake_us, name)) => {
            Finding::ok(TOPIC, format!("a core takes up to {wake_us} µs to wake from {name}"))
                .change_if(
                    wake_us > SLOW_WAKE_US,
                    advice(root, &format!("run `sudo cpupower idle-set -D {SLOW_WAKE_US}`")),
                )
        }
    }
}

/// A Jetson's GPU clock.
pub fn gpu(root: &Folder) -> Finding {
    const TOPIC: &str = "gpu_clock";
    match gpu_devfreq(root).as_ref().and_then(Clock::of_devfreq) {
        Some(clock) => {
            Finding::ok(TOPIC, clock.describe()).change_if(!clock.is_held(), JETSON_CLOCKS)
        }
        None => Finding::unknown(TOPIC, "no GPU can be read under /sys/class/devfreq"),
    }
}

/// A Jetson's memory clock (EMC), which bounds any step whose state is not in the cache.
pub fn emc(root: &Folder) -> Finding {
    const TOPIC: &str = "emc_clock";
    // JetPack 7 shows it to everyone. Before that only the debug file system does, to root.
    let devfreq = Clock::of_devfreq(&root.join("sys/class/devfreq/bwmgr"));
    let debug = root.join("sys/kernel/debug/bpmp/debug/clk/emc");
    let locked = debug.number("mrq_rate_locked") == Some(1);
    match (devfreq, debug.number::<u64>("rate")) {
        (_, Some(rate_hz)) if locked => {
            Finding::ok(TOPIC, format!("locked at {} MHz", rate_hz / 1_000_000))
        }
        (Some(clock), _) => {
            Finding::ok(TOPIC, clock.describe()).change_if(!clock.is_held(), JETSON_CLOCKS)
        }
        (None, Some(rate_hz)) => {
            Finding::ok(TOPIC, format!("follows the load, now {} MHz", rate_hz / 1_000_000))
                .change_if(true, JETSON_CLOCKS)
        }
        (None, None) => Finding::unknown(TOPIC, "cannot be read; it may need root"),
    }
}

/// Whether a Jetson powers its GPU down when idle.
pub fn rail_gating(root: &Folder) -> Finding {
    const TOPIC: &str = "rail_gating";
    let gpu = gpu_devfreq(root);
    let setting = |file| gpu.as_ref()?.join("device").number::<u32>(file);
    let Some(enabled) = setting("railgate_enable").map(|setting| setting != 0) else {
        return Finding::unknown(TOPIC, "the GPU's driver shows no such setting");
    };
    let value = match (enabled, setting("railgate_delay")) {
        (false, _) => "off".into(),
        (true, Some(delay_ms)) => format!("on: the GPU powers down after {delay_ms} ms idle"),
        (true, None) => "on: the GPU powers down when idle".into(),
    };
    Finding::ok(TOPIC, value).change_if(enabled, JETSON_CLOCKS)
}

fn advice<'a>(root: &Folder, elsewhere: &'a str) -> &'a str {
    if is_jetson(root) { JETSON_CLOCKS } else { elsewhere }
}

/// Xavier's node ends in `.gv11b`, and Orin's in `.ga10b` on JetPack 5 and `.gpu` since. Thor has
/// `gpu-gpc-0` for its SMs, beside `gpu-nvd-0` for video.
fn gpu_devfreq(root: &Folder) -> Option<Folder> {
    root.entries("sys/class/devfreq", "").into_iter().find(|node| {
        let name = node.name();
        name.starts_with("gpu-gpc")
            || [".gv11b", ".ga10b", ".gpu"].iter().any(|end| name.ends_with(end))
    })
}

/// A clock that a governor moves within a range.
struct Clock {
    governor: String,
    min_mhz: u64,
    max_mhz: u64,
}

impl Clock {
    fn of_cpufreq(policy: &Folder) -> Option<Self> {
        Some(Self {
            governor: policy.text("scaling_governor")?,
            min_mhz: policy.number::<u64>("scaling_min_freq")? / 1000,
            max_mhz: policy.number::<u64>("scaling_max_freq")? / 1000,
        })
    }

    fn of_devfreq(node: &Folder) -> Option<Self> {
        Some(Self {
            governor: node.text("governor")?,
            min_mhz: node.number::<u64>("min_freq")? / 1_000_000,
            max_mhz: node.number::<u64>("max_freq")? / 1_000_000,
        })
    }

    /// `jetson_clocks` leaves the governor alone and raises the minimum to the maximum.
    fn is_held(&self) -> bool {
        self.min_mhz >= self.max_mhz || self.governor == "performance"
    }

    fn describe(&self) -> String {
        let Self { governor, min_mhz, max_mhz } = self;
        if self.is_held() {
            format!("held at {max_mhz} MHz, governor {governor}")
        } else {
            format!("moves from {min_mhz} to {max_mhz} MHz, governor {governor}")
        }
    }
}
