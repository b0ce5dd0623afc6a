//! `latency` as the acceptance test of a control loop.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::images;
use crate::run::{Run, command, run, run_in};

const SMALL: &str = "latency --device cpu --heads 1 --head-dim 8";

#[test]
fn a_fixed_rate_takes_its_time_and_a_deadline_that_holds_passes() {
    let start = Instant::now();
    let report =
        run(&format!("{SMALL} --hz 100 --steps 31 --deadline-us 6e7 --record --json")).json();
    assert!(start.elapsed().as_millis() >= 300);
    let counts = ["steps", "misses", "longest_miss_run", "allocations"].map(|key| &report[key]);
    assert_eq!(counts, [31, 0, 0, 0]);
    assert_eq!([&report["hz"], &report["deadline_us"]], [100.0, 6e7]);
    assert!(report["startup_us"].as_f64().unwrap() > 0.0);
}

#[test]
fn misses_are_counted_and_printed_and_give_status_1() {
    let run = run(&format!("{SMALL} --steps 7 --idle 10ms,0.02 --deadline-us 0.001 --json"));
    let run = run.exits(1).says("9 of 9 steps missed");
    let report: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!([&report["steps"], &report["misses"], &report["longest_miss_run"]], [7, 9, 9]);
    assert_eq!([0, 1].map(|gap| &report["after_idle"][gap]["gap_s"]), [0.01, 0.02]);
}

#[test]
fn a_duration_ends_the_run() {
    let steps = &run(&format!("{SMALL} --hz 50 --duration 300ms --json")).json()["steps"];
    assert!((1..=15).contains(&steps.as_u64().unwrap()), "{steps}");
}

#[test]
fn an_interrupted_run_fails_with_its_results_so_far() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = command(&format!("{SMALL} --hz 100 --duration 1h --json --report page"));
    command.current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::null());
    let child = command.spawn().unwrap();
    // Bit 14 of the caught signals is SIGTERM.
    let catches = || {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let caught = status.split_once("SigCgt:").unwrap().1.split_whitespace().next().unwrap();
        u64::from_str_radix(caught, 16).unwrap() >> 14 & 1 == 1
    };
    let pause = || thread::sleep(Duration::from_millis(10));
    assert!((0..6000).inspect(|_| pause()).any(|_| catches()));
    pause();
    Command::new("sh").args(["-c", &format!("kill {}", child.id())]).status().unwrap();
    let output = child.wait_with_output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &report["interrupted"]), (Some(1), &true.into()));
    let page = fs::read_to_string(folder.path().join("page")).unwrap();
    assert!(page.contains("Failed:</b> the test was interrupted"));
}

#[test]
fn a_load_runs_meanwhile_and_its_allocations_do_not_count() {
    let folder = images::seeded(4, &[]);
    for load in ["--load", "--load-image image --load-launch-kib 64"] {
        let args = format!("latency image --device cpu --hz 100 --steps 60 --record --json {load}");
        let report = run_in(&folder, &args).json();
        assert!(report["load_steps"].as_u64().unwrap() > 0, "{report}");
        assert_eq!(report["allocations"], 0);
    }
    let run = run_in(&images::overflowing(), &format!("{SMALL} --load-image image"));
    assert_eq!(run.exits(1).says("the load").stdout, "");
}

#[test]
fn what_is_wrong_or_not_permitted_is_refused_at_once() {
    for (flags, cause) in [
        ("--hz 0", "the rate is 0"),
        ("--hz -3", "the rate is -3"),
        ("--deadline-us -1", "above 0"),
        ("--idle 1,x", "400ms"),
        ("--realtime 100", "1..=99"),
        ("--pin 5000", "cannot pin to CPU 5000"),
        ("--spin", "--hz"),
        ("--load --load-launch-kib 64", "--load-image"),
        ("--load-image nowhere", "nowhere"),
        ("--report nowhere/page.html", "nowhere"),
        ("--root nowhere", "nowhere"),
    ] {
        assert_eq!(run(&format!("{SMALL} --duration 1h {flags}")).exits(2).says(cause).stdout, "");
    }
    run_in(&images::policy(), "latency image --device cpu --report image").exits(2);
}

/// Whether they are permitted depends on the machine. Either way the command says which.
#[test]
fn real_time_priority_and_locked_memory_are_had_or_explained() {
    for (flag, words) in [("--realtime 5", "rtprio"), ("--lock-memory", "memlock")] {
        let run = run(&format!("{SMALL} --steps 5 {flag}"));
        match run.status {
            Some(0) => assert_ne!(run.field("conditions"), "back to back"),
            _ => drop(run.refuses(words)),
        }
    }
}

#[test]
fn the_page_stands_alone_and_keeps_a_boards_words_as_text() {
    let root = tempfile::tempdir().unwrap();
    let zone = root.path().join("sys/class/thermal/thermal_zone0");
    fs::create_dir_all(&zone).unwrap();
    fs::write(zone.join("type"), "<script>hot</script>").unwrap();
    fs::write(zone.join("temp"), "61000").unwrap();
    for steps in [1, 300] {
        let args =
            format!("{SMALL} --steps {steps} --deadline-us 0.001 --root . --report page.html");
        let run = Run::of(command(&args).current_dir(&root)).exits(1);
        assert_eq!(run.field("sensor"), "<script>hot</script>: 61 to 61 °C");

        let page = fs::read_to_string(root.path().join("page.html")).unwrap();
        for words in [
            "Failed",
            "Percentiles",
            "Timeline",
            "Temperatures",
            "memlock_limit",
            "&lt;script&gt;hot",
        ] {
            assert!(page.contains(words), "no {words} in {page}");
        }
        assert_eq!(page.matches("<svg").count(), 3);
        assert!(
            !["<script", "src=", "href=", "NaN"].iter().any(|words| page.contains(words)),
            "{page}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_steps_in_either_mode_under_a_load() {
    for flags in ["--mode resident --record --idle 50ms", "--stream-priority 1 --hz 1000"] {
        let report =
            run(&format!("latency --device cuda --steps 300 --load --json {flags}")).json();
        assert_eq!([&report["steps"], &report["allocations"]], [300, 0]);
        assert!(report["load_steps"].as_u64().unwrap() > 0);
    }
}
