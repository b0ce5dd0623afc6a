//! The caller's inputs and outputs: rows of f32, bf16 or f16, aligned to one element only.

use core::hint::cold_path;

use super::lanes::U32;
use super::{F32, Mask, PASS, Quad, Span, lane, routine, target};

/// How the elements of a tensor are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Dtype {
    /// IEEE binary32.
    F32,
    /// The upper half of a binary32.
    Bf16,
    /// IEEE binary16.
    F16,
}

impl Dtype {
    /// The size of an element.
    #[inline(always)]
    pub const fn bytes(self) -> u32 {
        if matches!(self, Self::F32) { 4 } else { 2 }
    }

    /// The bits of the nearest value of this type, or of the even one of two.
    #[inline(always)]
    pub(crate) fn narrow(self, value: F32) -> U32 {
        let bits = value.to_bits();
        match self {
            Self::F32 => bits,
            Self::Bf16 => (bits + 0x7fff + ((bits >> 16) & 1)) >> 16,
            Self::F16 => routine!(value.map(target::to_f16)),
        }
    }

    /// The value of an element with these bits. Those above a 16-bit one are ignored.
    #[inline(always)]
    pub(crate) fn widen(self, bits: U32) -> F32 {
        match self {
            Self::F32 => F32::from_bits(bits),
            Self::Bf16 => F32::from_bits(bits << 16),
            Self::F16 => routine!(bits.map(target::from_f16)),
        }
    }

    /// The smallest magnitude that is stored as infinity.
    #[inline(always)]
    pub fn overflow(self) -> f32 {
        if self == Self::F16 {
            65520.0
        } else {
            f32::from_bits(if self == Self::F32 { 0x7f80_0000 } else { 0x7f7f_8000 })
        }
    }
}

/// Rows of elements in global memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Tensor {
    /// All the memory that the rows lie in.
    pub bytes: Span<u8>,
    /// Elements from the start of one row to the start of the next.
    pub row_stride: u32,
    /// How they are stored.
    pub dtype: Dtype,
}

impl Tensor {
    /// A tensor without rows.
    pub const EMPTY: Self = Self { bytes: Span::EMPTY, row_stride: 0, dtype: Dtype::F32 };

    /// Whether every row starts at a multiple of four elements.
    #[inline]
    pub const fn is_aligned(&self) -> bool {
        let quad_bytes = 4 * self.dtype.bytes() as u64;
        self.row_stride.is_multiple_of(4) && self.bytes.address() & (quad_bytes - 1) == 0
    }

    /// Every `step`-th row, from row `first` on.
    #[inline(always)]
    pub(crate) fn every(&self, step: u32, first: u32) -> Self {
        let start = u64::from(first) * u64::from(self.row_stride) * u64::from(self.dtype.bytes());
        let row_stride = self.row_stride.wrapping_mul(step);
        Self { bytes: self.bytes.up_to(start, u64::MAX), row_stride, ..*self }
    }

    /// `len` elements of a row, from `start` on.
    #[inline(always)]
    pub(crate) fn part(&self, row: u32, start: u32, len: u32) -> Elements {
        let start = u64::from(row) * u64::from(self.row_stride) + u64::from(start);
        let size = self.dtype.bytes();
        let address = self.bytes.part(start * u64::from(size), len * size).address();
        Elements { address, len, dtype: self.dtype, is_known_aligned: false }
    }
}

/// A run of elements inside one row.
#[derive(Clone, Copy)]
pub(crate) struct Elements {
    address: u64,
    len: u32,
    dtype: Dtype,
    is_known_aligned: bool,
}

/// Elements on their way from memory. A warp stalls at `widen` and not before, so loads that it
/// issues in between overlap with this one.
#[derive(Clone, Copy)]
pub(crate) struct Loading {
    words: [U32; 4],
    /// Whether 16-bit elements lie in pairs in the first two words, and not one in each.
    is_packed: bool,
    dtype: Dtype,
}

impl Elements {
    #[inline(always)]
    pub fn len(&self) -> u32 {
        self.len
    }

    /// `len` elements from `start` on.
    #[inline(always)]
    pub fn part(self, start: u32, len: u32) -> Self {
        target::check_bounds(start.into(), len.into(), self.len.into());
        Self { address: self.address + u64::from(start * self.dtype.bytes()), len, ..self }
    }

    /// Drops the code for other cases if `known`: that the run is whole, aligned groups of four.
    #[inline(always)]
    pub fn aligned_if(self, known: bool) -> Self {
        Self { is_known_aligned: known, ..self }
    }

    /// Starts moving the run into the L2 cache.
    #[inline(always)]
    pub fn prefetch(self) {
        target::prefetch(self.address, self.len * self.dtype.bytes(), 0, 1);
    }

    /// The at most 128 elements from `start` on.
    #[inline(always)]
    pub fn pass(self, start: u32) -> Self {
        self.part(start, self.len.wrapping_sub(start).min(PASS))
    }

    /// The first 128 elements. Those past the end are zero.
    #[inline(always)]
    pub fn load(self) -> Loading {
        routine!({
            let words = if self.is_in_quads() { self.load_quads() } else { self.gather_quads() };
            Loading { words, dtype: self.dtype, is_packed: true }
        })
    }

    /// `load` for each of the first `N` passes, with fewer branches between the loads.
    #[inline(always)]
    pub fn load_passes<const N: usize>(self) -> [Loading; N] {
        let mut passes = [Loading::zeros(); N];
        if self.is_in_quads() && self.dtype == Dtype::F32 {
            Self { dtype: Dtype::F32, ..self }.aligned_if(true).load_each_pass(&mut passes);
        } else {
            self.aligned_if(self.is_in_quads()).load_each_pass(&mut passes);
        }
        passes
    }

    #[inline(always)]
    fn load_each_pass<const N: usize>(self, passes: &mut [Loading; N]) {
        for pass in 0..N {
            passes[pass] = self.pass((pass as u32 * PASS).min(self.len)).load();
        }
    }

    #[inline(always)]
    fn load_quads(self) -> [U32; 4] {
        let (quads, zero) = (self.len.min(PASS) / 4, U32::splat(0));
        // SAFETY: the lanes that take part stay below `len`.
        unsafe {
            if self.dtype == Dtype::F32 {
                return target::load(self.address, quads).0.map(F32::to_bits);
            }
            let [low, high] = target::load_halves(self.address, quads);
            [low, high, zero, zero]
        }
    }

    /// The words of `load_quads`, from any address.
    #[inline(always)]
    fn gather_quads(self) -> [U32; 4] {
        cold_path();
        let mut words = [U32::splat(0); 4];
        for i in 0..4 {
            words[i] = self.gather((lane() << 2) + i as u32);
        }
        if self.dtype != Dtype::F32 {
            [words[0], words[1]] = [words[0] | words[1] << 16, words[2] | words[3] << 16];
        }
        words
    }

    /// For each lane, the bits of the element that it names, or zero past the end.
    #[inline(always)]
    pub fn gather(self, index: U32) -> U32 {
        // SAFETY: the lanes that take part stay below `len`.
        unsafe {
            target::gather(self.address, self.dtype == Dtype::F32, index, index.less_than(self.len))
        }
    }

    /// Writes each lane's bits to the element that it names, unless that is past the end.
    #[inline(always)]
    pub fn scatter(self, index: U32, bits: U32) {
        let wide = self.dtype == Dtype::F32;
        // SAFETY: the lanes that take part stay below `len`.
        unsafe { target::scatter(self.address, wide, index, index.less_than(self.len), bits) }
    }

    #[inline(always)]
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The memory that they lie in.
    #[cfg(not(target_arch = "nvptx64"))]
    #[inline(always)]
    pub fn bytes(&self) -> Span<u8> {
        Span::new(self.address, u64::from(self.len * self.dtype.bytes()))
    }

    /// The first element, four times in every lane.
    #[inline(always)]
    pub fn load_first(self) -> Loading {
        Loading { words: [self.gather(U32::splat(0)); 4], dtype: self.dtype, is_packed: false }
    }

    /// Writes the first 128 elements, rounded to nearest even.
    #[inline(always)]
    pub fn store(self, value: Quad) {
        routine!({
            if self.is_in_quads() && self.dtype == Dtype::F32 {
                // SAFETY: the lanes that take part stay below `len`.
                unsafe { target::store(self.address, self.len.min(PASS) / 4, value) };
            } else {
                self.store_narrowed(value);
            }
        })
    }

    #[inline(always)]
    fn store_narrowed(self, value: Quad) {
        let (mut bits, quads) = ([U32::splat(0); 4], self.len.min(PASS) / 4);
        for i in 0..4 {
            bits[i] = self.dtype.narrow(value.0[i]);
        }
        if self.is_in_quads() {
            let words = [bits[0] + (bits[1] << 16), bits[2] + (bits[3] << 16)];
            // SAFETY: the lanes that take part stay below `len`.
            return unsafe { target::store_halves(self.address, quads, words) };
        }
        cold_path();
        for i in 0..4 {
            self.scatter((lane() << 2) + i as u32, bits[i]);
        }
    }

    /// `store`, which also tells whether what it stored is finite.
    #[inline(always)]
    #[must_use]
    pub fn store_checked(self, value: Quad) -> Mask {
        self.store(value);
        value.is_within(self.dtype.overflow())
    }

    /// Whether each lane can move its four elements in one access.
    #[inline(always)]
    fn is_in_quads(self) -> bool {
        let is_aligned = self.address as u32 & (4 * self.dtype.bytes() - 1) == 0;
        self.is_known_aligned || (self.len.is_multiple_of(4) && is_aligned)
    }
}

impl Loading {
    #[inline(always)]
    pub fn zeros() -> Self {
        Self { words: [U32::splat(0); 4], is_packed: true, dtype: Dtype::F32 }
    }

    /// The elements as f32, which is exact.
    #[inline(always)]
    pub fn widen(&self) -> Quad {
        routine!({
            let [low, high, ..] = self.words;
            let halves =
                if self.is_packed { [low, low >> 16, high, high >> 16] } else { self.words };
            Quad(if self.dtype == Dtype::F32 {
                self.words.map(F32::from_bits)
            } else if self.dtype == Dtype::Bf16 {
                halves.map(|x| F32::from_bits(x << 16))
            } else {
                halves.map(|x| x.map(target::from_f16))
            })
        })
    }
}
