//! `latency`.

use serde_json::Value;

use crate::run::run;

const SMALL: &str = "--heads 2 --head-dim 16";

#[track_caller]
pub fn assert_percentiles_rise(report: &Value, prefix: &str) {
    let times_us = ["p50", "p99", "p999", "max"]
        .map(|name| report[format!("{prefix}{name}_us")].as_f64().unwrap());
    assert!(times_us[0] > 0.0 && times_us.is_sorted(), "{report}");
}

#[test]
fn the_json_has_what_scripts_rely_on() {
    let report = run(&format!("latency --device cpu {SMALL} --batch 3 --steps 50 --json")).json();
    assert_eq!(report["device"], "cpu");
    assert_eq!(report["steps"], 50);
    assert_eq!([&report["heads"], &report["head_dim"], &report["batch"]], [2, 16, 3]);
    assert_percentiles_rise(&report, "");
    assert!(report["output_error"].as_f64().unwrap() <= 1e-5);
    assert!(report.get("device_p50_us").is_none() && report.get("sms_used").is_none());
}

#[test]
fn the_counter_sees_the_set_up_allocate_and_the_steps_not() {
    let report = run(&format!("latency --device cpu {SMALL} --steps 50 --threads 2 --json")).json();
    assert!(report["setup_allocations"].as_u64().unwrap() > 0);
    assert_eq!(report["allocations"], 0);
}

#[test]
fn it_takes_all_cores_or_the_threads_asked_for_but_no_more_than_there_are_heads() {
    let threads = |options: &str| {
        run(&format!("--device cpu --head-dim 4 --steps 1 --json {options}")).json()["threads"]
            .take()
    };
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(threads("--heads 32"), cores.min(32));
    assert_eq!(threads("--heads 32 --threads 3"), 3);
    assert_eq!(threads("--heads 2 --threads 3"), 2);
}

#[test]
fn the_bare_command_times_32_heads_of_128() {
    let run = run("--device cpu --steps 2").exits(0);
    assert!(run.field("work").contains("32 heads of 128, batch 1"));
    assert_eq!(run.field("steps"), "2");
    assert!(run.field("round trip").starts_with("p50"));
}

#[test]
fn without_steps_the_run_ends_by_itself() {
    let report = run(&format!("--device cpu {SMALL} --json")).json();
    assert!((1..=10_000).contains(&report["steps"].as_u64().unwrap()));
}

#[test]
fn the_smallest_layer_passes_its_check_alone_and_in_the_largest_batch() {
    for batch in [1, 512] {
        run(&format!("--device cpu --heads 1 --head-dim 1 --steps 1 --batch {batch}")).exits(0);
    }
}

#[test]
fn sms_on_the_cpu_gets_a_notice() {
    run(&format!("--device cpu {SMALL} --steps 1 --sms 8")).exits(0).says("confines nothing");
}

#[test]
fn a_number_out_of_range_is_refused_with_its_option() {
    for option in ["--steps", "--heads", "--head-dim", "--batch", "--sms", "--threads"] {
        for value in ["0", "4294967297", "99999999999999999999999", "1.5"] {
            run(&format!("latency {option} {value}")).exits(2).says(option);
        }
    }
    run("latency --head-dim 257").exits(2).says("1..=256");
}

#[test]
#[cfg(target_os = "linux")]
fn a_state_larger_than_memory_is_refused() {
    use std::process::Command;

    use crate::run::{Run, command};

    // The state has 256 GiB. The limit keeps that too large on any machine.
    let largest = command("--device cpu --heads 1024 --head-dim 256 --batch 512");
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -v 4000000 && exec "$@""#, "sh"]);
    Run::of(limited.arg(largest.get_program()).args(largest.get_args())).refuses("GiB of memory");
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_reports_its_own_time_too_and_allocates_nothing() {
    let report = run("latency --device cuda --steps 200 --json").json();
    assert!(report["device"].as_str().unwrap().starts_with("cuda:0"));
    assert_eq!(report["allocations"], 0);
    assert_percentiles_rise(&report, "");
    assert_percentiles_rise(&report, "device_");
}

#[test]
#[ignore = "needs a GPU"]
fn sms_confines_the_work_on_a_gpu() {
    for batch in [1, 4] {
        let report =
            run(&format!("latency --device cuda --steps 50 --sms 8 --batch {batch} --json")).json();
        assert_eq!(report["sms_used"], 8);
    }
    run("latency --device cuda --sms 4096").refuses("4096");
}
