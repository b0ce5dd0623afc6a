//! `profile`.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use crate::images;
use crate::run::run_in;

fn rows<'v>(report: &'v Value, key: &str) -> &'v [Value] {
    report[key].as_array().unwrap()
}

fn bytes_of(report: &Value, op: &str) -> u64 {
    let own = rows(report, "ops").iter().filter(|row| row["op"].as_str().unwrap().starts_with(op));
    own.map(|row| row["bytes"].as_u64().unwrap()).sum()
}

fn assert_figures_add_up(report: &Value) {
    for key in ["ops", "stages"] {
        let bytes = rows(report, key).iter().map(|row| row["bytes"].as_u64().unwrap());
        assert_eq!(report["bytes"], bytes.sum::<u64>(), "{key}");
    }
    let number = |key: &str| report[key].as_f64().unwrap();
    let stages: f64 =
        rows(report, "stages").iter().map(|row| row["time_us"].as_f64().unwrap()).sum();
    assert!((stages / number("time_us") - 1.0).abs() < 1e-6, "{report:#}");
    let share = number("bytes") / number("time_us") / number("limit_bytes_per_us");
    assert!((share / number("share_of_limit") - 1.0).abs() < 1e-6, "{report:#}");
}

/// Perfetto drops slices that overlap on a track without nesting.
fn assert_trace_is_sound(trace: &[u8], report: &Value) {
    let trace: Value = serde_json::from_slice(trace).unwrap();
    let (mut ends_ns, mut ops) = (BTreeMap::new(), 0);
    for slice in rows(&trace, "traceEvents").iter().filter(|event| event["ph"] == "X") {
        let [start_ns, ns] = ["ts", "dur"].map(|key| (slice[key].as_f64().unwrap() * 1e3).round());
        let last_ns = ends_ns.insert(slice["tid"].as_u64().unwrap(), start_ns + ns);
        assert!(last_ns.unwrap_or(0.0) <= start_ns, "{slice}");
        ops += u64::from(slice["cat"] == "op");
    }
    let blocks = rows(report, "ops").iter().map(|row| row["blocks"].as_u64().unwrap());
    assert_eq!(ops, blocks.sum::<u64>());
}

fn profile_one_step(device: &str) {
    for folder in [images::seeded(16, &[]), images::policy()] {
        let args = format!("profile image --device {device} --steps 1 --trace out.json --json");
        let report = run_in(&folder, &args).json();
        assert_figures_add_up(&report);
        assert_trace_is_sound(&fs::read(folder.path().join("out.json")).unwrap(), &report);
    }
}

#[test]
fn the_figures_add_up_and_the_trace_has_every_block() {
    profile_one_step("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn so_they_do_on_a_gpu() {
    profile_one_step("cuda");
}

#[test]
fn an_op_has_the_bytes_that_it_needs() {
    let folder = images::seeded(16, &[]);
    let [near, far] = [10, 50].map(|context| {
        run_in(&folder, &format!("profile image --device cpu --context {context} --json")).json()
    });
    // One row of the table, and a key and a value of 16 for each token. All are f32.
    assert_eq!(bytes_of(&near, "embed"), 32 * 4);
    assert_eq!(bytes_of(&far, "attention") - bytes_of(&near, "attention"), 40 * 2 * 16 * 4);
    assert_eq!(bytes_of(&far, "linear"), bytes_of(&near, "linear"));
}

#[test]
fn the_table_names_the_device_the_limit_and_each_op() {
    let run = run_in(&images::seeded(16, &[]), "profile image --device cpu --sms 8").exits(0);
    assert_eq!(run.field("device"), "cpu");
    assert!(run.field("limit").contains("GB/s") && run.field("step").ends_with("of the limit"));
    assert!(run.stdout.contains("attention"), "{}", run.stdout);
    run.says("--sms changes nothing");
}

#[test]
fn bad_input_is_refused_and_nothing_is_lost() {
    let folder = images::seeded(16, &[]);
    let image = fs::read(folder.path().join("image")).unwrap();
    run_in(&folder, "profile missing --device cpu").refuses("missing");
    run_in(&folder, "profile image --device cpu --steps 0").exits(2).says("--steps");
    run_in(&folder, "profile image --device cpu --trace image").exits(2);
    run_in(&folder, "profile image --device cpu --trace no/folder").refuses("no/folder");
    assert_eq!(images::listing(&folder), ["image"]);
    assert_eq!(fs::read(folder.path().join("image")).unwrap(), image);

    let folder = images::overflowing();
    run_in(&folder, "profile image --device cpu --trace out.json").exits(1);
    assert_eq!(images::listing(&folder), ["image"]);
}
