//! Work on bytes that cannot panic, for all code that a step reaches.
//!
//! Sizes there have been checked, but the compiler cannot know. Should one be wrong, these functions
//! do less and the tests' debug assertions say so.

use core::ops::Range;

pub(crate) fn part(bytes: &[u8], range: Range<usize>) -> &[u8] {
    debug_assert!(range.end <= bytes.len());
    bytes.get(range).unwrap_or_default()
}

pub(crate) fn part_mut(bytes: &mut [u8], range: Range<usize>) -> &mut [u8] {
    debug_assert!(range.end <= bytes.len());
    bytes.get_mut(range).unwrap_or_default()
}

#[inline]
pub(crate) fn copy(to: &mut [u8], from: &[u8]) {
    debug_assert_eq!(to.len(), from.len());
    if to.len() == from.len() {
        to.copy_from_slice(from);
    }
}

/// Little-endian fields, read one after another.
#[derive(Clone)]
pub(crate) struct Fields<'b>(pub &'b [u8]);

impl<'b> Fields<'b> {
    /// From byte `start` on, if there is one.
    pub fn at(bytes: &'b [u8], start: usize) -> Self {
        Self(bytes.get(start..).unwrap_or_default())
    }

    pub fn bytes(&mut self, len: impl TryInto<usize>) -> Option<&'b [u8]> {
        self.0.split_off(..len.try_into().ok()?)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.first_chunk().copied()
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn words<const N: usize>(&mut self) -> Option<[u32; N]> {
        let mut words = Self(self.bytes(4 * N)?);
        Some(core::array::from_fn(|_| words.u32().unwrap_or(0)))
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }
}

/// Writes what [`Fields`] reads, where there is known to be room.
pub(crate) struct Pen<'b>(pub &'b mut [u8]);

impl<'b> Pen<'b> {
    /// From byte `start` on.
    pub fn at(bytes: &'b mut [u8], start: usize) -> Self {
        Self(part_mut(bytes, start..bytes.len()))
    }

    pub fn bytes(&mut self, field: &[u8]) -> &mut Self {
        copy(self.0.split_off_mut(..field.len()).unwrap_or_default(), field);
        self
    }

    pub fn u32(&mut self, field: u32) -> &mut Self {
        self.bytes(&field.to_le_bytes())
    }

    pub fn u64(&mut self, field: u64) -> &mut Self {
        self.bytes(&field.to_le_bytes())
    }
}

/// Continues a CRC-32, which starts at zero.
pub(crate) fn crc(so_far: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(so_far);
    hasher.update(bytes);
    hasher.finalize()
}

/// SplitMix64's scrambler, which maps each word to another and zero to zero.
#[inline]
pub(crate) const fn scramble(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}
