//! NEON. A register is a quarter of a vector.

use core::arch::aarch64::*;
use core::arch::asm;

use crate::native::isa::two::Two;
use crate::native::isa::{Register, Spread, instructions};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Neon<const HAS_DOT: bool>(float32x4_t);

impl<const HAS_DOT: bool> Neon<HAS_DOT> {
    instructions! {
        of_words(words: uint32x4_t) = Self(vreinterpretq_f32_u32(words));
        add_bytes(self, codes: Self, inputs: u32) = Self(dot(self.0, codes.0, Self::splat(inputs).0));
        odd_bytes(self) = Self(vreinterpretq_f32_u16(vshrq_n_u16::<8>(vreinterpretq_u16_f32(self.0))));
        // The four lower or upper `halves`, each to a sum of its own.
        add_halves(self, halves: Self, inputs: u32, is_upper: bool) = {
            let (sums, halves) = (vreinterpretq_s32_f32(self.0), vreinterpretq_s16_f32(halves.0));
            let inputs = vreinterpretq_s16_f32(Self::splat(inputs).0);
            Self(vreinterpretq_f32_s32(if is_upper {
                vmlal_high_s16(sums, halves, inputs)
            } else {
                vmlal_s16(sums, vget_low_s16(halves), vget_low_s16(inputs))
            }))
        };
        add_neighbours(self, other: Self) = Self::of_words(vpaddq_u32(self.words(), other.words()));
    }

    #[inline(always)]
    fn words(self) -> uint32x4_t {
        // SAFETY: the target has NEON.
        unsafe { vreinterpretq_u32_f32(self.0) }
    }
}

/// Adds the four products of signed bytes in each word. Its intrinsic is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn dot(mut sums: float32x4_t, a: float32x4_t, b: float32x4_t) -> float32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl<const HAS_DOT: bool> Register for Neon<HAS_DOT> {
    type Four = Two<Two<Self>>;

    instructions! {
        splat(bits: u32) = Self::of_words(vdupq_n_u32(bits));

        add(self, other: Self) = Self(vaddq_f32(self.0, other.0));
        sub(self, other: Self) = Self(vsubq_f32(self.0, other.0));
        mul(self, other: Self) = Self(vmulq_f32(self.0, other.0));
        div(self, other: Self) = Self(vdivq_f32(self.0, other.0));
        mul_add(self, factor: Self, addend: Self) = Self(vfmaq_f32(addend.0, self.0, factor.0));
        if_less(self, limit: Self, then: Self, otherwise: Self) =
            Self(vbslq_f32(vcltq_f32(self.0, limit.0), then.0, otherwise.0));

        and(self, other: Self) = Self::of_words(vandq_u32(self.words(), other.words()));
        or(self, other: Self) = Self::of_words(vorrq_u32(self.words(), other.words()));
        xor(self, other: Self) = Self::of_words(veorq_u32(self.words(), other.words()));
        wrapping_add(self, other: Self) = Self::of_words(vaddq_u32(self.words(), other.words()));
        shift_left(self, counts: Self) =
            Self::of_words(vshlq_u32(self.words(), vreinterpretq_s32_f32(counts.0)));
        shift_right(self, counts: Self) =
            Self::of_words(vshlq_u32(self.words(), vnegq_s32(vreinterpretq_s32_f32(counts.0))));

        signed_to_f32(self) = Self(vcvtq_f32_s32(vreinterpretq_s32_f32(self.0)));
        widen_f16(self) = Self(vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(self.words()))));
        narrow_f16(self) = Self::of_words(vmovl_u16(vreinterpret_u16_f16(vcvt_f16_f32(self.0))));

        unzip(self, other: Self, is_odd: bool) =
            Self(if is_odd { vuzp2q_f32(self.0, other.0) } else { vuzp1q_f32(self.0, other.0) });
        swap(self, distance: u32) =
            Self(if distance == 1 { vrev64q_f32(self.0) } else { vextq_f32::<2>(self.0, self.0) });
    }

    #[inline(always)]
    fn apart<T>(work: impl FnOnce() -> T) -> T {
        #[inline(never)]
        #[target_feature(enable = "dotprod")]
        fn with_dot<T>(work: impl FnOnce() -> T) -> T {
            work()
        }

        #[inline(never)]
        fn without<T>(work: impl FnOnce() -> T) -> T {
            work()
        }

        // SAFETY: the processor has the instructions, by the contract of `isa`.
        if HAS_DOT { unsafe { with_dot(work) } } else { without(work) }
    }

    #[inline(always)]
    unsafe fn load_halves(halves: *const u16) -> Self {
        // SAFETY: the caller's contract.
        unsafe { Self::of_words(vmovl_u16(halves.cast::<uint16x4_t>().read_unaligned())) }
    }

    /// The dot product takes its codes as signed, which those of eight bits are not.
    #[inline(always)]
    fn spread(bits: u32) -> Spread {
        if HAS_DOT && bits < 8 { Spread::Bytes } else { Spread::Halves }
    }

    #[inline(always)]
    fn add_products([a, b]: [Self; 2], codes: Self, inputs: [u32; 2], bits: u32) -> [Self; 2] {
        if HAS_DOT && Self::spread(bits) == Spread::Bytes {
            return [a.add_bytes(codes, inputs[0]), b.add_bytes(codes, inputs[1])];
        }
        let (even, odd) = (codes.and(Self::splat(0x00ff_00ff)), codes.odd_bytes());
        [
            a.add_halves(even, inputs[0], false).add_halves(odd, inputs[1], false),
            b.add_halves(even, inputs[0], true).add_halves(odd, inputs[1], true),
        ]
    }

    #[inline(always)]
    fn total([a, b]: [Self; 2], bits: u32) -> Self {
        match Self::spread(bits) {
            Spread::Bytes => a.wrapping_add(b.shift_left(Self::splat(8))),
            Spread::Halves => a.add_neighbours(b),
        }
    }
}
