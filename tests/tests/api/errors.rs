//! A bad call gets a typed error with the numbers that put it right, and changes nothing.

use deltastep::{Capacity, DeltaShape, DeltaStep, DeltaWeights, Device, Dtype, Error};
use deltastep_reference::Rng;
use deltastep_reference::delta::{Config, Gate, Weights};
use deltastep_tests::{
    DTYPES, Input, Layer, POISON, Rig, Snapshot, Token, Values, assert_poisoned, assert_same_bits,
    test_on,
};

test_on!([cpu, stand_in, gpu]:
    a_bad_list_of_slots_is_refused,
    a_tensor_of_the_wrong_length_is_refused,
    a_bad_call_on_the_state_is_refused,
    a_limit_on_sms_must_fit_the_device,
);

/// Asserts that a result is this error with these fields, and that its message shows each of them.
macro_rules! assert_refused {
    ($result:expr, $variant:ident { $($field:ident: $value:expr),+ $(,)? }) => {{
        let expected = [$($value.to_string()),+];
        match $result {
            Err(error @ deltastep::Error::$variant { $($field),+, .. }) => {
                assert_eq!([$($field.to_string()),+], expected, "{error:?}");
                let message = error.to_string();
                assert!(expected.iter().all(|it| message.contains(it)), "{message}: {expected:?}");
            }
            other => panic!("{other:?} is not {} with {expected:?}", stringify!($variant)),
        }
    }};
}
pub(crate) use assert_refused;

/// No two kinds of tensor have the same length.
const CONFIG: Config = Config::kda(6, 5).with_key_heads(2).with_value_dim(7);

/// Runs `refusals` on three slots, two to a batch, and checks that they left no trace.
fn assert_harmless(device: &Device, refusals: impl FnOnce(&mut Rig<'_>, &Token)) {
    let rng = &mut Rng::new(81);
    let layer = Layer::seeded(CONFIG, rng);
    let mut rig = Rig::new(&layer, device, Capacity::new(3, 2)).unwrap();
    let (mut twin, token) = (layer.on_cpu(3), layer.token(2, rng));
    let mut step_both = |rig: &mut Rig<'_>| {
        for slots in [[0, 1], [2, 0]] {
            assert_same_bits(&rig.advance(&slots, &token), &twin.advance(&slots, &token), slots);
        }
        rig.assert_same_state(&mut twin, &[0, 1, 2]);
        (0..3).for_each(|slot| assert_eq!(rig.record(slot), twin.record(slot)));
    };
    step_both(&mut rig);
    refusals(&mut rig, &token);
    step_both(&mut rig);
}

/// The outcome of a step that must not write its output.
#[track_caller]
fn refused(rig: &mut Rig<'_>, slots: &[usize], token: &Token) -> Result<(), Error> {
    let (outcome, output) = rig.attempt(slots, token, Dtype::F32);
    assert_poisoned(&output, outcome);
    outcome
}

fn a_bad_list_of_slots_is_refused(device: &Device) {
    assert_harmless(device, |rig, token| {
        // The second and third would be slot 1 if they were cut short.
        for slot in [3, 1 << 16 | 1, 1 << 32 | 1, usize::MAX] {
            assert_refused!(
                refused(rig, &[0, slot], token),
                SlotOutOfRange { slot: slot, slots: 3 }
            );
        }
        assert_refused!(refused(rig, &[2, 2], token), SlotRepeated { slot: 2 });
        let three = token.select(&[0, 1, 0]);
        assert_refused!(refused(rig, &[0, 1, 2], &three), BatchTooLarge { rows: 3, max: 2 });
    });
}

fn a_tensor_of_the_wrong_length_is_refused(device: &Device) {
    assert_harmless(device, |rig, token| {
        for (input, expected) in Input::ALL.into_iter().zip([20, 20, 84, 60, 12, 84]) {
            // The last has the right number of bytes.
            let wrong = [0, expected / 2, expected - 1, expected + 1].map(|len| (len, Dtype::F32));
            for (actual, dtype) in wrong.into_iter().chain([(2 * expected, Dtype::Bf16)]) {
                let mut token = token.clone();
                token.tensors[input as usize] = Values::new(&vec![0.0; actual], dtype);
                assert_refused!(
                    refused(rig, &[0, 1], &token),
                    Length { tensor: input.name(), expected: expected, actual: actual }
                );
            }
        }
        for actual in [0, 83, 85] {
            let mut output = vec![POISON; actual];
            assert_refused!(
                rig.step_batch(&[0, 1], &token.inputs(), output.as_mut_slice()),
                Length { tensor: "output", expected: 84, actual: actual }
            );
            assert_poisoned(&output, actual);
        }
        assert_refused!(refused(rig, &[], token), Length { tensor: "q", expected: 0, actual: 20 });
    });
}

fn a_bad_call_on_the_state_is_refused(device: &Device) {
    assert_harmless(device, |rig, _| {
        let Snapshot { mut state, mut conv_state } = Snapshot::filled(&CONFIG, POISON);
        for outcome in [
            rig.reset(3),
            rig.status(3).map(drop),
            rig.read_state(3, &mut state, &mut conv_state),
            rig.write_state(3, &state, &conv_state),
        ] {
            assert_refused!(outcome, SlotOutOfRange { slot: 3, slots: 3 });
        }
        for outcome in [
            rig.read_state(0, &mut state[1..], &mut conv_state),
            rig.write_state(0, &state[1..], &conv_state),
        ] {
            assert_refused!(outcome, Length { tensor: "state", expected: 210, actual: 209 });
        }
        for outcome in [rig.read_state(0, &mut state, &mut []), rig.write_state(0, &state, &[])] {
            assert_refused!(outcome, Length { tensor: "conv_state", expected: 186, actual: 0 });
        }
        assert_poisoned(&[state, conv_state].concat(), "the buffers of refused reads");
    });
}

fn a_limit_on_sms_must_fit_the_device(device: &Device) {
    assert_harmless(device, |rig, _| {
        let max = device.gpu().map_or(1024, |gpu| gpu.sm_count);
        for value in [0, max + 1, 1 << 32 | 1] {
            assert_refused!(
                rig.set_sm_limit(Some(value)),
                Shape { value: value, min: 1, max: max }
            );
        }
    });
}

#[test]
fn a_step_without_a_gate_refuses_z() {
    let rng = &mut Rng::new(82);
    let mut rig = Layer::seeded(CONFIG.with_gate(Gate::None), rng).on_cpu(1);
    let gated = Token::seeded(&CONFIG, 1, [Dtype::F32; 6], rng);
    assert_refused!(
        refused(&mut rig, &[0], &gated),
        Length { tensor: "z", expected: 0, actual: 42 }
    );
}

/// What set-up and the footprint say of a shape, which must be the same.
fn verdict(shape: DeltaShape, capacity: Capacity) -> Result<(), Error> {
    let weights = DeltaWeights::new(&[0.0f32], &[1.0f32]);
    let set_up = DeltaStep::new(&Device::cpu(), &mut [], shape, capacity, &weights).map(drop);
    assert_eq!(format!("{set_up:?}"), format!("{:?}", shape.try_footprint(capacity).map(drop)));
    set_up
}

#[test]
fn a_size_outside_its_limits_is_refused() {
    type Build = fn(usize) -> (DeltaShape, Capacity);
    const KDA: DeltaShape = DeltaShape::kda(4, 8);
    let sizes: [(&str, usize, Build); 8] = [
        ("the number of heads", 1024, |n| (DeltaShape::kda(n, 8), Capacity::ONE)),
        ("the number of key heads", 4, |n| (KDA.with_key_heads(n), Capacity::ONE)),
        ("the size of a key head", 256, |n| (DeltaShape::gdn(4, n), Capacity::ONE)),
        ("the size of a value head", 512, |n| (KDA.with_value_dim(n), Capacity::ONE)),
        ("the number of taps", 8, |n| (KDA.with_taps(n), Capacity::ONE)),
        ("the number of slots", 65536, |n| (KDA, Capacity::new(n, 1))),
        ("the size of a batch", 512, |n| (KDA, Capacity::new(4096, n))),
        ("the size of a batch", 3, |n| (KDA, Capacity::new(3, n))),
    ];
    for (what, max, build) in sizes {
        for (shape, capacity) in [1, max].map(build) {
            assert!(shape.try_footprint(capacity).is_ok(), "{what}");
        }
        for value in [0, max + 1, 1 << 32 | 1, usize::MAX] {
            let (shape, capacity) = build(value);
            assert_refused!(
                verdict(shape, capacity),
                Shape { what: what, value: value, min: 1, max: max }
            );
        }
    }
    let uneven = verdict(KDA.with_key_heads(3), Capacity::ONE);
    assert_refused!(uneven, HeadRatio { key_heads: 3, value_heads: 4 });
}

#[test]
fn a_setting_that_makes_no_sense_is_refused() {
    let (kda, gdn) = (DeltaShape::kda(4, 8), DeltaShape::gdn(4, 8));
    for value in [0.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        let outcome = verdict(kda.with_lower_bound(value), Capacity::ONE);
        assert_refused!(outcome, Setting { what: "the lower bound", value: value });
        let outcome = verdict(kda.with_norm_eps(value), Capacity::ONE);
        assert_refused!(outcome, Setting { what: "the norm's epsilon", value: value });
    }
    for (shape, value, must_be) in [
        (kda.with_lower_bound(5.0), 5.0, "negative and finite"),
        (kda.with_norm_eps(-1.0), -1.0, "positive and finite"),
        (gdn.with_lower_bound(-5.0), -5.0, "left out for Gated DeltaNet"),
    ] {
        assert_refused!(verdict(shape, Capacity::ONE), Setting { value: value, must_be: must_be });
    }
}

/// Each weight, with its name and its length under `CONFIG`.
type Weight = (&'static str, usize, fn(&mut Weights) -> &mut Vec<f32>);
const WEIGHTS: [Weight; 6] = [
    ("a_log", 6, |it| &mut it.a_log),
    ("norm_weight", 7, |it| &mut it.norm_weight),
    ("conv_weight", 248, |it| it.conv_weight.get_or_insert_default()),
    ("conv_bias", 62, |it| it.conv_bias.get_or_insert_default()),
    ("dt_bias", 30, |it| it.dt_bias.get_or_insert_default()),
    ("gate_bias", 42, |it| it.gate_bias.get_or_insert_default()),
];

fn set_up(layer: &Layer) -> Result<(), Error> {
    Rig::new(layer, &Device::cpu(), Capacity::ONE).map(drop)
}

#[test]
fn a_weight_of_the_wrong_length_is_refused() {
    let good = Layer::seeded(CONFIG, &mut Rng::new(83));
    for (name, len, weight) in WEIGHTS {
        for actual in [0, len - 1, len + 1] {
            let mut layer = good.clone();
            weight(&mut layer.weights).resize(actual, 0.0);
            assert_refused!(set_up(&layer), Length { tensor: name, expected: len, actual: actual });
        }
    }
    let mut layer = good;
    layer.weights.conv_weight = None;
    assert_refused!(set_up(&layer), Length { tensor: "conv_weight", expected: 248, actual: 0 });
}

#[test]
fn a_weight_that_the_shape_has_no_use_for_is_refused() {
    let bare = Layer::seeded(CONFIG.without_convolution().with_gate(Gate::None), &mut Rng::new(84));
    for (name, len, weight) in [2, 3, 5].map(|i| WEIGHTS[i]) {
        let mut layer = bare.clone();
        weight(&mut layer.weights).resize(len, 0.0);
        assert_refused!(set_up(&layer), Length { tensor: name, expected: 0, actual: len });
    }
}

#[test]
fn a_weight_that_is_not_finite_is_refused() {
    let good = Layer::seeded(CONFIG, &mut Rng::new(85));
    for (name, len, weight) in WEIGHTS {
        for (index, bad) in [(0, f32::NAN), (1, f32::INFINITY), (len - 1, f32::NEG_INFINITY)] {
            for dtype in DTYPES {
                let mut layer = good.clone();
                weight(&mut layer.weights)[index] = bad;
                let outcome = set_up(&layer.with_dtypes([dtype; 6]));
                assert_refused!(outcome, NonFiniteWeight { tensor: name, index: index });
            }
        }
    }
}
