//! The recipe of docs/policies.md, with the files that its Python wrote.

use tempfile::TempDir;

use super::{Desk, marked};
use crate::run::{Run, run_in};

const PAGE: &str = include_str!("../../../../docs/policies.md");

macro_rules! saved {
    ($name:literal) => {
        include_bytes!(concat!("../../../../tests/fixtures/policies/manual/", $name))
    };
}

fn block(language: &str) -> &'static str {
    PAGE.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

/// Runs the page's three commands as they stand, on this device.
fn follow(device: &str) -> (Desk, [Run; 3]) {
    let desk = Desk(TempDir::new().unwrap());
    desk.write("walker/policy.json", block("json"));
    desk.write("walker/model.safetensors", saved!("walker/model.safetensors"));
    desk.write("rollout.safetensors", saved!("rollout.safetensors"));
    let runs = block("sh").lines().map(|line| {
        let args = line.strip_prefix("deltastep ").unwrap().split('#').next().unwrap();
        run_in(&desk.0, &format!("{args} --device {device}")).exits(0)
    });
    let runs = runs.collect::<Vec<_>>().try_into().unwrap();
    (desk, runs)
}

#[test]
fn the_recipe_works_and_gives_pytorchs_actions() {
    let (desk, [pack, _, selftest]) = follow("cpu");
    assert_eq!(marked(&pack, "ok "), ["action"]);
    assert_eq!(pack.field("rollout"), "2 sequences of 50 steps; 32 steps are embedded");
    assert!(selftest.stdout.ends_with("all 32 steps match the rollout\n"), "{selftest:#?}");

    let (written, rollout) =
        (desk.floats("actions.safetensors"), desk.floats("rollout.safetensors"));
    assert!(written.keys().eq(["action"]));
    let ((shape, actual), (_, expected)) = (&written["action"], &rollout["action"]);
    assert_eq!(shape, &[2, 50, 6]);
    assert!(actual.iter().zip(expected).all(|(actual, it)| (actual - it).abs() < 1e-5));
    assert!(actual.contains(&0.5) && actual.contains(&-0.5), "the clamp must take part");
}

#[test]
fn its_residual_block_becomes_one_record() {
    let bytes = follow("cpu").0.read("walker.dstep").unwrap();
    let image = deltastep::Image::open(&bytes[..]).unwrap();
    let kinds: Vec<_> = image.format().records().map(|it| it.unwrap().layer.kind()).collect();
    assert_eq!(kinds[4..8], ["linear", "activation", "kda", "linear"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_gives_the_cpus_bits() {
    let ((on_cpu, _), (on_gpu, [.., selftest])) = (follow("cpu"), follow("cuda"));
    assert!(selftest.stdout.contains("and the CPU's bits"), "{selftest:#?}");
    for file in ["walker.dstep", "actions.safetensors"] {
        assert!(on_cpu.read(file) == on_gpu.read(file), "{file}");
    }
}
