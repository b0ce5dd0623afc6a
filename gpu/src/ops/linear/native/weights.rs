//! From a chunk in memory to vectors that have a lane for each row of its tile.
//!
//! All places here are constants once the loops are unrolled. So the compiler merges the loads and the
//! shuffles that words have in common.

use super::super::layout::{Field, LANES};
use crate::native::{LINE_BYTES, Register, Vector, unrolled};
use crate::simt::{Dtype, Span};

/// The size of a plane.
pub const PLANE_BYTES: u32 = 16 * LANES;

/// For each four of a chunk, its codes as bytes.
#[inline(always)]
pub fn codes<R: Register, const BITS: u32>(chunk: Span<u8>) -> [Vector<R>; 8] {
    let (words, mut codes) = (words::<R>(chunk, BITS, BITS as usize), [Vector::zero(); 8]);
    unrolled!(for four in 0..8 {
        let [low, high] = Field::of(BITS, four as u32);
        codes[four] = words[low.word] >> low.in_word & low.mask
            | (words[high.word] >> high.in_word & high.mask) << high.in_code;
    });
    codes
}

/// The scales and the biases of a group.
#[inline(always)]
pub fn scales<R: Register>(group: Span<u8>, dtype: Dtype) -> [Vector<R>; 2] {
    let pairs = group.vector::<R>(0);
    pairs.unzip(pairs.swap(1))[0].widen_pair(dtype)
}

/// The first eight floats of each row, of a chunk or of what follows some of its planes.
#[inline(always)]
pub fn floats<R: Register>(chunk: Span<u8>, dtype: Dtype) -> [Vector<R>; 8] {
    let words = words::<R>(chunk, 8 * dtype.bytes(), 2 * dtype.bytes() as usize);
    let mut floats = words;
    if dtype != Dtype::F32 {
        for i in 0..4 {
            [floats[2 * i], floats[2 * i + 1]] = words[i].widen_pair(dtype);
        }
    }
    floats
}

/// The first `count` words of each row, which has `bits` of them.
#[inline(always)]
fn words<R: Register>(chunk: Span<u8>, bits: u32, count: usize) -> [Vector<R>; 8] {
    let mut words = [Vector::zero(); 8];
    unrolled!(for word in 0..count {
        let (lower, parity) = with_word::<R>(chunk, bits, word as u32);
        let (upper, upper_parity) = with_word(chunk, bits, bits + word as u32);
        let upper = if parity == upper_parity { upper } else { upper.swap(1) };
        words[word] = lower.unzip(upper)[parity as usize];
    });
    words
}

/// Two words of each of the layout's eight lanes, and which of the two is their word number `word`.
#[inline(always)]
fn with_word<R: Register>(chunk: Span<u8>, bits: u32, word: u32) -> (Vector<R>, u32) {
    let start = word / 4 * PLANE_BYTES;
    if word / 4 == bits / 2 {
        return (chunk.vector(start), word % 2);
    }
    (chunk.vector(start).unzip(chunk.vector(start + LINE_BYTES))[word as usize % 2], word / 2 % 2)
}
