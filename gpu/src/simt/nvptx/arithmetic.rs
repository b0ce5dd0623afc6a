//! Arithmetic, shuffles and votes.

use core::arch::asm;

use super::{
    ALL_LANES, Four, multiply_bytes, multiply_signed_rows, shuffle, shuffle_xor, this_lane,
    vote_all, vote_ballot,
};
use crate::simt::lanes::{Lanes, U32};
use crate::simt::{F32, Mask, WARP};

#[inline(always)]
pub(in crate::simt) fn lane() -> U32 {
    Lanes([this_lane()])
}

#[inline(always)]
pub(in crate::simt) fn mul_add(a: F32, b: F32, c: F32) -> F32 {
    Lanes([core::intrinsics::fmaf32(a.0[0], b.0[0], c.0[0])])
}

#[inline(always)]
pub(in crate::simt) fn sqrt(x: f32) -> f32 {
    core::intrinsics::sqrtf32(x)
}

#[inline(always)]
pub(in crate::simt) fn swap(value: F32, distance: u32) -> F32 {
    // SAFETY: kernel code branches only on values that the whole warp shares.
    Lanes([unsafe { shuffle_xor(ALL_LANES, value.0[0], distance, WARP - 1) }])
}

#[inline(always)]
pub(in crate::simt) fn of_lane(value: F32, source: U32) -> F32 {
    // SAFETY: kernel code branches only on values that the whole warp shares.
    let bits = unsafe { shuffle(ALL_LANES, value.0[0].to_bits(), source.0[0], WARP - 1) };
    Lanes([f32::from_bits(bits)])
}

#[inline(always)]
pub(in crate::simt) fn all(mask: Mask) -> bool {
    // SAFETY: kernel code branches only on values that the whole warp shares.
    unsafe { vote_all(ALL_LANES, mask.has(0)) }
}

#[inline(always)]
pub(in crate::simt) fn from_f16(bits: u32) -> f32 {
    let value;
    // SAFETY: a conversion between registers.
    unsafe {
        asm!("cvt.f32.f16 {}, {};", out(reg32) value, in(reg16) bits as u16,
            options(pure, nomem, nostack));
    }
    value
}

#[inline(always)]
pub(in crate::simt) fn to_f16(value: f32) -> u32 {
    let bits: u16;
    // SAFETY: a conversion between registers.
    unsafe {
        asm!("cvt.rn.f16.f32 {}, {};", out(reg16) bits, in(reg32) value,
            options(pure, nomem, nostack));
    }
    bits.into()
}

#[inline(always)]
pub(in crate::simt) fn ballot(mask: Mask) -> u32 {
    // SAFETY: kernel code branches only on values that the whole warp shares.
    unsafe { vote_ballot(ALL_LANES, mask.has(0)) }
}

#[inline(always)]
pub(in crate::simt) fn add_products(sum: U32, unsigned: U32, signed: U32) -> U32 {
    let mut sum = sum.0[0];
    // SAFETY: arithmetic on registers.
    unsafe {
        asm!("dp4a.u32.s32 {0}, {1}, {2}, {0};", inout(reg32) sum, in(reg32) unsigned.0[0],
            in(reg32) signed.0[0], options(pure, nomem, nostack));
    }
    Lanes([sum])
}

#[inline(always)]
pub(in crate::simt) fn add_tile_products(
    c: [U32; 4],
    a: [U32; 4],
    b: [U32; 2],
    a_is_signed: bool,
) -> [U32; 4] {
    let ([a0, a1, a2, a3], [b0, b1]) = (a.map(|it| it.0[0]), b.map(|it| it.0[0]));
    let [c0, c1, c2, c3] = c.map(|it| it.0[0]);
    // SAFETY: kernel code branches only on values that the whole warp shares.
    let Four(d0, d1, d2, d3) = unsafe {
        if a_is_signed {
            multiply_signed_rows(a0, a1, a2, a3, b0, b1, c0, c1, c2, c3)
        } else {
            multiply_bytes(a0, a1, a2, a3, b0, b1, c0, c1, c2, c3)
        }
    };
    [d0, d1, d2, d3].map(U32::splat)
}

#[inline(always)]
pub(in crate::simt) fn choose_bytes(low: U32, high: U32, choice: u32) -> U32 {
    let chosen;
    // SAFETY: arithmetic on registers.
    unsafe {
        asm!("prmt.b32 {}, {}, {}, {};", out(reg32) chosen, in(reg32) low.0[0], in(reg32) high.0[0],
            in(reg32) choice, options(pure, nomem, nostack));
    }
    Lanes([chosen])
}
