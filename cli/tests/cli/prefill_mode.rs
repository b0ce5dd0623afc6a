//! `--prefill-mode`, in each command that has it.

use std::fs;

use deltastep::{Capacity, Image, ModelOptions, PrefillMode};

use crate::case_file::{KDA, replay};
use crate::images;
use crate::run::{Run, run, run_in};

/// Asserts that one line, and no more, tells of the fall-back.
#[track_caller]
fn fell_back(run: Run) -> Run {
    let run = run.exits(0).says("runs in the exact mode: the fast mode needs a GPU's tensor cores");
    assert_eq!(run.stderr.matches("exact mode").count(), 1, "{run:#?}");
    run
}

#[test]
fn the_cpu_runs_the_exact_mode_and_says_so() {
    let folder = images::reciter(&["a", "o", "k"], 0);
    let in_mode = |args| run_in(&folder, &format!("{args} --device cpu --prefill-mode fast"));
    assert_eq!(fell_back(in_mode("run image --raw --prompt xa --max-tokens 2")).stdout, "ok\n");
    in_mode("run image --tokens 1,2").exits(0).says("the results are exact");
    let report = fell_back(in_mode("latency image --steps 1 --prompt-tokens 3 --json")).json();
    assert_eq!((&report["prefill_mode"], &report["redone_tokens"]), (&"exact".into(), &0.into()));

    let case = fell_back(replay(KDA, "--device cpu --prefill --prefill-mode fast"));
    let exact = replay(KDA, "--device cpu --prefill --prefill-mode exact");
    assert_eq!((case.stdout, &*exact.stderr), (exact.stdout, ""));
}

#[test]
fn inspect_gives_the_memory_for_the_mode() {
    let folder = images::seeded(16, &[]);
    let bytes = fs::read(folder.path().join("image")).unwrap();
    let image = Image::open(&bytes[..]).unwrap();
    let capacity = Capacity::ONE.with_prefill(64).with_prefill_mode(PrefillMode::Fast);
    let footprint =
        image.footprint(ModelOptions::new(capacity), &mut vec![0; image.planning_bytes()]);
    let args = "inspect image --device cpu --json --piece-tokens 64 --prefill-mode fast";
    assert_eq!(
        run_in(&folder, args).json()["memory"]["device_bytes"],
        footprint.unwrap().device_bytes
    );
}

#[test]
fn it_needs_a_prefill_and_a_known_name() {
    run("latency image --prefill-mode fast").exits(2).says("--prompt-tokens");
    run("inspect image --prefill-mode fast").exits(2).says("--piece-tokens");
    run("replay case --prefill-mode fast").exits(2).says("--prefill\n");
    run("run image --prompt a --prefill-mode quick").exits(2).says("exact, fast");
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_runs_the_fast_mode_within_its_tolerance() {
    for folder in [images::seeded(16, &[]), images::policy()] {
        let args =
            "latency image --device cuda --steps 5 --prompt-tokens 130 --prefill-mode fast --json";
        let report = run_in(&folder, args).json();
        assert_eq!(report["prefill_mode"], "fast");
        assert_eq!([&report["redone_tokens"], &report["allocations"]], [0, 0]);
    }
    let case = replay(KDA, "--device cuda --prefill --prefill-mode fast").exits(0);
    assert!(
        case.field("output").ends_with("tolerance 1e-2") && case.stderr.is_empty(),
        "{case:#?}"
    );
}
