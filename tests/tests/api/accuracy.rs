//! Outputs and state against the f64 reference.

use deltastep::{Device, Dtype};
use deltastep_reference::Rng;
use deltastep_reference::delta::{Config, Gate};
use deltastep_tests::shapes::{self, EACH_KERNEL, HEAD_DIMS};
use deltastep_tests::{DTYPES, Run, Token, Values, assert_same_bits, test_on};

test_on!([cpu, gpu, older_images]:
    tuned_heads_match_with_any_taps,
    every_rule_matches_with_every_gate,
    sizes_at_the_edges_match,
    random_shapes_match,
    key_heads_are_shared_in_any_ratio,
);
test_on!([cpu, stand_in, gpu, older_images, unmapped]:
    each_input_type_matches,
    a_narrow_output_is_the_f32_one_rounded,
);

/// More than the longest window, so that its oldest plane is both written and read.
const STEPS: usize = 9;

#[track_caller]
fn assert_accurate(device: &Device, config: Config, rng: &mut Rng) {
    let run = Run::seeded(config, 2, STEPS, rng);
    run.assert_accurate(&run.on(device));
}

/// Above four taps, these heads go to the general kernel.
fn tuned_heads_match_with_any_taps(device: &Device) {
    let rng = &mut Rng::new(1);
    for dim in [128, 64] {
        for taps in 0..=8 {
            assert_accurate(device, shapes::with_random_options(dim, dim, taps, rng), rng);
        }
    }
}

fn every_rule_matches_with_every_gate(device: &Device) {
    let rng = &mut Rng::new(2);
    for dim in HEAD_DIMS {
        let kda = Config::kda(2, dim);
        for rule in [kda, kda.with_lower_bound(-5.0), Config::gdn(2, dim)] {
            for gate in [Gate::None, Gate::Sigmoid, Gate::Silu] {
                assert_accurate(device, rule.with_gate(gate), rng);
            }
            assert_accurate(device, rule.with_negative_eigenvalues(), rng);
        }
    }
}

fn sizes_at_the_edges_match(device: &Device) {
    let rng = &mut Rng::new(3);
    let square = [1, 3, 48, 63, 65, 96, 127, 129, 192, 255, 256].map(|dim| (dim, dim));
    let oblong = [(1, 512), (256, 1), (64, 128), (128, 64), (96, 192), (5, 511), (256, 512)];
    for (i, (key_dim, value_dim)) in square.into_iter().chain(oblong).enumerate() {
        assert_accurate(device, shapes::with_random_options(key_dim, value_dim, i % 9, rng), rng);
    }
}

fn random_shapes_match(device: &Device) {
    let rng = &mut Rng::new(4);
    for _ in 0..if device.gpu().is_some() { 32 } else { 300 } {
        assert_accurate(device, shapes::random(rng), rng);
    }
}

fn key_heads_are_shared_in_any_ratio(device: &Device) {
    let rng = &mut Rng::new(5);
    for (heads, key_heads, dim) in [(32, 16, 128), (7, 1, 64), (15, 3, 20), (21, 7, 9)] {
        assert_accurate(device, Config::gdn(heads, dim).with_key_heads(key_heads), rng);
    }
}

fn each_input_type_matches(device: &Device) {
    let rng = &mut Rng::new(6);
    for config in EACH_KERNEL {
        let mut run = Run::seeded(config, 2, 1, rng);
        // Each input meets each type, and the mix changes from step to step.
        let mixes =
            (0..STEPS).map(|step| std::array::from_fn(|i| DTYPES[(step + step / 3 * i) % 3]));
        run.tokens = mixes.map(|dtypes| Token::seeded(&config, 2, dtypes, rng)).collect();
        run.assert_accurate(&run.on(device));
    }
}

fn a_narrow_output_is_the_f32_one_rounded(device: &Device) {
    let rng = &mut Rng::new(7);
    for config in EACH_KERNEL {
        let mut run = Run::seeded(config, 3, STEPS, rng);
        run.layer = run.layer.with_dtypes([Dtype::F32; 6]);
        // Some columns are subnormal in f16, and some in bf16.
        let scales = [1.0, 1e-6, 100.0, 1e-39].into_iter().cycle();
        run.layer.weights.norm_weight.iter_mut().zip(scales).for_each(|(x, scale)| *x *= scale);
        let mut rig = run.rig(device);
        let wide = run.play(&mut rig);
        assert_eq!(wide.failed, []);

        for dtype in [Dtype::Bf16, Dtype::F16] {
            run.output = dtype;
            let narrow = run.play(&mut rig);
            for (narrow, wide) in narrow.outputs.iter().zip(&wide.outputs) {
                assert_same_bits(narrow, &Values::new(wide, dtype).widened(), &run);
            }
            narrow.ends[0].assert_same_bits(&wide.ends[0], &run);
        }
    }
}
