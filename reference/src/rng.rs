//! Seeded numbers with the same bits on every platform.

/// Steps in the unit interval. With 24 bits, every step is an exact f32.
const UNIT_STEPS: u32 = 1 << 24;

/// The SplitMix64 generator. Its sequences are fixed, since recorded digests depend on them.
#[derive(Clone, Debug)]
pub struct Rng(u64);

impl Rng {
    /// A generator whose whole sequence follows from `seed`.
    pub const fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// The next 64 bits.
    pub fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// A number in `0..bound`, or 0 if that range is empty.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.next_u64()) * bound as u128) >> 64) as usize
    }

    /// `len` values spread evenly from `low` to `high`.
    ///
    /// Floats meet only IEEE addition and multiplication here, never a maths library, whose
    /// results differ between platforms.
    pub fn uniform(&mut self, len: usize, low: f32, high: f32) -> Vec<f32> {
        let step = (high - low) / UNIT_STEPS as f32;
        (0..len).map(|_| low + self.below(UNIT_STEPS as usize) as f32 * step).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_splitmix64_sequence() {
        let mut rng = Rng::new(0);
        assert_eq!(rng.next_u64(), 0xe220_a839_7b1d_cdaf);
        assert_eq!(rng.next_u64(), 0x6e78_9e6a_a1b9_65f4);
    }

    #[test]
    fn uniform_values_fill_their_range_and_stay_inside_it() {
        let values = Rng::new(1).uniform(1000, -2.0, 2.0);
        assert!(values.iter().all(|x| (-2.0..2.0).contains(x)));
        assert!(values.iter().any(|&x| x < -1.9) && values.iter().any(|&x| x > 1.9));
    }
}
