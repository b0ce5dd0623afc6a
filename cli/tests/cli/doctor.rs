//! `doctor`, on folders that imitate the files of each JetPack.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::run::{run, run_in, run_without_gpu};

const ORIN_GPU: &str = "sys/class/devfreq/17000000.gpu";
const CPU_POLICY: &str = "sys/devices/system/cpu/cpufreq/policy0";
const DEEP_SLEEP: &str = "sys/devices/system/cpu/cpu0/cpuidle/state1";
const EMC_DEBUG: &str = "sys/kernel/debug/bpmp/debug/clk/emc";

struct Machine(TempDir);

impl Machine {
    fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// An Orin Nano on JetPack 6, with nothing tuned.
    fn orin() -> Self {
        Self::empty()
            .files(
                "sys/firmware/devicetree/base",
                &[
                    ("model", "NVIDIA Jetson Orin Nano Developer Kit\0"),
                    ("compatible", "nvidia,p3767-0005\0nvidia,tegra234\0"),
                ],
            )
            .release(
                "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n# KERNEL_VARIANT: oot\n",
            )
            .power_modes("pmode:0000", &["15W", "25W", "MAXN_SUPER"])
            .devfreq(ORIN_GPU, "306000000", "612000000")
            .files(
                ORIN_GPU,
                &[("device/railgate_enable", "1\n"), ("device/railgate_delay", "500\n")],
            )
            .files(
                CPU_POLICY,
                &[
                    ("scaling_governor", "schedutil\n"),
                    ("scaling_min_freq", "729600\n"),
                    ("scaling_max_freq", "1497600\n"),
                ],
            )
            .files(DEEP_SLEEP, &[("name", "c7\n"), ("latency", "5000\n"), ("disable", "0\n")])
            .files(EMC_DEBUG, &[("rate", "2133000000\n"), ("mrq_rate_locked", "0\n")])
            .files(
                "sys/class/thermal/thermal_zone0",
                &[("type", "cpu-thermal\n"), ("temp", "48500\n")],
            )
            .files(
                "sys/class/thermal/thermal_zone1",
                &[("type", "tj-thermal\n"), ("temp", "51200\n")],
            )
            .files(
                "sys/class/thermal/cooling_device0",
                &[("type", "pwm-fan\n"), ("cur_state", "2\n")],
            )
            .files("sys/class/hwmon/hwmon3", &[("name", "soctherm_oc\n"), ("oc3_event_cnt", "0\n")])
            .files(
                "proc",
                &[
                    (
                        "meminfo",
                        "SwapCached: 0 kB\nSwapTotal:  4194304 kB\nSwapFree:  4193280 kB\n",
                    ),
                    ("sys/kernel/osrelease", "5.15.148-tegra\n"),
                ],
            )
            .limits("0", "65536")
    }

    fn files(self, folder: &str, files: &[(&str, &str)]) -> Self {
        for (name, text) in files {
            let path = self.0.path().join(folder).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        self
    }

    fn release(self, text: &str) -> Self {
        self.files("etc", &[("nv_tegra_release", text)])
    }

    /// Numbers the modes from 0, below a commented-out one that must not count.
    fn power_modes(self, status: &str, names: &[&str]) -> Self {
        let mut conf = String::from("# < POWER_MODEL ID=9 NAME=MAXN >\n");
        for (id, name) in names.iter().enumerate() {
            conf += &format!("< POWER_MODEL ID={id} NAME={name} >\nGPU MAX_FREQ -1\n");
        }
        self.files("", &[("var/lib/nvpmodel/status", status), ("etc/nvpmodel.conf", &conf)])
    }

    fn devfreq(self, node: &str, min_hz: &str, max_hz: &str) -> Self {
        self.files(
            node,
            &[("governor", "nvhost_podgov\n"), ("min_freq", min_hz), ("max_freq", max_hz)],
        )
    }

    fn limits(self, priority: &str, locked_bytes: &str) -> Self {
        let limits = format!(
            "Max locked memory         {locked_bytes}   unlimited   bytes\n\
             Max realtime priority     {priority}   99\n"
        );
        self.files("proc/self", &[("limits", &limits)])
    }

    fn findings(&self) -> Vec<Value> {
        let report = run_in(&self.0, "doctor --device cpu --root . --json").json();
        assert_eq!(report["device"], "cpu");
        report["findings"].as_array().unwrap().clone()
    }

    /// Asserts a topic's status, and that its value or advice holds `words`.
    #[track_caller]
    fn finds(&self, topic: &str, status: &str, words: &str) -> &Self {
        let findings = self.findings();
        let finding = findings.iter().find(|finding| finding["topic"] == topic).expect(topic);
        assert_eq!(finding["status"], status, "{finding}");
        assert!(format!("{} {}", finding["value"], finding["advice"]).contains(words), "{finding}");
        self
    }
}

#[test]
fn an_untuned_orin_is_told_what_to_change() {
    Machine::orin()
        .finds("board", "ok", "Orin Nano Developer Kit\"")
        .finds("jetpack", "ok", "L4T 36.4.3, JetPack 6")
        .finds("kernel", "ok", "5.15.148-tegra, without PREEMPT_RT")
        .finds("power_mode", "change", "sudo nvpmodel -m 2")
        .finds("cpu_clock", "change", "729 to 1497 MHz")
        .finds("cpu_idle", "change", "5000 µs")
        .finds("gpu_clock", "change", "306 to 612 MHz")
        .finds("emc_clock", "change", "2133 MHz")
        .finds("rail_gating", "change", "500 ms")
        .finds("thermal", "ok", "51.2 °C")
        .finds("swap", "change", "4.0 GiB, with 1.0 MiB in use")
        .finds("realtime_limit", "change", "rtprio")
        .finds("memlock_limit", "change", "64.0 KiB");
}

#[test]
fn advice_that_mends_several_topics_is_printed_once() {
    let run = run_in(&Machine::orin().0, "doctor --device cpu --root .").exits(0);
    assert_eq!(run.field("power_mode"), "15W (mode 0)");
    assert_eq!(run.stdout.matches("sudo jetson_clocks").count(), 1);
}

#[test]
fn a_tuned_orin_has_nothing_to_change() {
    let machine = Machine::orin()
        .files("var/lib/nvpmodel", &[("status", "pmode:0002")])
        .files(ORIN_GPU, &[("min_freq", "612000000"), ("device/railgate_enable", "0")])
        .files(CPU_POLICY, &[("scaling_min_freq", "1497600")])
        .files(DEEP_SLEEP, &[("disable", "1")])
        .files(EMC_DEBUG, &[("mrq_rate_locked", "1")])
        .files("proc", &[("meminfo", "SwapTotal: 0 kB\nSwapFree: 0 kB\n")])
        .limits("95", "unlimited");
    for finding in machine.findings() {
        let needs_driver = finding["topic"] == "driver" || finding["topic"] == "gpu";
        assert_eq!(finding["status"], if needs_driver { "unknown" } else { "ok" }, "{finding}");
        assert!(finding["advice"].is_null());
    }
}

#[test]
fn jetpack_5_is_read_under_its_own_names_and_without_root() {
    for gpu in ["17000000.gv11b", "17000000.ga10b"] {
        Machine::empty()
            .release("# R35 (release), REVISION: 4.1, GCID: 1, BOARD: t186ref")
            .power_modes(
                "pmode:0002 fmode:quiet",
                &["MODE_15W_2CORE", "MODE_20W_6CORE", "MODE_10W_DESKTOP"],
            )
            .devfreq("sys/class/devfreq/15340000.vic", "1000000", "1000000")
            .devfreq(&format!("sys/class/devfreq/{gpu}"), "114750000", "510000000")
            .finds("jetpack", "ok", "JetPack 5")
            .finds("power_mode", "change", "nvpmodel -m 1")
            .finds("gpu_clock", "change", "114 to 510 MHz")
            .finds("emc_clock", "unknown", "root");
    }
}

#[test]
fn thor_is_read_under_its_own_names() {
    Machine::empty()
        .release("# R38 (release), REVISION: 2.1, GCID: 1, BOARD: generic")
        .power_modes("pmode:0000", &["MAXN", "120W"])
        .devfreq("sys/class/devfreq/gpu-gpc-0", "1575000000", "1575000000")
        .devfreq("sys/class/devfreq/gpu-nvd-0", "315000000", "1692000000")
        .devfreq("sys/class/devfreq/bwmgr", "665600000", "4266000000")
        .finds("jetpack", "ok", "JetPack 7")
        .finds("power_mode", "ok", "MAXN")
        .finds("gpu_clock", "ok", "held at 1575 MHz")
        .finds("emc_clock", "change", "665 to 4266 MHz");
}

#[test]
fn a_release_that_is_too_old_or_unknown_is_not_taken_for_a_supported_one() {
    let release = |major| Machine::empty().release(&format!("# R{major} (release), REVISION: 7.1"));
    release(32).finds("jetpack", "change", "JetPack 5 or later");
    release(45).finds("jetpack", "ok", "does not know");
}

#[test]
fn throttling_by_heat_and_by_current_is_reported() {
    Machine::orin()
        .files(
            "sys/class/thermal/cooling_device1",
            &[("type", "devfreq-17000000.gpu"), ("cur_state", "3")],
        )
        .files("sys/class/hwmon/hwmon3", &[("oc3_event_cnt", "379")])
        .finds("thermal", "change", "throttled by devfreq-17000000.gpu")
        .finds("over_current", "change", "379");
}

#[test]
fn capabilities_lift_the_limits() {
    let with =
        |mask| Machine::orin().files("proc/self", &[("status", &format!("CapEff:\t{mask}\n"))]);
    with("0000000000800000").finds("realtime_limit", "ok", "any").finds(
        "memlock_limit",
        "change",
        "",
    );
    with("0000000000004000").finds("realtime_limit", "change", "").finds(
        "memlock_limit",
        "ok",
        "any",
    );
}

#[test]
fn another_machine_gets_no_jetson_advice() {
    let machine = Machine::empty().files(
        CPU_POLICY,
        &[
            ("scaling_governor", "powersave"),
            ("scaling_min_freq", "400000"),
            ("scaling_max_freq", "4700000"),
        ],
    );
    machine.finds("board", "ok", "not a Jetson").finds("cpu_clock", "change", "cpupower");
    assert!(machine.findings().iter().all(|finding| finding["topic"] != "power_mode"));
}

#[test]
fn files_that_make_no_sense_are_unknown_and_stay_text() {
    let machine = Machine::orin()
        .release("\u{1}\u{2}")
        .files("sys/firmware/devicetree/base", &[("model", "Orin\x1b[2J\nswap")])
        .files(
            "",
            &[
                ("var/lib/nvpmodel/status", "pmode:"),
                ("proc/meminfo", "SwapTotal: 18446744073709551615 kB\nSwapFree: 0 kB"),
            ],
        )
        .files(ORIN_GPU, &[("max_freq", "-1")]);
    for topic in ["jetpack", "power_mode", "swap", "gpu_clock"] {
        machine.finds(topic, "unknown", "");
    }
    assert_eq!(
        run_in(&machine.0, "doctor --device cpu --root .").field("board"),
        r"Orin\u{1b}[2J\nswap"
    );
}

#[test]
fn it_runs_on_this_machine_without_a_gpu_and_gives_the_drivers_reason() {
    let run = run_without_gpu("doctor").exits(0);
    assert_eq!(run.field("device"), "cpu");
    let reason = run.field("driver").strip_prefix("unknown: ").unwrap();
    assert!(run.stderr.contains(reason));
}

#[test]
fn a_root_that_is_no_folder_is_refused() {
    run_in(&Machine::empty().0, "doctor --root absent").refuses("absent is not a folder");
}

#[test]
#[ignore = "needs a GPU"]
fn it_describes_the_driver_and_the_gpu() {
    let run = run("doctor --device cuda").exits(0);
    assert!(run.field("driver").starts_with("CUDA "));
    assert!(run.field("gpu").contains(" SMs"));
}
