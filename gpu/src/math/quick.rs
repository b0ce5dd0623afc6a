//! The same functions from the GPU's approximations, for the fast prefill. All pass a NaN on.

use core::f32::consts::{LN_2, LOG2_E};

use crate::simt::{F32, routine};

/// eˣ.
#[inline(always)]
pub fn exp(x: F32) -> F32 {
    (x * LOG2_E).quick_exp2()
}

/// 1/(1 + e⁻ˣ).
#[inline(always)]
pub fn sigmoid(x: F32) -> F32 {
    routine!((exp(-x) + 1.0).quick_inverse())
}

/// x·sigmoid(x). Not finite if x is not.
#[inline(always)]
pub fn silu(x: F32) -> F32 {
    x * sigmoid(x)
}

/// ln(1 + eˣ). The logarithm would lose a small tail, which is a slow decay, so a series gives that.
#[inline(always)]
pub fn softplus(x: F32) -> F32 {
    routine!({
        let e = exp(-x.abs());
        let series = e.mul_add(1.0 / 3.0, -0.5).mul_add(e, 1.0) * e;
        x.max(0.0) + e.less_than(1.0 / 64.0).select(series, (e + 1.0).quick_log2() * LN_2)
    })
}

/// 1/√(`squares` + `eps`). An overflow of the squares gives a NaN, and does not hide in a zero.
#[inline(always)]
pub fn inverse_norm(squares: f32, eps: f32) -> f32 {
    F32::splat(squares + eps).quick_inverse_root().uniform() + squares * 0.0
}
