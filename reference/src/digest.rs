//! A short summary of the exact bits of a run.

use std::fmt;

const FNV_OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x0000_0100_0000_01b3;

/// 64-bit FNV-1a over the little-endian bytes of f32 values. It prints as 16 hex digits.
///
/// The definition is fixed, so a digest taken on one machine or version can be compared with one
/// from another. It detects accidents, and is no defence against tampering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(u64);

impl Digest {
    /// The digest of no values.
    pub const fn new() -> Self {
        Self(FNV_OFFSET_BASIS)
    }

    /// Appends `values`. How a sequence is split over calls does not matter.
    pub fn update(&mut self, values: &[f32]) {
        for byte in values.iter().flat_map(|value| value.to_le_bytes()) {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
        }
    }

    /// The digest of all values so far.
    pub const fn value(self) -> u64 {
        self.0
    }
}

impl Default for Digest {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(pieces: &[&[f32]]) -> Digest {
        let mut digest = Digest::new();
        pieces.iter().for_each(|piece| digest.update(piece));
        digest
    }

    #[test]
    fn it_is_fnv_1a_of_the_little_endian_bytes() {
        let foob = f32::from_le_bytes(*b"foob");
        assert_eq!(digest(&[&[foob]]).to_string(), "dd120e790c2512af");
    }

    #[test]
    fn it_sees_order_and_the_sign_of_zero_but_not_the_split() {
        assert_ne!(digest(&[&[1.0, 2.0]]), digest(&[&[2.0, 1.0]]));
        assert_ne!(digest(&[&[0.0]]), digest(&[&[-0.0]]));
        assert_eq!(digest(&[&[1.0, 2.0]]), digest(&[&[1.0], &[], &[2.0]]));
    }
}
