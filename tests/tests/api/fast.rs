//! The delta rule in chunks against stepping, and its way back to the exact mode.

use deltastep::{Capacity, Device, Dtype, Error, Prefill, PrefillMode};
use deltastep_reference::delta::Config;
use deltastep_reference::{Rng, relative_l2};
use deltastep_tests::shapes::{pick, with_random_options};
use deltastep_tests::{
    DTYPES, Input, Layer, Probe, Rig, Snapshot, Token, Values, assert_near, assert_same_bits,
    test_on,
};

test_on!([plain, gpu]:
    any_shape_is_near_stepping,
    the_smallest_and_the_slowest_decays_last,
    a_tiny_decay_is_never_inverted,
    a_key_that_repeats_is_solved_for,
    a_bad_input_fails_at_its_token,
);
test_on!([plain, mapped, gpu]: a_fast_piece_that_overflows_is_redone_and_the_next_is_fast);

/// A few roundings to f16.
const IN_F16: f64 = 2e-3;

fn rig<'d>(layer: &Layer, device: &'d Device, piece: usize, mode: PrefillMode) -> Rig<'d> {
    Rig::new(layer, device, Capacity::new(2, 1).with_prefill(piece).with_prefill_mode(mode))
        .unwrap()
}

/// The outputs and the end of a prefill in which no piece is taken again.
fn prefilled(mut rig: Rig<'_>, start: &Snapshot, all: &Token) -> (Vec<f32>, Snapshot) {
    let len = all.tensors[Input::V as usize].widened().len();
    let (mut prefill, mut output) = (Prefill::new(all.rows), Values::poisoned(len, Dtype::F32));
    rig.restore(1, start);
    rig.prefill(1, &mut prefill, &all.inputs(), &mut output).unwrap();
    assert_eq!(prefill.redone(), 0);
    (output.widened(), rig.snapshot(1))
}

/// An error of zero would mean that the exact kernels ran.
#[track_caller]
fn assert_within(tolerance: f64, layer: &Layer, fast: Rig<'_>, start: &Snapshot, all: &Token) {
    let (output, end) = prefilled(fast, start, all);
    let (expected, expected_end) =
        prefilled(rig(layer, &Device::cpu(), 64, PrefillMode::Exact), start, all);
    for error in [relative_l2(&output, &expected), relative_l2(&end.state, &expected_end.state)] {
        let error = error.unwrap();
        assert!(
            0.0 < error && error <= tolerance,
            "{error:e}: {:?}, {} tokens",
            layer.config,
            all.rows
        );
    }
    assert_same_bits(&end.conv_state, &expected_end.conv_state, layer.config);
}

fn any_shape_is_near_stepping(device: &Device) {
    let rng = &mut Rng::new(720);
    for number in 0..24 {
        let [key_dim, value_dim] = [32, 80].map(|max| 4 * (1 + rng.below(max)));
        let (key_dim, value_dim) =
            [(128, 128), (key_dim, value_dim), (64, value_dim % 40 + 4)][number % 3];
        let config = with_random_options(key_dim, value_dim, number % 5, rng);
        let (layer, dtypes) =
            (Layer::seeded(config, rng), std::array::from_fn(|_| pick(&DTYPES, rng)));
        let tokens = pick(&[1, 2, 15, 16, 17, 35, 83], rng);
        let mut fast = rig(&layer, device, pick(&[2, 21, 100, 100], rng), PrefillMode::Fast);
        fast.set_sm_limit(pick(&[None, Some(1), Some(3)], rng)).unwrap();
        assert_within(
            IN_F16,
            &layer,
            fast,
            &Snapshot::seeded(&config, rng),
            &Token::seeded(&config, tokens, dtypes, rng),
        );
    }
}

/// With little written, the state's start counts to the end.
fn the_smallest_and_the_slowest_decays_last(device: &Device) {
    let rng = &mut Rng::new(721);
    for (config, decays) in [
        (Config::kda(1, 32), [1e-12, 0.9999]),
        (Config::gdn(1, 16), [1e-12; 2]),
        (Config::gdn(1, 16), [0.9999; 2]),
    ] {
        let mut layer = Layer::seeded(config, rng);
        layer.weights.a_log.fill(0.0);
        layer.weights.dt_bias =
            Some((0..config.decay_len()).map(|i| Probe::g_for_decay(decays[i % 2])).collect());
        let all = layer.token(4096, rng).with_all(Input::G, 0.0).with_all(Input::Beta, -6.0);
        assert_within(
            IN_F16,
            &layer,
            rig(&layer, device, 512, PrefillMode::Fast),
            &Snapshot::seeded(&config, rng),
            &all,
        );
    }
}

fn a_tiny_decay_is_never_inverted(device: &Device) {
    for config in [Config::kda(1, 128), Config::gdn(1, 128)] {
        let probe = Probe { g: Probe::g_for_decay(1e-12), ..Probe::delta_rule(config) };
        let fast = rig(&probe.layer, device, 64, PrefillMode::Fast);
        let (output, _) = prefilled(fast, &probe.state(0.0), &probe.token(2.0).select(&[0; 64]));
        assert!(output.iter().all(|o| (o - 1.0).abs() < 1e-5), "{output:?}");
    }
}

/// With β near 1 and no decay, the powers of A grow to thousands and then cancel.
fn a_key_that_repeats_is_solved_for(device: &Device) {
    let (config, rng) = (Config::kda(1, 32).without_convolution(), &mut Rng::new(722));
    let layer = Layer::seeded(config, rng);
    let all = layer.token(48, rng).with_all(Input::K, 0.7).with_all(Input::Q, 0.3);
    let all = all.with_all(Input::G, -30.0).with_all(Input::Beta, 4.0);
    assert_within(
        1e-2,
        &layer,
        rig(&layer, device, 48, PrefillMode::Fast),
        &Snapshot::filled(&config, 0.0),
        &all,
    );
}

fn a_bad_input_fails_at_its_token(device: &Device) {
    let rng = &mut Rng::new(723);
    for config in [Config::kda(1, 8), Config::gdn(1, 8)] {
        let layer = Layer::seeded(config, rng);
        let mut fast = rig(&layer, device, 20, PrefillMode::Fast);
        for input in [Input::Q, Input::K, Input::V, Input::G, Input::Beta, Input::Z] {
            for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
                let token = pick(&[0, 7, 19], rng);
                let all =
                    layer.token(20, rng).with_row(input, token, |row| row[row.len() - 1] = bad);
                let mut output = Values::poisoned(20 * config.value_len(), Dtype::F32);
                let outcome = fast.prefill(0, &mut Prefill::new(20), &all.inputs(), &mut output);
                let is_named =
                    matches!(outcome, Err(Error::NonFinite { taken, .. }) if taken == Some(token));
                assert!(is_named, "{outcome:?}: {bad} in {} of token {token}", input.name());
            }
        }
    }
}

fn a_fast_piece_that_overflows_is_redone_and_the_next_is_fast(device: &Device) {
    let (config, rng) = (Config::kda(2, 128).without_convolution(), &mut Rng::new(704));
    let layer = Layer::seeded(config, rng);
    // The token after the large one forgets it, or the state would overflow in later pieces too.
    let all = layer.token(24, rng).with_row(Input::V, 10, |v| v.fill(1e6));
    let all = all.with_row(Input::G, 11, |g| g.fill(1e4));
    let mut stepped = layer.on_cpu(1);
    let expected: Vec<_> =
        (0..24).flat_map(|row| stepped.advance(&[0], &all.select(&[row]))).collect();

    let capacity = Capacity::ONE.with_prefill(8).with_prefill_mode(PrefillMode::Fast);
    let mut rig = Rig::new(&layer, device, capacity).unwrap();
    let (mut prefill, mut output) =
        (Prefill::new(24), Values::poisoned(expected.len(), Dtype::F32));
    rig.prefill(0, &mut prefill, &all.inputs(), &mut output).unwrap();
    assert_eq!((prefill.taken(), prefill.redone(), rig.record(0)), (24, 8, (3, 0, false)));
    assert_near(&output.widened(), &expected, "the output");
    assert_near(&rig.snapshot(0).state, &stepped.snapshot(0).state, "the state");
}
