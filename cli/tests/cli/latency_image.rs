//! `latency IMAGE`.

use crate::images;
use crate::latency::assert_percentiles_rise;
use crate::run::{run, run_in};

#[test]
fn a_model_or_a_policy_is_timed_under_the_same_keys_and_allocates_nothing() {
    for folder in [images::seeded(16, &[]), images::seeded(0, &[]), images::policy()] {
        let report = run_in(&folder, "latency image --device cpu --steps 20 --json").json();
        assert_eq!(report["device"], "cpu");
        assert_eq!([&report["steps"], &report["allocations"], &report["batch"]], [20, 0, 1]);
        assert_percentiles_rise(&report, "");
    }
}

#[test]
fn the_digest_depends_on_the_image_and_not_on_how_it_runs() {
    let digest = |folder, flags| {
        let args = format!("latency image --device cpu --steps 1 --json {flags}");
        run_in(folder, &args).json()["digest"].take()
    };
    let (model, policy) = (images::seeded(16, &[]), images::policy());
    assert_eq!(digest(&model, ""), digest(&model, "--batch 3 --threads 3 --no-cpu-check"));
    assert_eq!(digest(&policy, ""), digest(&policy, "--batch 3 --threads 3"));
    assert_ne!(digest(&model, ""), digest(&policy, ""));
}

#[test]
fn any_number_of_steps_fits_at_any_context() {
    let folder = images::seeded(16, &[]);
    let run = run_in(&folder, "latency image --device cpu --context 40 --steps 300").exits(0);
    assert!(run.field("work").ends_with("context 40 to 168"));
    assert_eq!([run.field("steps"), run.field("allocations")], ["300", "0 while stepping"]);
    run_in(&images::policy(), "latency image --device cpu --context 40 --steps 1")
        .exits(0)
        .says("no cache");
}

#[test]
fn a_prompt_or_a_history_is_timed_to_its_first_result() {
    for folder in [images::seeded(16, &[]), images::seeded(0, &[]), images::policy()] {
        let args = "latency image --device cpu --steps 5 --prompt-tokens 200 --record --json";
        let report = run_in(&folder, args).json();
        assert_eq!(
            [&report["prompt_tokens"], &report["piece_tokens"], &report["allocations"]],
            [200, 32, 0]
        );
        let [median, max] =
            ["first_token_us", "first_token_max_us"].map(|key| report[key].as_f64().unwrap());
        assert!(0.0 < median && median <= max);

        let args =
            "latency image --device cpu --steps 5 --prompt-tokens 1 --piece-tokens 7 --batch 2";
        assert!(
            run_in(&folder, args)
                .exits(0)
                .field("first token")
                .contains("after 1 tokens in pieces of 7")
        );
    }
}

#[test]
fn a_model_that_fails_its_check_is_not_timed() {
    let run = run_in(&images::overflowing(), "latency image --device cpu").exits(1);
    assert_eq!(run.stdout, "");
}

#[test]
fn options_that_would_have_no_effect_are_refused() {
    run("latency image --heads 2").exits(2).says("--heads");
    run("latency --context 2").exits(2).says("IMAGE");
    run("latency --prompt-tokens 2").exits(2).says("IMAGE");
    run("latency image --prompt-tokens 0").exits(2).says("--prompt-tokens");
    run("latency image --piece-tokens 2").exits(2).says("--prompt-tokens");
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_has_the_bits_of_the_cpu_and_reports_its_own_time() {
    for folder in [images::seeded(16, &[]), images::policy()] {
        let report = run_in(
            &folder,
            "latency image --device cuda --steps 300 --sms 8 --prompt-tokens 70 --json",
        )
        .json();
        assert_eq!(report["allocations"], 0);
        assert!(report["sms_used"].as_u64().unwrap() <= 8);
        assert_percentiles_rise(&report, "device_");
    }
}
