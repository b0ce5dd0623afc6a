//! The GPU's arithmetic and shuffles, on arrays of 32.

use half::f16;

use super::WIDTH;
use crate::simt::lanes::{Lanes, U32, from_fn};
use crate::simt::{F32, Mask};

#[inline(always)]
pub(in crate::simt) fn lane() -> U32 {
    Lanes(from_fn(|i| i as u32))
}

#[inline(always)]
pub(in crate::simt) fn swap(value: F32, distance: u32) -> F32 {
    Lanes(from_fn(|i| value.0[(i ^ distance as usize) % WIDTH]))
}

#[inline(always)]
pub(in crate::simt) fn of_lane(value: F32, source: U32) -> F32 {
    source.map(|lane| value.0[lane as usize % WIDTH])
}

#[inline(always)]
pub(in crate::simt) fn all(mask: Mask) -> bool {
    mask.0.0.iter().fold(u32::MAX, |all, lane| all & lane) != 0
}

#[inline(always)]
pub(in crate::simt) fn sqrt(x: f32) -> f32 {
    libm::sqrtf(x)
}

#[inline(always)]
pub(in crate::simt) fn from_f16(bits: u32) -> f32 {
    f16::from_bits(bits as u16).to_f32()
}

#[inline(always)]
pub(in crate::simt) fn to_f16(value: f32) -> u32 {
    f16::from_f32(value).to_bits().into()
}

#[inline(always)]
pub(in crate::simt) fn mul_add(a: F32, b: F32, c: F32) -> F32 {
    #[cfg(target_arch = "x86_64")]
    if x86::is_available() {
        // SAFETY: the processor has the instructions.
        return unsafe { x86::mul_add(a, b, c) };
    }
    // Only this copy has its address taken, which lets the other path stay in registers.
    let mut operands = [a, b, c];
    plain_mul_add(&mut operands);
    operands[2]
}

#[inline(never)]
#[cfg_attr(target_arch = "x86_64", cold)]
fn plain_mul_add([a, b, c]: &mut [F32; 3]) {
    // On aarch64, `libm` uses the instruction.
    let scalar = if cfg!(target_arch = "aarch64") { libm::fmaf } else { soft_mul_add };
    *c = Lanes(from_fn(|i| scalar(a.0[i], b.0[i], c.0[i])));
}

/// A fused multiply-add for processors without one. `libm`'s rounds subnormal results twice.
///
/// The product is exact in f64. The sum is rounded to odd, which keeps enough of what it loses for
/// the rounding to f32 to be the right one.
fn soft_mul_add(a: f32, b: f32, c: f32) -> f32 {
    let (product, addend) = (f64::from(a) * f64::from(b), f64::from(c));
    let sum = product + addend;
    let from_addend = sum - product;
    let lost = (product - (sum - from_addend)) + (addend - from_addend);
    let odd = match sum.to_bits() & 1 {
        0 if lost > 0.0 => sum.next_up(),
        0 if lost < 0.0 => sum.next_down(),
        _ => sum,
    };
    odd as f32
}

#[inline(always)]
pub(in crate::simt) fn ballot(mask: Mask) -> u32 {
    (0..WIDTH).fold(0, |bits, lane| bits | mask.0.0[lane] & 1 << lane)
}

#[inline(always)]
pub(in crate::simt) fn add_products(mut sum: U32, unsigned: U32, signed: U32) -> U32 {
    for shift in [0, 8, 16, 24] {
        sum = sum + (unsigned >> shift & 0xff) * signed.map(|bytes| (bytes >> shift) as i8 as u32);
    }
    sum
}

#[inline(always)]
pub(in crate::simt) fn add_tile_products(
    mut c: [U32; 4],
    a: [U32; 4],
    b: [U32; 2],
    a_is_signed: bool,
) -> [U32; 4] {
    // Each lane meets the words of the four lanes that share its row, and of those with its columns.
    for word in 0..8 {
        let (half, holder) = (word / 4, word % 4);
        for (i, sum) in c.iter_mut().enumerate() {
            let row = Lanes(from_fn(|lane| a[2 * half + i / 2].0[lane / 4 * 4 + holder]));
            let column = Lanes(from_fn(|lane| b[half].0[(lane % 4 * 2 + i % 2) * 4 + holder]));
            let (unsigned, signed) = if a_is_signed { (column, row) } else { (row, column) };
            *sum = sum.add_products(unsigned, signed);
        }
    }
    c
}

#[inline(always)]
pub(in crate::simt) fn choose_bytes(low: U32, high: U32, choice: u32) -> U32 {
    let mut chosen = U32::splat(0);
    for place in 0..4 {
        let byte = choice >> (4 * place) & 7;
        chosen =
            chosen | (if byte < 4 { low } else { high } >> (byte % 4 * 8) & 0xff) << (8 * place);
    }
    chosen
}

#[cfg(target_arch = "x86_64")]
pub(super) mod x86 {
    use core::arch::x86_64::{__m256, _mm256_fmadd_ps};
    use core::mem::transmute;

    use super::{F32, Lanes};

    cpufeatures::new!(features, "avx2", "fma");

    #[inline(always)]
    pub fn is_available() -> bool {
        features::get()
    }

    #[inline]
    #[target_feature(enable = "avx2,fma")]
    pub fn mul_add(a: F32, b: F32, c: F32) -> F32 {
        // SAFETY: both types are 32 floats.
        let [a, b, mut c] =
            unsafe { transmute::<[[f32; 32]; 3], [[__m256; 4]; 3]>([a.0, b.0, c.0]) };
        for i in 0..4 {
            c[i] = _mm256_fmadd_ps(a[i], b[i], c[i]);
        }
        // SAFETY: both types are 32 floats.
        Lanes(unsafe { transmute::<[__m256; 4], [f32; 32]>(c) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_soft_multiply_add_rounds_a_subnormal_result_once() {
        let [a, b, c] = [0x9700_0800, 0x1cff_f001, 0x0001_0002].map(f32::from_bits);
        assert_eq!(soft_mul_add(a, b, c).to_bits(), 0x0001_0001);
        assert_eq!(soft_mul_add(f32::MAX, 2.0, f32::NEG_INFINITY), f32::NEG_INFINITY);
    }

    #[test]
    fn the_vector_multiply_add_has_the_bits_of_the_plain_one() {
        let mut bits = 1u32;
        let mut random = || {
            Lanes(core::array::from_fn(|_| {
                bits = bits.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                f32::from_bits(bits & 0xbfff_ffff)
            }))
        };
        for _ in 0..10_000 {
            let (a, b) = (random(), random());
            // The second addend cancels the product, and leaves just what a second rounding loses.
            for c in [random(), -(a * b)] {
                let mut plain = [a, b, c];
                plain_mul_add(&mut plain);
                assert_eq!(mul_add(a, b, c).to_bits().0, plain[2].to_bits().0);
            }
        }
    }
}
