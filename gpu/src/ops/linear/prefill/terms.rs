//! A piece of the weights times a turn of tokens.
//!
//! Lane 4g + t gets the sums of rows g and g + 8 with tokens 2t and 2t + 1 of each octet.

use super::scratch::{CHUNK_LEN, NOTES, OCTETS, PASS_LEN};
use crate::ops::linear::tiles::rows;
use crate::ops::linear::tiling::{QUARTERS, segment_passes};
use crate::ops::linear::weights::Weights;
use crate::simt::{Dtype, F32, Quad, U32, lane, routine};

/// For each octet: both tokens in the first row, and then in the second.
pub(super) type Sums = [Quad; OCTETS as usize];

/// An integer that is added to the bits of this float is added to its value, up to 2²². Sums with a limb
/// stay below 2²⁰, so they need no conversion, which an SM does at a fraction of the rate.
const BASE: f32 = (3 << 22) as f32;

/// Bit i is set for pass i.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Passes(u32);

impl Passes {
    pub const NONE: Self = Self(0);

    /// Those of a segment that start within a row of so many chunks. The others would add zeros.
    #[inline(always)]
    pub fn within(chunks: u32, segment: u32, bits: u32) -> Self {
        let left = chunks.div_ceil(QUARTERS) - segment * segment_passes(bits);
        Self((1 << left.min(segment_passes(bits))) - 1)
    }
}

/// Adds up the terms of some `passes`, whose four words at a start plus each lane's offset `read` gives.
/// Also gives the passes in which a token has a rest.
#[inline(always)]
pub(super) fn multiply(
    weights: &Weights,
    bits: u32,
    dtype: Dtype,
    passes: Passes,
    read: impl Fn(u32, U32) -> [U32; 4],
) -> (Sums, Passes) {
    let (mut classes, mut signs) = ([Sums::default(); QUARTERS as usize], U32::splat(0));
    for pass in 0..segment_passes(bits) {
        // This branch also keeps `ptxas` from starting on later passes, for which it has no registers.
        if passes.0 >> pass & 1 == 0 {
            continue;
        }
        for class in 0..QUARTERS {
            let mut inputs = [[[U32::splat(0); 4]; 2]; OCTETS as usize];
            for octet in 0..OCTETS {
                let start = pass * PASS_LEN + (octet * QUARTERS + class) * CHUNK_LEN;
                let (limbs, notes) =
                    (read(start, lane() * 4), read(start + NOTES, (lane() & 3) * 4));
                inputs[octet as usize] = [limbs, notes];
                if class == 0 {
                    signs = signs | (notes[0] | notes[2]) >> 31 << pass;
                }
            }
            let ([low, high], holder) = (weights.scales[pass as usize], (lane() & !3) + class);
            let scales =
                [dtype.widen_pair(low.of_lane(holder)), dtype.widen_pair(high.of_lane(holder))];
            let (codes, sums) =
                (rows(&weights.words, bits, pass * QUARTERS + class), &mut classes[class as usize]);
            for octet in 0..OCTETS as usize {
                sums[octet] = routine!(add_terms(sums[octet], codes, scales, inputs[octet]));
            }
        }
    }

    let ([a, b, c, d], mut rests) = (classes, Passes::NONE);
    if !signs.equals(0).all() {
        for pass in 0..segment_passes(bits) {
            rests.0 |= u32::from(!(signs >> pass & 1).equals(0).all()) << pass;
        }
    }
    (add(add(a, b), add(c, d)), rests)
}

#[inline(always)]
pub(super) fn add(mut sums: Sums, more: Sums) -> Sums {
    for octet in 0..OCTETS as usize {
        sums[octet] = sums[octet] + more[octet];
    }
    sums
}

/// Adds one chunk's term to each of an octet's sums.
#[inline(always)]
fn add_terms(
    mut sums: Quad,
    codes: [U32; 4],
    scales: [[F32; 2]; 2],
    [limbs, notes]: [[U32; 4]; 2],
) -> Quad {
    let bases = [U32::splat(BASE.to_bits()); 4];
    let high = Quad::from_bits(U32::add_tile_products(bases, codes, [limbs[0], limbs[1]]));
    let low = Quad::from_bits(U32::add_tile_products(bases, codes, [limbs[2], limbs[3]]));
    // The multiply-add is exact, so this rounds once, as the conversion of the whole integer does.
    let (dots, notes) =
        (high.mul_add(256.0, Quad::splat(-257.0 * BASE)) + low, Quad::from_bits(notes).0);
    for i in 0..4 {
        let ([scale, bias], step, x_sum) = (scales[i / 2], notes[i % 2 * 2], notes[i % 2 * 2 + 1]);
        sums.0[i] = dots.0[i].mul_add(scale, bias * x_sum).mul_add(step.abs(), sums.0[i]);
    }
    sums
}
