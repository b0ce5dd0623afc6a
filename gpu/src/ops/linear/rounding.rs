//! The rounding of inputs to integers, for quantised weights.

use crate::simt::{F32, Quad, U32, lane};

/// 127·256, so that an integer splits into two signed bytes, as tensor cores take them.
pub(super) const LARGEST: f32 = 32512.0;

/// Keeps the reciprocal of a step finite.
pub(super) const MIN_MAGNITUDE: f32 = 1e-32;

/// A lane is drowned if its chunk has an input this many times its own largest. Short of that, its
/// error stays below 1e-3 even where the weights ignore that input.
pub(super) const OUTLIER_RATIO: f32 = 64.0;

/// One outlier drowns seven lanes. By chance a pass seldom has this many, and it would cost time.
pub(super) const MIN_DROWNED: u32 = 4;

/// Adding this rounds to an integer n, and leaves n + 128 in the low bits. Their second byte is then the
/// high limb, and their first the low one plus 128.
const ROUNDER: f32 = ((3 << 22) + 128) as f32;

/// A pass as integers: four chunks, each in eight lanes.
pub(super) struct Term {
    /// The limbs of a lane's four.
    pub high: U32,
    pub low: U32,
    /// In a chunk's first lane its step, negated if it has a rest. In the others, the sum of its integers.
    pub note: F32,
    /// What the rounding left.
    pub rest: Quad,
    /// Whether that is to be a second term.
    pub has_rest: bool,
}

impl Term {
    /// Only the first term of a pass may have a rest.
    #[inline(always)]
    pub fn of(x: Quad, is_first: bool) -> Self {
        let mut own_largest = F32::splat(MIN_MAGNITUDE);
        for i in 0..4 {
            own_largest = own_largest.max(x.0[i].abs());
        }
        let mut largest = own_largest;
        for level in 0..3 {
            largest = largest.max(largest.swap(1 << level));
        }
        let drowned = (own_largest * OUTLIER_RATIO).less_than(largest).bits().count_ones();
        let has_rest = drowned >= MIN_DROWNED && is_first;

        let rounded = x.mul_add(F32::splat(LARGEST) / largest, ROUNDER.into());
        let (integers, step) = (rounded - ROUNDER, largest * (1.0 / LARGEST));
        let [a, b, c, d] = integers.0;
        let mut sum = (a + b) + (c + d);
        for level in 0..3 {
            sum = sum + sum.swap(1 << level);
        }

        let [a, b, c, d] = rounded.0;
        let (first, last) =
            (a.to_bits().bytes(b.to_bits(), 0x5410), c.to_bits().bytes(d.to_bits(), 0x5410));
        Self {
            high: first.bytes(last, 0x7531),
            low: first.bytes(last, 0x6420) ^ 0x8080_8080,
            note: (lane() & 7).equals(0).select(if has_rest { -step } else { step }, sum),
            rest: integers.mul_add(step * -1.0, x),
            has_rest,
        }
    }
}
