//! A run of logits in the registers of a warp.

use crate::math::exp_of_negative;
use crate::ops::rows::{larger, largest};
use crate::simt::{F32, PASS, Quad, Span, U32, WARP, lane, routine};

/// Passes in a segment.
pub(super) const PASSES: usize = 4;

/// Logits in a segment.
pub(super) const SEGMENT: u32 = PASSES as u32 * PASS;

/// Logits without a NaN or plus infinity. Minus infinity stands for a token that takes no part.
#[derive(Clone, Copy)]
pub(super) struct Logits<const N: usize>(pub [Quad; N]);

pub(super) type Segment = Logits<PASSES>;

/// Where element `i` of each lane's quad of a pass lies.
#[inline(always)]
pub(super) fn place(pass: usize, i: usize) -> U32 {
    (lane() << 2) + (pass as u32 * PASS + i as u32)
}

/// The mass of a logit, if that of `best`, which is finite and no smaller, is 1.
#[inline(always)]
pub(super) fn mass(logit: F32, best: f32, scale: f32) -> F32 {
    exp_of_negative((logit - best) * scale)
}

impl<const N: usize> Logits<N> {
    #[inline(always)]
    pub fn none() -> Self {
        Self([Quad::splat(f32::NEG_INFINITY); N])
    }

    #[inline(always)]
    pub fn best(&self) -> f32 {
        let mut best = self.0[0];
        for pass in 1..N {
            best = larger(best, self.0[pass]);
        }
        largest(best)
    }

    /// The first place that holds `logit`, or else the last of all.
    #[inline(always)]
    pub fn first_place_of(&self, logit: f32) -> u32 {
        routine!({
            let mut first = U32::splat(N as u32 * PASS - 1);
            for pass in (0..N).rev() {
                for i in (0..4).rev() {
                    first = self.0[pass].0[i].equals(logit).select_bits(place(pass, i), first);
                }
            }
            for level in 0..WARP.ilog2() {
                first = first.min(F32::from_bits(first).swap(1 << level).to_bits());
            }
            F32::from_bits(first).uniform().to_bits()
        })
    }
}

impl Segment {
    /// Segment number `segment` of a row of candidates.
    #[inline(always)]
    pub fn load(candidates: Span<f32>, segment: u32) -> Self {
        let (from, mut logits) = (candidates.part(segment * SEGMENT, SEGMENT), Self::none());
        for pass in 0..PASSES {
            logits.0[pass] = from.part(pass as u32 * PASS, PASS).load();
        }
        logits
    }

    #[inline(always)]
    pub fn store(&self, candidates: Span<f32>, segment: u32) {
        let to = candidates.part(segment * SEGMENT, SEGMENT);
        for pass in 0..PASSES {
            to.part(pass as u32 * PASS, PASS).store(self.0[pass]);
        }
    }

    /// The sum of each logit's [`mass`].
    #[inline(always)]
    pub fn mass(&self, best: f32, scale: f32) -> f32 {
        routine!({
            let mut sums = [F32::splat(0.0); 4];
            for pass in 0..PASSES {
                for i in 0..4 {
                    sums[i] = sums[i] + mass(self.0[pass].0[i], best, scale);
                }
            }
            ((sums[0] + sums[1]) + (sums[2] + sums[3])).sum()
        })
    }
}
