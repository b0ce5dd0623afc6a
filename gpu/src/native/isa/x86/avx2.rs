//! AVX2, with FMA and F16C. A register is half of a vector.

use core::arch::x86_64::*;
use core::mem::transmute;

use crate::native::isa::two::Two;
use crate::native::isa::{Register, Spread, instructions};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Avx2(__m256);

impl Avx2 {
    instructions! {
        of_words(words: __m256i) = Self(_mm256_castsi256_ps(words));
        // To sums of 16 bits.
        add_bytes(self, codes: Self, inputs: u32) = {
            let pairs = _mm256_maddubs_epi16(codes.words(), Self::splat(inputs).words());
            Self::of_words(_mm256_add_epi16(self.words(), pairs))
        };
        add_halves(self, halves: Self, inputs: u32) = {
            let pairs = _mm256_madd_epi16(halves.words(), Self::splat(inputs).words());
            self.wrapping_add(Self::of_words(pairs))
        };
        odd_bytes(self) = Self::of_words(_mm256_srli_epi16::<8>(self.words()));
    }

    #[inline(always)]
    fn words(self) -> __m256i {
        // SAFETY: the processor has the instruction, by the contract of `isa`.
        unsafe { _mm256_castps_si256(self.0) }
    }
}

impl Register for Avx2 {
    type Four = Two<Two<Self>>;

    instructions! {
        // No intrinsic, which would keep `Into::into` from being inlined.
        splat(bits: u32) = Self(transmute::<[u32; 8], __m256>([bits; 8]));

        add(self, other: Self) = Self(_mm256_add_ps(self.0, other.0));
        sub(self, other: Self) = Self(_mm256_sub_ps(self.0, other.0));
        mul(self, other: Self) = Self(_mm256_mul_ps(self.0, other.0));
        div(self, other: Self) = Self(_mm256_div_ps(self.0, other.0));
        mul_add(self, factor: Self, addend: Self) = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        if_less(self, limit: Self, then: Self, otherwise: Self) =
            Self(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, limit.0)));

        and(self, other: Self) = Self(_mm256_and_ps(self.0, other.0));
        or(self, other: Self) = Self(_mm256_or_ps(self.0, other.0));
        xor(self, other: Self) = Self(_mm256_xor_ps(self.0, other.0));
        wrapping_add(self, other: Self) = Self::of_words(_mm256_add_epi32(self.words(), other.words()));
        shift_left(self, counts: Self) = Self::of_words(_mm256_sllv_epi32(self.words(), counts.words()));
        shift_right(self, counts: Self) = Self::of_words(_mm256_srlv_epi32(self.words(), counts.words()));

        signed_to_f32(self) = Self(_mm256_cvtepi32_ps(self.words()));
        widen_f16(self) = {
            let (lower, upper) =
                (_mm256_castsi256_si128(self.words()), _mm256_extracti128_si256::<1>(self.words()));
            Self(_mm256_cvtph_ps(_mm_packus_epi32(lower, upper)))
        };
        narrow_f16(self) =
            Self::of_words(_mm256_cvtepu16_epi32(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0)));

        unzip(self, other: Self, is_odd: bool) = {
            let in_each_half = if is_odd {
                _mm256_shuffle_ps::<0b11_01_11_01>(self.0, other.0)
            } else {
                _mm256_shuffle_ps::<0b10_00_10_00>(self.0, other.0)
            };
            Self::of_words(_mm256_permute4x64_epi64::<0b11_01_10_00>(Self(in_each_half).words()))
        };
        swap(self, distance: u32) = {
            let places = Self::of_words(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
            Self(_mm256_permutevar8x32_ps(self.0, places.xor(Self::splat(distance)).words()))
        };
    }

    #[inline(always)]
    fn apart<T>(work: impl FnOnce() -> T) -> T {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has the instructions, by the contract of `isa`.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    unsafe fn load_halves(halves: *const u16) -> Self {
        // SAFETY: the caller's contract, and that of `isa`.
        unsafe { Self::of_words(_mm256_cvtepu16_epi32(_mm_loadu_si128(halves.cast()))) }
    }

    /// Products of bytes are added up in 16 bits. Those hold 16 of 15·128, and none larger.
    #[inline(always)]
    fn spread(bits: u32) -> Spread {
        if bits <= 4 { Spread::Bytes } else { Spread::Halves }
    }

    #[inline(always)]
    fn add_products([a, b]: [Self; 2], codes: Self, inputs: [u32; 2], bits: u32) -> [Self; 2] {
        match Self::spread(bits) {
            Spread::Bytes => [a.add_bytes(codes, inputs[0]), b.add_bytes(codes, inputs[1])],
            Spread::Halves => [
                a.add_halves(codes.and(Self::splat(0x00ff_00ff)), inputs[0]),
                b.add_halves(codes.odd_bytes(), inputs[1]),
            ],
        }
    }

    #[inline(always)]
    fn total([a, b]: [Self; 2], bits: u32) -> Self {
        match Self::spread(bits) {
            Spread::Bytes => Self::splat(0).add_halves(a, 0x0001_0001).add_halves(b, 0x0100_0100),
            Spread::Halves => a.wrapping_add(b),
        }
    }
}
