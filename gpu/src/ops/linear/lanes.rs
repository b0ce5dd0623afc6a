//! A piece times one route's inputs, with each lane on its own. All give a lane's sums for its two rows.

use super::layout::{CHUNK, Field, LANES};
use super::tiling::{FLOATS_LEN, INTEGERS_LEN, LIMB_LEN, NOTES, pass_len, segment_passes};
use super::weights::Weights;
use crate::simt::{Dtype, F32, Shared, U32, lane};

/// Also gives the steps of its chunks, whose signs tell of a rest.
#[inline(always)]
pub(super) fn with_codes(weights: &Weights, bits: u32, dtype: Dtype, x: Shared) -> ([F32; 2], U32) {
    let (mut sums, mut signs, chunk) =
        ([F32::splat(0.0); 2], U32::splat(0), lane() >> LANES.ilog2());
    for pass in 0..segment_passes(bits) {
        let (start, mut dots) = (pass * pass_len(bits), [U32::splat(0); 4]);
        for half in 0..2 {
            let high = x.words::<4>(start + 4 * half, chunk * INTEGERS_LEN);
            let low = x.words::<4>(start + 4 * half + LIMB_LEN, chunk * INTEGERS_LEN);
            for i in 0..8 {
                let (row, four) = (i / 4, i % 4);
                let words = &weights.words[((2 * pass + row as u32) * bits) as usize..];
                let codes = four_codes(words, bits, 4 * half + four as u32);
                dots[2 * row] = dots[2 * row].add_products(codes, high[four]);
                dots[2 * row + 1] = dots[2 * row + 1].add_products(codes, low[four]);
            }
        }
        let notes = x.words(start + NOTES, chunk * 2);
        sums = add_terms(sums, dots, weights.scales[pass as usize], dtype, notes);
        signs = signs | notes[0];
    }
    (sums, signs)
}

/// Adds a chunk's term to the sum of each row. `dots` has the products with the high and the low limbs,
/// for the first row and then the second.
#[inline(always)]
pub(super) fn add_terms(
    mut sums: [F32; 2],
    dots: [U32; 4],
    scales: [U32; 2],
    dtype: Dtype,
    [step, x_sum]: [U32; 2],
) -> [F32; 2] {
    for row in 0..2 {
        let ([scale, bias], dot) =
            (dtype.widen_pair(scales[row]), dots[2 * row] * 256 + dots[2 * row + 1]);
        let term = dot.signed_to_f32().mul_add(scale, bias * F32::from_bits(x_sum));
        sums[row] = term.mul_add(F32::from_bits(step).abs(), sums[row]);
    }
    sums
}

/// Four number `four` of the row whose `words` these are, as bytes.
#[inline(always)]
fn four_codes(words: &[U32], bits: u32, four: u32) -> U32 {
    let [low, high] = Field::of(bits, four);
    let low = words[low.word] >> low.in_word & low.mask;
    low | (words[high.word] >> high.in_word & high.mask) << high.in_code
}

/// The inputs of a lane's chunk.
#[inline(always)]
pub(super) fn floats(x: Shared) -> [U32; CHUNK as usize] {
    let mut floats = [U32::splat(0); CHUNK as usize];
    for four in 0..CHUNK / 4 {
        let words = x.words::<4>(4 * four, (lane() >> LANES.ilog2()) * FLOATS_LEN);
        for i in 0..4 {
            floats[4 * four as usize + i] = words[i];
        }
    }
    floats
}

#[inline(always)]
pub(super) fn with_floats(weights: &Weights, dtype: Dtype, x: &[U32; CHUNK as usize]) -> [F32; 2] {
    let mut sums = [F32::splat(0.0); 2];
    for i in 0..CHUNK as usize {
        for row in 0..2 {
            let index = row * CHUNK as usize + i;
            let weight = match dtype {
                Dtype::F32 => F32::from_bits(weights.words[index]),
                _ => dtype.widen_pair(weights.words[index / 2])[index % 2],
            };
            sums[row] = weight.mul_add(F32::from_bits(x[i]), sums[row]);
        }
    }
    sums
}
