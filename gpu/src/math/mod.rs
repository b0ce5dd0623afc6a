//! Elementary functions with the same bits on every device.
//!
//! They use only addition, multiplication and fused multiply-add, which IEEE 754 defines to the
//! bit, and they have no branches, so the four elements of a quad overlap in the pipeline. Each is
//! within 4 units in the last place of a normal result, GELU within 8, and passes a NaN on. The
//! sine and cosine have a bound on their absolute error instead.
//!
//! On the CPU, those that the native bodies use take any `Floats`, with a parameter that stands in
//! for `F32`. The GPU's compiler sees them without it.

#[cfg(not(target_arch = "nvptx64"))]
mod floats;
pub mod quick;

#[cfg(not(target_arch = "nvptx64"))]
pub use floats::{Condition, Floats};

use crate::simt::{F32, U32, routine};

/// `routine!`, in such a function. Only a warp's lanes are worth keeping apart.
#[cfg(not(target_arch = "nvptx64"))]
macro_rules! routine_of {
    ($floats:ty, $body:expr) => {
        if <$floats>::IS_WARP { routine!($body) } else { $body }
    };
}

#[cfg(target_arch = "nvptx64")]
macro_rules! routine_of {
    ($floats:ty, $body:expr) => {
        routine!($body)
    };
}

/// The polynomial with these coefficients, lowest power first, by Horner's rule.
#[inline(always)]
fn polynomial<#[cfg(not(target_arch = "nvptx64"))] F32: Floats, const N: usize>(
    x: F32,
    coefficients: [f32; N],
) -> F32 {
    let mut sum = F32::splat(coefficients[N - 1]);
    for i in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[i]);
    }
    sum
}

/// Splits eˣ into 2ⁿ·eʳ with |r| ≤ ½·ln 2, for x up to 89. Returns 2ⁿ and r.
#[inline(always)]
fn reduce<#[cfg(not(target_arch = "nvptx64"))] F32: Floats>(x: F32) -> (F32, F32) {
    /// Adding this rounds to an integer, and leaves that as a biased exponent in the low bits.
    const ROUNDER: f32 = ((3 << 22) + 127) as f32;
    const LN_2: f32 = core::f32::consts::LN_2;
    const LN_2_REST: f32 = (core::f64::consts::LN_2 - LN_2 as f64) as f32;

    // Here n is −127, whose bits spell zero.
    let x = x.less_than(-88.0).select(-88.0, x);
    let rounded = x.mul_add(core::f32::consts::LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    (F32::from_bits(rounded.to_bits() << 23), n.mul_add(-LN_2_REST, n.mul_add(-LN_2, x)))
}

/// (eʳ − 1 − r)/r² for |r| ≤ ½·ln 2, by Taylor's series.
#[inline(always)]
fn exp_curvature<#[cfg(not(target_arch = "nvptx64"))] F32: Floats>(r: F32) -> F32 {
    polynomial(r, [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0])
}

/// eʳ for |r| ≤ ½·ln 2.
#[inline(always)]
fn exp_near_zero<#[cfg(not(target_arch = "nvptx64"))] F32: Floats>(r: F32) -> F32 {
    exp_curvature(r).mul_add(r, 1.0).mul_add(r, 1.0)
}

/// eˣ for x ≤ 0. Below about 8e-39 the result is zero.
#[inline(always)]
pub fn exp_of_negative<#[cfg(not(target_arch = "nvptx64"))] F32: Floats>(x: F32) -> F32 {
    routine_of!(F32, {
        let (power, r) = reduce(x);
        exp_near_zero(r) * power
    })
}

/// eˣ. For x ≤ 0 it has the bits of [`exp_of_negative`], which is quicker.
#[inline(always)]
pub fn exp(x: F32) -> F32 {
    routine!({
        let (power, r) = reduce(F32::splat(89.0).less_than(x).select(89.0, x));
        // The largest results have n = 128, and 2¹²⁸ is no float: there one factor 2 goes in apart.
        let (near, is_float) = (exp_near_zero(r), power.less_than(f32::INFINITY));
        is_float.select(near, near + near) * is_float.select(power, (1u128 << 127) as f32)
    })
}

/// eˣ − 1 for x ≤ 0, without the loss of digits near zero.
#[inline(always)]
pub fn expm1_of_negative(x: F32) -> F32 {
    routine!({
        let (power, r) = reduce(x);
        (exp_curvature(r) * r).mul_add(r, r).mul_add(power, power - 1.0)
    })
}

/// 1/d for d from 1 to 2, by Newton's method. A division would branch on the GPU.
#[inline(always)]
fn reciprocal<#[cfg(not(target_arch = "nvptx64"))] F32: Floats>(d: F32) -> F32 {
    // The best straight line is off by 1/17 at most, and each round squares that.
    let mut r = d.mul_add(-8.0 / 17.0, 24.0 / 17.0);
    for _ in 0..3 {
        r = (-d).mul_add(r, 1.0).mul_add(r, r);
    }
    r
}

/// 1/(1 + e⁻ˣ).
#[inline(always)]
pub fn sigmoid<#[cfg(not(target_arch = "nvptx64"))] F32: Floats>(x: F32) -> F32 {
    routine_of!(F32, {
        let e = exp_of_negative(-x.abs());
        x.less_than(0.0).select(e, 1.0) * reciprocal(e + 1.0)
    })
}

/// x·sigmoid(x).
#[inline(always)]
pub fn silu<#[cfg(not(target_arch = "nvptx64"))] F32: Floats>(x: F32) -> F32 {
    x * sigmoid(x)
}

/// ln(1 + eˣ), as max(x, 0) + ln(1 + e) with e = exp(−|x|), which neither overflows nor loses the
/// tail. That logarithm is 2·atanh(e/(2 + e)), whose series is short for e ≤ 1.
#[inline(always)]
pub fn softplus<#[cfg(not(target_arch = "nvptx64"))] F32: Floats>(x: F32) -> F32 {
    routine_of!(F32, {
        const ATANH: [f32; 7] =
            [1.0 / 3.0, 1.0 / 5.0, 1.0 / 7.0, 1.0 / 9.0, 1.0 / 11.0, 1.0 / 13.0, 1.0 / 15.0];

        let e = exp_of_negative(-x.abs());
        let twice = e * reciprocal(e.mul_add(0.5, 1.0));
        let square = twice * twice * 0.25;
        x.less_than(0.0).select(0.0, x) + (twice * square).mul_add(polynomial(square, ATANH), twice)
    })
}

/// tanh x, as −m/(2 + m) with m = exp(−2·|x|) − 1 and the sign of x.
#[inline(always)]
pub fn tanh(x: F32) -> F32 {
    routine!({
        let m = expm1_of_negative(x.abs() * -2.0);
        x.less_than(0.0).select(m, m.abs()) * reciprocal(m + 2.0)
    })
}

/// GELU, x·Φ(x) with the normal distribution's Φ, as max(x, 0) − a·Φ(−a) with a = |x|.
///
/// Going by way of 1 + erf would lose the tail. Φ(−a) is exp(−a²/2)·t·p(t − ½), with
/// t = 1/(1 + 7a/32) and the polynomial p that meets it at ten Chebyshev nodes.
#[inline(always)]
pub fn gelu(x: F32) -> F32 {
    routine!({
        /// From here on a·Φ(−a) underflows.
        const END: f32 = 13.5;
        const P: [f32; 10] = [
            0.167_165_88,
            0.281_854_06,
            0.397_273_45,
            0.458_815_25,
            0.416_373_8,
            0.269_170_3,
            0.086_241_685,
            -0.042_532_32,
            -0.066_084_25,
            0.022_925_85,
        ];

        let a = x.abs().less_than(END).select(x.abs(), END);
        let d = a.mul_add(7.0 / 32.0, 1.0);
        let fold = d.less_than(2.0).select(1.0, 0.5);
        let t = reciprocal(d * fold) * fold;
        // The exponential magnifies what rounding takes from a², so that is put back.
        let exponent = a * a * -0.5;
        let bell = exp_of_negative(exponent);
        let bell = (a * -0.5).mul_add(a, -exponent).mul_add(bell, bell);
        (a * t * polynomial(t - 0.5, P)).mul_add(-bell, x.less_than(0.0).select(0.0, x))
    })
}

/// GELU's approximation ½·x·(1 + tanh u) with u = √(2/π)·(x + 0.044715·x³), as x·sigmoid(2u).
///
/// For x < 0 the exponential magnifies the rounding of u, to about 4·|u| more units.
#[inline(always)]
pub fn gelu_tanh(x: F32) -> F32 {
    const LINEAR: f64 = core::f64::consts::FRAC_2_SQRT_PI * core::f64::consts::SQRT_2;
    x * sigmoid(x * (x * x).mul_add((LINEAR * 0.044715) as f32, LINEAR as f32))
}

/// The sine and the cosine of `whole + rest`, in 2⁻³² of a turn, each to within 2e-7. The rest is at
/// most 2²³.
#[inline(always)]
pub fn sin_cos(whole: U32, rest: F32) -> (F32, F32) {
    const RADIANS: f32 = (core::f64::consts::TAU / (1u64 << 32) as f64) as f32;
    const QUARTER: u32 = 1 << 30;
    const SIGN: u32 = 1 << 31;
    const SIN: [f32; 4] = [-1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0];
    const COS: [f32; 6] =
        [1.0, -1.0 / 2.0, 1.0 / 24.0, -1.0 / 720.0, 1.0 / 40_320.0, -1.0 / 3_628_800.0];

    routine!({
        // The top two bits now count the nearest quarter turn, and r is the way from there.
        let shifted = whole + QUARTER / 2;
        let offset = (shifted & (QUARTER - 1)) + (QUARTER / 2).wrapping_neg();
        let r = offset.signed_to_f32().mul_add(RADIANS, rest * RADIANS);
        let square = r * r;
        let (sin, cos) =
            ((square * r).mul_add(polynomial(square, SIN), r), polynomial(square, COS));
        let is_even = (shifted & QUARTER).equals(0);
        (
            F32::from_bits(is_even.select(sin, cos).to_bits() + (shifted & SIGN)),
            F32::from_bits(is_even.select(cos, sin).to_bits() + ((shifted + QUARTER) & SIGN)),
        )
    })
}

#[cfg(test)]
mod tests;
