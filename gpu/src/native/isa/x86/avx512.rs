//! AVX-512 with VNNI. A register is a whole vector.

use core::arch::x86_64::*;
use core::mem::transmute;

use crate::native::isa::two::Two;
use crate::native::isa::{Register, Spread, instructions};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Avx512(__m512);

impl Avx512 {
    instructions! {
        of_words(words: __m512i) = Self(_mm512_castsi512_ps(words));
        places() = Self::of_words(_mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
        add_bytes(self, codes: Self, inputs: u32) =
            Self::of_words(_mm512_dpbusd_epi32(self.words(), codes.words(), Self::splat(inputs).words()));
    }

    #[inline(always)]
    fn words(self) -> __m512i {
        // SAFETY: the processor has the instruction, by the contract of `isa`.
        unsafe { _mm512_castps_si512(self.0) }
    }
}

impl Register for Avx512 {
    type Four = Two<Two<Self>>;

    instructions! {
        // No intrinsic, which would keep `Into::into` from being inlined.
        splat(bits: u32) = Self(transmute::<[u32; 16], __m512>([bits; 16]));

        add(self, other: Self) = Self(_mm512_add_ps(self.0, other.0));
        sub(self, other: Self) = Self(_mm512_sub_ps(self.0, other.0));
        mul(self, other: Self) = Self(_mm512_mul_ps(self.0, other.0));
        div(self, other: Self) = Self(_mm512_div_ps(self.0, other.0));
        mul_add(self, factor: Self, addend: Self) = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        if_less(self, limit: Self, then: Self, otherwise: Self) = {
            let is_less = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, limit.0);
            Self(_mm512_mask_blend_ps(is_less, otherwise.0, then.0))
        };

        and(self, other: Self) = Self::of_words(_mm512_and_si512(self.words(), other.words()));
        or(self, other: Self) = Self::of_words(_mm512_or_si512(self.words(), other.words()));
        xor(self, other: Self) = Self::of_words(_mm512_xor_si512(self.words(), other.words()));
        wrapping_add(self, other: Self) = Self::of_words(_mm512_add_epi32(self.words(), other.words()));
        shift_left(self, counts: Self) = Self::of_words(_mm512_sllv_epi32(self.words(), counts.words()));
        shift_right(self, counts: Self) = Self::of_words(_mm512_srlv_epi32(self.words(), counts.words()));

        signed_to_f32(self) = Self(_mm512_cvtepi32_ps(self.words()));
        widen_f16(self) = Self(_mm512_cvtph_ps(_mm512_cvtepi32_epi16(self.words())));
        narrow_f16(self) =
            Self::of_words(_mm512_cvtepu16_epi32(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0)));

        unzip(self, other: Self, is_odd: bool) = {
            let places = Self::places().shift_left(Self::splat(1)).or(Self::splat(is_odd.into()));
            Self(_mm512_permutex2var_ps(self.0, places.words(), other.0))
        };
        swap(self, distance: u32) =
            Self(_mm512_permutexvar_ps(Self::places().xor(Self::splat(distance)).words(), self.0));
    }

    #[inline(always)]
    fn apart<T>(work: impl FnOnce() -> T) -> T {
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
        fn enabled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has the instructions, by the contract of `isa`.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    unsafe fn load_halves(halves: *const u16) -> Self {
        // SAFETY: the caller's contract, and that of `isa`.
        unsafe { Self::of_words(_mm512_cvtepu16_epi32(_mm256_loadu_si256(halves.cast()))) }
    }

    #[inline(always)]
    fn spread(_bits: u32) -> Spread {
        Spread::Bytes
    }

    #[inline(always)]
    fn add_products([low, high]: [Self; 2], codes: Self, inputs: [u32; 2], _: u32) -> [Self; 2] {
        [low.add_bytes(codes, inputs[0]), high.add_bytes(codes, inputs[1])]
    }

    #[inline(always)]
    fn total([low, high]: [Self; 2], _bits: u32) -> Self {
        low.wrapping_add(high.shift_left(Self::splat(8)))
    }
}
