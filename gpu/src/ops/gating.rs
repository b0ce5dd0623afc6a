//! The activation that joins a gate and an up projection.
//!
//! ```text
//! g = min(gate, limit)        u = clamp(up, ±limit)
//! output = g·σ(g·(linear + cubic·g²))·(u + up_shift)
//! ```
//!
//! With `cubic` zero this is SiLU. It is also GELU's tanh form, since ½·(1 + tanh x) = σ(2x).

#[cfg(not(target_arch = "nvptx64"))]
use crate::math::Floats;
use crate::math::{quick, sigmoid};
#[cfg(target_arch = "nvptx64")]
use crate::simt::F32;
use crate::simt::{Quad, routine};

/// The constants in the formula.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Gating {
    pub linear: f32,
    pub cubic: f32,
    pub limit: f32,
    pub up_shift: f32,
}

impl Gating {
    /// The limit can hide an infinity, so the caller checks both inputs.
    #[inline(always)]
    pub(crate) fn of<#[cfg(not(target_arch = "nvptx64"))] F32: Floats>(
        &self,
        gate: F32,
        up: F32,
    ) -> F32 {
        self.with(gate, up, sigmoid)
    }

    #[inline(always)]
    fn with<#[cfg(not(target_arch = "nvptx64"))] F32: Floats>(
        &self,
        gate: F32,
        up: F32,
        sigmoid: impl Fn(F32) -> F32,
    ) -> F32 {
        let (gate, up) = (gate.min(self.limit), up.min(self.limit).max(-self.limit));
        let slope = (gate * self.cubic).mul_add(gate, self.linear);
        gate * sigmoid(gate * slope) * (up + self.up_shift)
    }

    /// The same for four elements a lane.
    #[inline(always)]
    pub(crate) fn apply(&self, mut gate: Quad, up: Quad) -> Quad {
        for i in 0..4 {
            gate.0[i] = self.of(gate.0[i], up.0[i]);
        }
        gate
    }

    /// The same, but a NaN where an input is not finite.
    #[inline(always)]
    pub(crate) fn apply_checked(&self, gate: Quad, up: Quad) -> Quad {
        routine!(Quad::select(
            gate.is_finite() & up.is_finite(),
            self.apply(gate, up),
            f32::NAN.into()
        ))
    }

    /// Likewise for the fast prefill.
    #[inline(always)]
    pub(crate) fn apply_quickly(&self, gate: Quad, up: Quad) -> Quad {
        routine!({
            let mut y = gate;
            for i in 0..4 {
                y.0[i] = self.with(gate.0[i], up.0[i], quick::sigmoid);
            }
            Quad::select(gate.is_finite() & up.is_finite(), y, f32::NAN.into())
        })
    }

    /// Whether it is just silu(gate)·up.
    #[inline(always)]
    pub(crate) fn is_plain_silu(&self) -> bool {
        *self == Self { linear: 1.0, cubic: 0.0, limit: f32::INFINITY, up_shift: 0.0 }
    }
}
