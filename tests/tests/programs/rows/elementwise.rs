//! Functions of one element, or of two.

use deltastep::{Activation, Device, Dtype};
use deltastep_tests::{assert_same_bits, test_on};

use super::{assert_fails, assert_near, mapped, mapped_to};

test_on!([cpu, gpu]:
    each_activation_has_its_own_values,
    activations_reach_their_limits_without_overflow,
    a_clamp_may_have_an_open_side_but_hides_no_infinity,
    a_copy_keeps_every_bit,
    narrowing_rounds_ties_to_even,
    a_result_that_its_type_cannot_hold_fails,
);

fn activated(device: &Device, activation: Activation, row: &[f32]) -> Vec<f32> {
    mapped(device, row, move |b, x, y| b.activation(activation, x, y)).unwrap()
}

fn each_activation_has_its_own_values(device: &Device) {
    for (activation, expected) in [
        (Activation::Silu, [-0.142_277_62, 0.0, 0.311_229_67]),
        (Activation::Sigmoid, [0.047_425_87, 0.5, 0.622_459_33]),
        (Activation::Relu, [0.0, 0.0, 0.5]),
        (Activation::Elu(2.0), [-1.900_425_86, 0.0, 0.5]),
        (Activation::Gelu, [-0.004_049_69, 0.0, 0.345_731_23]),
        (Activation::GeluTanh, [-0.003_637_39, 0.0, 0.345_714_01]),
        (Activation::Tanh, [-0.995_054_75, 0.0, 0.462_117_16]),
    ] {
        assert_near(&activated(device, activation, &[-3.0, 0.0, 0.5]), &expected);
    }
}

fn activations_reach_their_limits_without_overflow(device: &Device) {
    for huge in [200.0, 1e20, f32::MAX] {
        for (activation, limits) in [
            (Activation::Silu, [0.0, huge]),
            (Activation::Sigmoid, [0.0, 1.0]),
            (Activation::Relu, [0.0, huge]),
            (Activation::Elu(2.0), [-2.0, huge]),
            (Activation::Gelu, [0.0, huge]),
            (Activation::GeluTanh, [0.0, huge]),
            (Activation::Tanh, [-1.0, 1.0]),
        ] {
            assert_eq!(activated(device, activation, &[-huge, huge]), limits, "{activation:?}");
        }
    }
}

fn a_clamp_may_have_an_open_side_but_hides_no_infinity(device: &Device) {
    let clamped =
        |min, max, row: &[f32]| mapped(device, row, move |b, x, y| b.clamp(min, max, x, y));
    let row = [-1e30, 2.0, 1e30];
    assert_eq!(clamped(f32::NEG_INFINITY, 7.0, &row).unwrap(), [-1e30, 2.0, 7.0]);
    assert_eq!(clamped(7.0, f32::INFINITY, &row).unwrap(), [7.0, 7.0, 1e30]);
    assert_eq!(clamped(3.0, 3.0, &row).unwrap(), [3.0; 3]);
    assert_fails(clamped(-1.0, 1.0, &[f32::INFINITY]));
}

fn a_copy_keeps_every_bit(device: &Device) {
    let row = [-0.0, 0.0, f32::from_bits(1), f32::MIN, 1.0f32.next_up()];
    assert_same_bits(&mapped(device, &row, |b, x, y| b.copy(x, y)).unwrap(), &row, "a copy");
}

fn narrowing_rounds_ties_to_even(device: &Device) {
    for (dtype, unit) in [(Dtype::Bf16, 1.0 / 128.0), (Dtype::F16, 1.0 / 1024.0)] {
        let above_one = |units: f32| 1.0 + units * unit;
        let row = [above_one(0.5), above_one(0.5).next_up(), -above_one(1.5)];
        let narrowed = mapped_to(device, dtype, &row, |b, x, y| b.copy(x, y)).unwrap();
        assert_eq!(narrowed, [1.0, above_one(1.0), -above_one(2.0)], "{dtype:?}");
    }
}

fn a_result_that_its_type_cannot_hold_fails(device: &Device) {
    let narrowed = |dtype, value| mapped_to(device, dtype, &[value], |b, x, y| b.copy(x, y));
    assert_eq!(narrowed(Dtype::F16, 65_519.0).unwrap(), [65_504.0]);
    assert_fails(narrowed(Dtype::F16, 65_520.0));
    assert_fails(narrowed(Dtype::Bf16, f32::MIN));
    assert_fails(mapped(device, &[1.0, f32::MAX], |b, x, y| b.add(x, x, y)));
    assert_fails(mapped(device, &[1.0, 1e20], |b, x, y| b.multiply(x, x, y)));
}
