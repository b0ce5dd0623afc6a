//! The functions against `libm` in f64.

use super::*;

fn at(f: fn(F32) -> F32, x: f32) -> f32 {
    f(F32::splat(x)).uniform()
}

/// The largest error, in units in the last place, over floats of every magnitude.
fn worst_error_ulp(f: fn(F32) -> F32, exact: fn(f64) -> f64) -> f64 {
    let positive = (0..f32::INFINITY.to_bits()).step_by(4099).map(f32::from_bits);
    let errors = positive.flat_map(|x| [x, -x]).map(|x| {
        let (got, want) = (at(f, x), exact(x.into()));
        let nearest = (want as f32).abs();
        let ulp = f64::from(nearest.next_up() - nearest);
        let both_underflow = nearest < f32::MIN_POSITIVE && got.abs() < f32::MIN_POSITIVE;
        if got == want as f32 || both_underflow { 0.0 } else { (f64::from(got) - want).abs() / ulp }
    });
    errors.fold(0.0, |worst, error| if error.is_nan() { f64::MAX } else { error.max(worst) })
}

#[test]
fn exp_is_within_one_unit() {
    assert!(worst_error_ulp(|x| exp_of_negative(-x.abs()), |x| libm::exp(-x.abs())) <= 1.0);
    assert!(worst_error_ulp(exp, libm::exp) <= 1.0);
}

#[test]
fn exp_overflows_where_the_floats_end() {
    assert_eq!(at(exp, 88.72283), libm::expf(88.72283));
    assert_eq!([88.72284, 1e9, f32::INFINITY].map(|x| at(exp, x)), [f32::INFINITY; 3]);
}

#[test]
fn expm1_and_tanh_keep_their_digits_near_zero() {
    assert!(worst_error_ulp(|x| expm1_of_negative(-x.abs()), |x| libm::expm1(-x.abs())) <= 1.0);
    assert!(worst_error_ulp(tanh, libm::tanh) <= 4.0);
}

#[test]
fn gelu_is_within_eight_units_in_its_tail_too() {
    let exact = |x: f64| 0.5 * x * libm::erfc(-x * core::f64::consts::FRAC_1_SQRT_2);
    assert!(worst_error_ulp(gelu, exact) <= 8.0);
}

#[test]
fn the_tanh_form_of_gelu_loses_only_what_its_argument_does() {
    fn exact(x: f64) -> f64 {
        let u = libm::sqrt(2.0 / core::f64::consts::PI) * (x + 0.044715 * x * x * x);
        x / (1.0 + libm::exp(-2.0 * u))
    }
    assert!(worst_error_ulp(|x| gelu_tanh(x.abs()), |x| exact(x.abs())) <= 4.0);
    for x in (1..900).map(|step| step as f32 * -0.01) {
        assert!((f64::from(at(gelu_tanh, x)) / exact(x.into()) - 1.0).abs() < 1e-5, "at {x}");
    }
}

#[test]
fn sigmoid_and_softplus_are_within_four_units() {
    assert!(worst_error_ulp(sigmoid, |x| 1.0 / (1.0 + libm::exp(-x))) <= 4.0);
    let exact = |x: f64| x.max(0.0) + libm::log1p(libm::exp(-x.abs()));
    assert!(worst_error_ulp(softplus, exact) <= 4.0);
}

#[test]
fn softplus_neither_overflows_nor_loses_its_tail() {
    for (x, want) in [(100.0, 100.0), (-10.0, 4.53989e-5), (-20.0, 2.061154e-9), (-1e7, 0.0)] {
        assert!((at(softplus, x) - want).abs() <= 1e-6 * want, "softplus({x})");
    }
}

#[test]
fn sine_and_cosine_are_within_their_bound_all_the_way_round() {
    for whole in (0..=u32::MAX).step_by(65_521).chain((0..8).map(|eighth| eighth << 29)) {
        for rest in [-8_388_608.0, 0.25, 8_388_608.0] {
            let (sin, cos) = sin_cos(whole.into(), rest.into());
            let angle =
                (f64::from(whole) + f64::from(rest)) * core::f64::consts::TAU / 4_294_967_296.0;
            assert!((f64::from(sin.uniform()) - libm::sin(angle)).abs() <= 2e-7, "at {angle}");
            assert!((f64::from(cos.uniform()) - libm::cos(angle)).abs() <= 2e-7, "at {angle}");
        }
    }
    let (sin, cos) = sin_cos(0.into(), 0.0.into());
    assert_eq!((sin.uniform(), cos.uniform()), (0.0, 1.0));
}

#[test]
fn limits_are_exact() {
    assert_eq!([0.0, -88.0, f32::NEG_INFINITY].map(|x| at(exp_of_negative, x)), [1.0, 0.0, 0.0]);
    assert_eq!([-200.0, 0.0, 20.0].map(|x| at(sigmoid, x)), [0.0, 0.5, 1.0]);
    assert_eq!([f32::MIN, 0.0, 10.0].map(|x| at(tanh, x)), [-1.0, 0.0, 1.0]);
    for f in [gelu, gelu_tanh] {
        assert_eq!([f32::MIN, 0.0, f32::MAX].map(|x| at(f, x)), [0.0, 0.0, f32::MAX]);
    }
}

#[test]
fn a_nan_is_passed_on() {
    for f in
        [exp, exp_of_negative, expm1_of_negative, sigmoid, silu, softplus, tanh, gelu, gelu_tanh]
    {
        assert!(at(f, f32::NAN).is_nan());
    }
}
