//! Finds where the running sum of weights in shared memory passes a target.
//!
//! Each lane adds up 32 neighbouring weights. A scan over the lanes finds the right one, and a second
//! scan the weight among its 32. Every warp does all of that, which is quicker than a barrier.

use crate::simt::{F32, Shared, U32, WARP, lane, routine};

/// The most weights.
pub(super) const MAX_LOTS: u32 = WARP * WARP;

/// Weights, none of them negative. With `COUNTS` they are stored as integers.
pub(super) struct Lots<const COUNTS: bool> {
    weights: Shared,
    lanes: Scan,
}

/// The first weight that takes the running sum past the target. If none does, which rounding can
/// cause, it is the last that is not zero.
#[derive(Clone, Copy)]
pub(super) struct Lot {
    pub index: u32,
    pub weight: f32,
    /// The target, less the weights before this one.
    pub rest: f32,
}

impl<const COUNTS: bool> Lots<COUNTS> {
    /// There are at most [`MAX_LOTS`] weights, and whole quads of them.
    #[inline(always)]
    pub fn new(weights: Shared) -> Self {
        routine!({
            let mut sums = [F32::splat(0.0); 4];
            for turn in 0..WARP / 4 {
                // Each lane starts at another quad, so that they meet in no bank.
                let quad = weights.gather((lane() << 3) + ((lane() + turn) & 7));
                for i in 0..4 {
                    sums[i] = sums[i] + Self::value(quad.0[i]);
                }
            }
            Self { weights, lanes: Scan::new((sums[0] + sums[1]) + (sums[2] + sums[3])) }
        })
    }

    #[inline(always)]
    pub fn total(&self) -> f32 {
        in_lane(self.lanes.sums, WARP - 1)
    }

    #[inline(always)]
    pub fn find(&self, target: f32) -> Lot {
        let Lot { index: owner, rest, .. } = self.lanes.find(target);
        let lot = Scan::new(Self::value(self.weights.pick(lane() + owner * WARP))).find(rest);
        Lot { index: owner * WARP + lot.index, ..lot }
    }

    #[inline(always)]
    fn value(stored: F32) -> F32 {
        if COUNTS { stored.to_bits().signed_to_f32() } else { stored }
    }
}

/// A weight in each lane, and the sums up to and with each.
struct Scan {
    weights: F32,
    sums: F32,
}

impl Scan {
    #[inline(always)]
    fn new(weights: F32) -> Self {
        routine!({
            let mut sums = weights;
            for level in 0..WARP.ilog2() {
                sums = sums + from_below(sums, 1 << level);
            }
            Self { weights, sums }
        })
    }

    #[inline(always)]
    fn find(&self, target: f32) -> Lot {
        routine!({
            let present = F32::splat(0.0).less_than(self.weights).bits();
            let past = F32::splat(target).less_than(self.sums).bits() & present;
            let index = if past == 0 { (present | 1).ilog2() } else { past.trailing_zeros() };
            let rest = target - in_lane(from_below(self.sums, 1), index);
            Lot { index, weight: in_lane(self.weights, index), rest }
        })
    }
}

/// The value of the lane `distance` below, or zero if there is none.
#[inline(always)]
fn from_below(values: F32, distance: u32) -> F32 {
    lane().less_than(distance).select(0.0, values.of_lane((lane() - distance) & (WARP - 1)))
}

#[inline(always)]
fn in_lane(values: F32, source: u32) -> f32 {
    values.of_lane(U32::splat(source)).uniform()
}
