//! `replay` on cases that are well formed.

use deltastep_reference::Rng;
use deltastep_reference::delta::{self, Config, Inputs, Rule, State, Weights};
use safetensors::Dtype;

use crate::case_file::{CaseFile, GDN, KDA, replay};
use crate::run::Run;

#[track_caller]
fn assert_matches(run: Run) -> Run {
    let run = run.exits(0);
    assert!(
        run.field("output").starts_with("ok") && run.field("state").starts_with("ok"),
        "{run:#?}"
    );
    run
}

/// A case of three tokens whose expected tensors come from the f64 reference.
fn from_reference(config: Config, edit: impl FnOnce(&mut Weights)) -> CaseFile {
    let mut rng = Rng::new(5);
    let mut weights = Weights::seeded(&config, &mut rng);
    weights.gate_bias = None;
    edit(&mut weights);
    let tokens: Vec<_> = (0..3).map(|_| Inputs::seeded(&config, &mut rng)).collect();
    let mut state = State::zero(&config);
    let output: Vec<_> =
        tokens.iter().flat_map(|token| delta::step(&config, &weights, token, &mut state)).collect();

    let narrowed = |values: &[f64]| values.iter().map(|&x| x as f32).collect::<Vec<_>>();
    let Config { key_heads: hk, value_heads: h, key_dim: k, value_dim: v, taps: w, .. } = config;
    let (t, c, inputs) = (tokens.len(), config.channels(), Inputs::concat(&tokens));
    let (op, g_shape) = match config.rule {
        Rule::Gdn => ("gdn", vec![t, h]),
        _ => ("kda", vec![t, h, k]),
    };
    let mut case = CaseFile::default()
        .with_metadata("op", op)
        .with("q", &[t, hk, k], &inputs.q)
        .with("k", &[t, hk, k], &inputs.k)
        .with("v", &[t, h, v], &inputs.v)
        .with("z", &[t, h, v], &inputs.z.unwrap())
        .with("g", &g_shape, &inputs.g)
        .with("beta", &[t, h], &inputs.beta)
        .with("conv_weight", &[c, w], &weights.conv_weight.unwrap())
        .with("a_log", &[h], &weights.a_log)
        .with("norm_weight", &[v], &weights.norm_weight)
        .with("expected_output", &[t, h, v], &narrowed(&output))
        .with("expected_state", &[h, k, v], &narrowed(&state.recurrent));
    if let Some(conv_bias) = weights.conv_bias {
        case = case.with("conv_bias", &[c], &conv_bias);
    }
    if let Some(dt_bias) = weights.dt_bias {
        case = case.with("dt_bias", &g_shape[1..], &dt_bias);
    }
    case
}

#[test]
fn both_samples_match_their_expected_tensors() {
    for sample in [KDA, GDN] {
        let run = assert_matches(replay(sample, "--device cpu"));
        assert_eq!(run.field("device"), "cpu");
        assert_eq!(run.stderr, "");
    }
}

#[test]
fn a_prefill_has_the_digest_of_stepping() {
    for sample in [KDA, GDN] {
        let prefilled = assert_matches(replay(sample, "--device cpu --prefill"));
        assert_eq!(prefilled.field("digest"), replay(sample, "--device cpu").field("digest"));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn both_samples_match_on_the_gpu_with_the_bits_of_the_cpu() {
    for sample in [KDA, GDN] {
        let gpu = assert_matches(replay(sample, "--device cuda"));
        assert!(gpu.field("device").starts_with("cuda:0"));
        assert_eq!(gpu.field("digest"), replay(sample, "--device cpu").field("digest"));
    }
}

#[test]
fn any_mix_of_types_at_any_alignment_gives_the_same_bits() {
    // Multiples of 1/16 up to 8 are exact in all three types.
    let mut case = CaseFile::gdn().without("expected_output").without("expected_state");
    for value in case.tensors.values_mut().flat_map(|tensor| &mut tensor.values) {
        *value = (value.clamp(-8.0, 8.0) * 16.0).round() / 16.0;
    }
    let in_f32 = case.results();
    for shift in 0..3 {
        let dtypes = [Dtype::F32, Dtype::BF16, Dtype::F16].into_iter().cycle().skip(shift);
        case.tensors.values_mut().zip(dtypes).for_each(|(tensor, dtype)| tensor.dtype = dtype);
        assert!(case.results() == in_f32, "shift {shift}");
    }
}

#[test]
fn each_bias_may_be_there_or_not() {
    for config in [Config::kda(2, 5), Config::gdn(4, 6).with_key_heads(2).with_value_dim(3)] {
        assert_matches(from_reference(config, |_| {}).replay());
        assert_matches(from_reference(config, |weights| weights.conv_bias = None).replay());
        assert_matches(from_reference(config, |weights| weights.dt_bias = None).replay());
    }
}

#[test]
fn one_tap_has_an_empty_convolution_state() {
    let case = from_reference(Config::kda(2, 5).with_taps(1), |_| {});
    assert_eq!(case.results().tensors["conv_state"].shape, [30, 0]);
    assert_matches(case.with("conv_state", &[30, 0], &[]).replay());
}

#[test]
fn the_metadata_sets_the_lower_bound_and_the_epsilon() {
    let config = Config::kda(2, 8);
    let options = [
        (config.with_lower_bound(-5.0), "lower_bound", "-5"),
        (config.with_norm_eps(0.01), "norm_eps", "1e-02"),
    ];
    for (config, key, value) in options {
        let case = from_reference(config, |_| {});
        case.replay().exits(1);
        assert_matches(case.with_metadata(key, value).replay());
    }
}

#[test]
fn unknown_metadata_gets_a_notice() {
    CaseFile::gdn().with_metadata("eps", "1").replay().exits(0).says("`eps` has no effect");
}

#[test]
fn no_tokens_leave_the_state_as_it_was() {
    let case = CaseFile::gdn().tokens(0..0).without("expected_state");
    let results = case.results();
    assert_eq!(results.tensors["output"].shape, [0, 4, 64]);
    assert!(results.tensors["state"] == case.tensors["state"]);
    assert!(results.tensors["conv_state"] == case.tensors["conv_state"]);
}

#[test]
fn a_case_without_expected_tensors_does_not_claim_a_match() {
    let run = CaseFile::gdn().without("expected_output").replay().exits(0);
    assert!(run.field("output").starts_with("not compared"));
}

#[test]
fn an_error_above_the_tolerance_fails_until_the_tolerance_is_raised() {
    for name in ["expected_output", "expected_state"] {
        let case = CaseFile::gdn()
            .edit(name, |tensor| tensor.values.iter_mut().for_each(|x| *x *= 1.0002));
        case.replay().exits(1).says(name);
        assert_matches(replay(&case.bytes(), "--device cpu --tolerance 3e-4"));
    }
}

#[test]
fn an_expected_value_that_is_not_finite_never_passes() {
    for name in ["expected_output", "expected_state"] {
        for value in [f32::NAN, f32::INFINITY] {
            let case = CaseFile::gdn().edit(name, |tensor| tensor.values[7] = value);
            replay(&case.bytes(), "--device cpu --tolerance 1e300").exits(1).says(name);
        }
    }
}

fn a_token_that_is_not_finite_is_named(device: &str) {
    for name in ["q", "k", "v", "z", "g", "beta"] {
        for value in [f32::NAN, f32::NEG_INFINITY] {
            let case = CaseFile::gdn().edit(name, |tensor| {
                let width = tensor.values.len() / tensor.shape[0];
                tensor.values[5 * width + 1] = value;
            });
            replay(&case.bytes(), device).exits(1).says("token 5 ").says(&format!("`{name}`"));
        }
    }
}

#[test]
fn a_token_that_is_not_finite_is_named_on_the_cpu() {
    a_token_that_is_not_finite_is_named("--device cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn a_token_that_is_not_finite_is_named_on_the_gpu() {
    a_token_that_is_not_finite_is_named("--device cuda");
}
