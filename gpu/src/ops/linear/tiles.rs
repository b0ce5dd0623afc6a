//! A piece of 4 or 8 bits times the inputs, on a tensor core. Its sums are integers, and so exact.
//!
//! One product is a chunk of all 16 rows with eight columns. Those are four pairs of a high and a low
//! limb, and lane 4g + t gets the sums of pair t with rows g and g + 8.

use super::lanes::add_terms;
use super::layout::PLANE_LEN;
use super::tiling::{INTEGERS_LEN, LIMB_LEN, NOTES, QUARTERS, pass_len, segment_passes};
use super::weights::Weights;
use crate::simt::{Dtype, F32, Shared, U32, lane};

const NIBBLES: u32 = 0x0f0f_0f0f;

/// A lane's part of one route's inputs, for each pass: two words of its column, and its chunk's notes.
pub(super) type Columns = [[[U32; 2]; 2]; 4];

/// For one route, the pairs are the four chunks of a pass.
#[inline(always)]
pub(super) fn columns(bits: u32, x: Shared) -> Columns {
    let mut columns = [[[U32::splat(0); 2]; 2]; 4];
    for pass in 0..segment_passes(bits) {
        let start = pass * pass_len(bits);
        let notes = x.words(start + NOTES, (lane() & 3) * 2);
        columns[pass as usize] = [column(bits, x, start, pair_of_column() * INTEGERS_LEN), notes];
    }
    columns
}

/// A lane's sums for its two rows, over its class of chunks; and its steps, whose signs tell of a rest.
#[inline(always)]
pub(super) fn with_one(weights: &Weights, bits: u32, dtype: Dtype, x: &Columns) -> ([F32; 2], U32) {
    // The passes take turns, since each product waits for the one before it.
    let mut dots = [[U32::splat(0); 4]; 4];
    for step in 0..4 {
        for pass in 0..segment_passes(bits) as usize {
            let words = &weights.words[pass * 2 * bits as usize..];
            dots[pass] = if bits == 4 {
                add_nibbles(dots[pass], words, x[pass][0], step)
            } else {
                let [first, second] = x[pass][0];
                let columns = [only_for(step, first), only_for(step, second)];
                U32::add_tile_products(dots[pass], rows(words, bits, step), columns)
            };
        }
    }
    let (mut sums, mut signs) = ([F32::splat(0.0); 2], U32::splat(0));
    for pass in 0..segment_passes(bits) as usize {
        sums = add_terms(sums, dots[pass], weights.scales[pass], dtype, x[pass][1]);
        signs = signs | x[pass][1][0];
    }
    (sums, signs)
}

/// Each chunk meets its own pair, and zeros in the place of the other three.
#[inline(always)]
fn only_for(chunk: u32, column: U32) -> U32 {
    column * pair_of_column().is(chunk)
}

/// One of a pass's four products: with the high nibbles of two chunks, and in the last two with the low.
/// Logic is what an SM has least of, so the high ones stay where they are, and their sums are shifted.
#[inline(always)]
fn add_nibbles(mut dots: [U32; 4], words: &[U32], column: [U32; 2], step: u32) -> [U32; 4] {
    let (half, chunk) = (1 - step / 2, step % 2 * 2);
    let (mask, column, mut rows) = (NIBBLES << (4 * half), column[half as usize], dots);
    for i in 0..4 {
        rows[i] = words[2 * chunk as usize + i] & mask;
        dots[i] = dots[i].signed_shift(if step == 2 { 4 } else { 0 });
    }
    U32::add_tile_products(dots, rows, [only_for(chunk, column), only_for(chunk + 1, column)])
}

/// The same for up to four `routes`, whose inputs lie `step` apart. Each is a pair, so a lane has the
/// whole sums of one. Pairs without a route repeat the last.
#[inline(always)]
pub(super) fn with_four(
    weights: &Weights,
    bits: u32,
    dtype: Dtype,
    x: Shared,
    (routes, step): (u32, u32),
) -> ([F32; 2], U32) {
    let (of_column, of_sums) =
        (pair_of_column().min(routes - 1) * step, (lane() & 3).min(routes - 1) * step);
    let (mut sums, mut signs) = ([[F32::splat(0.0); 2]; QUARTERS as usize], U32::splat(0));
    for pass in 0..segment_passes(bits) {
        let (start, mut inputs) =
            (pass * pass_len(bits), [[[U32::splat(0); 2]; 3]; QUARTERS as usize]);
        for class in 0..QUARTERS {
            let ([low, high], holder) = (weights.scales[pass as usize], (lane() & !3) + class);
            inputs[class as usize] = [
                column(bits, x, start + class * INTEGERS_LEN, of_column),
                x.words(start + NOTES + 2 * class, of_sums),
                [low.of_lane(holder), high.of_lane(holder)],
            ];
        }
        for class in 0..QUARTERS as usize {
            let [column, notes, scales] = inputs[class];
            let rows = rows(&weights.words, bits, pass * QUARTERS + class as u32);
            let dots = U32::add_tile_products([U32::splat(0); 4], rows, column);
            (sums[class], signs) =
                (add_terms(sums[class], dots, scales, dtype, notes), signs | notes[0]);
        }
    }
    let [a, b, c, d] = sums;
    ([(a[0] + b[0]) + (c[0] + d[0]), (a[1] + b[1]) + (c[1] + d[1])], signs)
}

/// The pair that a lane has a column of.
#[inline(always)]
fn pair_of_column() -> U32 {
    lane() >> 3
}

/// The limbs that meet a lane's [`rows`], in the chunk that lies at `start` plus its `offset`.
#[inline(always)]
fn column(bits: u32, x: Shared, start: u32, offset: U32) -> [U32; 2] {
    let limb = offset + (lane() >> 2 & 1) * LIMB_LEN;
    if bits == 4 {
        return x.words(start, limb + (lane() & 3) * 2);
    }
    let own = limb + (lane() & 3);
    [x.words::<1>(start, own)[0], x.words::<1>(start + 4, own)[0]]
}

/// A lane's two fours of each of its rows in a chunk, as bytes.
#[inline(always)]
fn rows(words: &[U32], bits: u32, chunk: u32) -> [U32; 4] {
    let words = &words[(chunk * bits / 2) as usize..];
    if bits == 4 {
        [words[0] & NIBBLES, words[1] & NIBBLES, words[0] >> 4 & NIBBLES, words[1] >> 4 & NIBBLES]
    } else {
        [words[0], words[2], words[1], words[3]]
    }
}

/// The same for a chunk that lies in shared memory as it is stored.
#[inline(always)]
pub(super) fn rows_in(chunk: Shared, bits: u32) -> [U32; 4] {
    let mut words = [U32::splat(0); 4];
    for plane in 0..bits / 2 {
        [words[plane as usize]] = chunk.words(plane * PLANE_LEN, lane());
    }
    rows(&words, bits, 0)
}
