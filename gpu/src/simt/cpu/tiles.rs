//! A model of tensor cores for floats, what feeds them, and approximations. It has the GPU's places and types, but not its last bits.
//!
//! The unsafe functions have the contract of those in `memory`.

use half::{bf16, f16};

use super::WIDTH;
use super::memory::pointer;
use crate::simt::lanes::{Lanes, from_fn};
use crate::simt::{F32, Mask, Sums, TILE, Tile, U32};

pub(in crate::simt) use core::hint::black_box as opaque;

pub(in crate::simt) use libm::{exp2f as exp2, log2f as log2};

const SIDE: usize = TILE as usize;

/// What each warp of a block keeps in its registers from one phase to the next.
pub(crate) struct Kept<T, const WARPS: usize>([T; WARPS]);

impl<T: Copy, const WARPS: usize> Kept<T, WARPS> {
    pub fn new(value: T) -> Self {
        Self([value; WARPS])
    }

    pub fn of(&mut self, warp: u32) -> &mut T {
        &mut self.0[warp as usize]
    }
}

/// `mma.m16n8k16`, twice, with the places that the PTX manual gives.
#[inline(never)]
pub(in crate::simt) fn add_float_products(mut sums: Sums, a: Tile, b: Tile, is_bf16: bool) -> Sums {
    let element = |tile: &Tile, row: usize, column: usize| {
        let word = tile.0[row / 8 + column / 8 * 2].0[row % 8 * 4 + column % 8 / 2];
        widen(word >> (column % 2 * 16), is_bf16)
    };
    let right: [[f32; SIDE]; SIDE] = from_fn(|k| from_fn(|column| element(&b, column, k)));
    for row in 0..SIDE {
        let mut products = [0.0; SIDE];
        for (k, right) in right.iter().enumerate() {
            let left = element(&a, row, k);
            products = from_fn(|column| products[column] + left * right[column]);
        }
        for (column, product) in products.into_iter().enumerate() {
            sums.0[row / 8].0[column / 8 * 2 + column % 2].0[row % 8 * 4 + column % 8 / 2] +=
                product;
        }
    }
    sums
}

#[inline(always)]
fn widen(bits: u32, is_bf16: bool) -> f32 {
    if is_bf16 { f32::from_bits(bits << 16) } else { f16::from_bits(bits as u16).to_f32_const() }
}

#[inline(never)]
pub(in crate::simt) fn narrow_pair(low: F32, high: F32, is_bf16: bool) -> U32 {
    let narrow = |x| if is_bf16 { bf16::from_f32(x).to_bits() } else { f16::from_f32(x).to_bits() };
    low.zip(high, |low, high| u32::from(narrow(low)) | u32::from(narrow(high)) << 16)
}

#[inline(never)]
pub(in crate::simt) fn affine_pair(pair: U32, scale_and_bias: U32) -> U32 {
    let half = |shift| {
        pair.zip(scale_and_bias, |x, both| {
            (widen(x >> shift, false) - 1024.0) * widen(both, false) + widen(both >> 16, false)
        })
    };
    narrow_pair(half(0), half(16), false)
}

pub(in crate::simt) fn inverse(x: f32) -> f32 {
    1.0 / x
}

pub(in crate::simt) fn inverse_root(x: f32) -> f32 {
    1.0 / libm::sqrtf(x)
}

#[inline(never)]
pub(in crate::simt) unsafe fn load_squares(
    address: u64,
    offset: U32,
    transposes: bool,
) -> [U32; 4] {
    // SAFETY: the caller's contract.
    let rows = offset.map(|own| unsafe { pointer::<[u16; 8]>(address + u64::from(own)).read() }).0;
    let element = |square: usize, row: usize, column: usize| {
        u32::from(if transposes {
            rows[8 * square + column][row]
        } else {
            rows[8 * square + row][column]
        })
    };
    let pair =
        |square, row, column| element(square, row, column) | element(square, row, column + 1) << 16;
    from_fn(|square| Lanes(from_fn(|lane| pair(square, lane / 4, lane % 4 * 2))))
}

#[inline(never)]
pub(in crate::simt) unsafe fn fetch(to: u64, place: U32, from: u64, offset: U32, mask: Mask) {
    for lane in (0..WIDTH).filter(|&lane| mask.has(lane)) {
        let (to, from) = (to + u64::from(place.0[lane]), from + u64::from(offset.0[lane]));
        // SAFETY: the caller's contract.
        unsafe { pointer::<[u32; 4]>(to).write(pointer::<[u32; 4]>(from).read()) };
    }
}

pub(in crate::simt) fn await_fetches<const LEFT: u32>() {}

#[inline(never)]
pub(in crate::simt) unsafe fn pick_words<const N: usize>(
    address: u64,
    place: U32,
    mask: Mask,
) -> [U32; N] {
    // SAFETY: the caller's contract.
    unsafe { super::stream_some(address, 0, place * 4, mask, [U32::splat(0); N]) }
}

#[inline(never)]
pub(in crate::simt) unsafe fn put_words<const N: usize>(
    address: u64,
    place: U32,
    mask: Mask,
    words: [U32; N],
) {
    for lane in (0..WIDTH).filter(|&lane| mask.has(lane)) {
        let to = pointer::<[u32; N]>(address + 4 * u64::from(place.0[lane]));
        // SAFETY: the caller's contract.
        unsafe { to.write(from_fn(|i| words[i].0[lane])) };
    }
}

pub(in crate::simt) unsafe fn put_shared_words<const N: usize>(
    address: u64,
    offset: U32,
    words: [U32; N],
) {
    // SAFETY: the caller's contract.
    unsafe { put_words(address, offset >> 2, Mask::splat(true), words) }
}
