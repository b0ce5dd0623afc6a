//! Elementary functions with the same bits on every device.
//!
//! They use only addition, multiplication and fused multiply-add, which IEEE 754 defines to the
//! bit, and they have no branches, so the four elements of a quad overlap in the pipeline. Each is
//! within 4 units in the last place of a normal result, and passes a NaN on.

use crate::simt::F32;

/// The polynomial with these coefficients, lowest power first, by Horner's rule.
#[inline(always)]
fn polynomial<const N: usize>(x: F32, coefficients: [f32; N]) -> F32 {
    let mut sum = F32::splat(coefficients[N - 1]);
    for i in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[i]);
    }
    sum
}

/// eˣ for x ≤ 0, as 2ⁿ·eʳ with |r| ≤ ½·ln 2. Below about 8e-39 the result is zero.
#[inline(always)]
pub fn exp_of_negative(x: F32) -> F32 {
    /// Adding this rounds to an integer, and leaves that as a biased exponent in the low bits.
    const ROUNDER: f32 = ((3 << 22) + 127) as f32;
    const LN_2: f32 = core::f32::consts::LN_2;
    const LN_2_REST: f32 = (core::f64::consts::LN_2 - LN_2 as f64) as f32;
    const TAYLOR: [f32; 8] =
        [1.0, 1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];

    // Here n is −127, whose bits spell zero.
    let x = x.less_than(-88.0).select(-88.0, x);
    let rounded = x.mul_add(core::f32::consts::LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    let r = n.mul_add(-LN_2_REST, n.mul_add(-LN_2, x));
    polynomial(r, TAYLOR) * F32::from_bits(rounded.to_bits() << 23)
}

/// 1/d for d from 1 to 2, by Newton's method. A division would branch on the GPU.
#[inline(always)]
fn reciprocal(d: F32) -> F32 {
    // The best straight line is off by 1/17 at most, and each round squares that.
    let mut r = d.mul_add(-8.0 / 17.0, 24.0 / 17.0);
    for _ in 0..3 {
        r = (-d).mul_add(r, 1.0).mul_add(r, r);
    }
    r
}

/// 1/(1 + e⁻ˣ).
#[inline(always)]
pub fn sigmoid(x: F32) -> F32 {
    let e = exp_of_negative(-x.abs());
    x.less_than(0.0).select(e, 1.0) * reciprocal(e + 1.0)
}

/// x·sigmoid(x).
#[inline(always)]
pub fn silu(x: F32) -> F32 {
    x * sigmoid(x)
}

/// ln(1 + eˣ), as max(x, 0) + ln(1 + e) with e = exp(−|x|), which neither overflows nor loses the
/// tail. That logarithm is 2·atanh(e/(2 + e)), whose series is short for e ≤ 1.
#[inline(always)]
pub fn softplus(x: F32) -> F32 {
    const ATANH: [f32; 7] =
        [1.0 / 3.0, 1.0 / 5.0, 1.0 / 7.0, 1.0 / 9.0, 1.0 / 11.0, 1.0 / 13.0, 1.0 / 15.0];

    let e = exp_of_negative(-x.abs());
    let twice = e * reciprocal(e.mul_add(0.5, 1.0));
    let square = twice * twice * 0.25;
    x.less_than(0.0).select(0.0, x) + (twice * square).mul_add(polynomial(square, ATANH), twice)
}

#[cfg(test)]
mod tests {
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
            let both_underflow = nearest < f32::MIN_POSITIVE && got < f32::MIN_POSITIVE;
            if got == want as f32 || both_underflow {
                0.0
            } else {
                (f64::from(got) - want).abs() / ulp
            }
        });
        errors.fold(0.0, |worst, error| if error.is_nan() { f64::MAX } else { error.max(worst) })
    }

    #[test]
    fn exp_is_within_one_unit() {
        assert!(worst_error_ulp(|x| exp_of_negative(-x.abs()), |x| libm::exp(-x.abs())) <= 1.0);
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
    fn limits_are_exact() {
        assert_eq!(
            [0.0, -88.0, f32::NEG_INFINITY].map(|x| at(exp_of_negative, x)),
            [1.0, 0.0, 0.0]
        );
        assert_eq!([-200.0, 0.0, 20.0].map(|x| at(sigmoid, x)), [0.0, 0.5, 1.0]);
    }

    #[test]
    fn a_nan_is_passed_on() {
        for f in [exp_of_negative, sigmoid, silu, softplus] {
            assert!(at(f, f32::NAN).is_nan());
        }
    }
}
