//! Seeded orders for blocks and warps, made without a table.

use core::cell::Cell;

/// A stream of permutations.
pub(super) struct Shuffler(Cell<u64>);

impl Shuffler {
    pub fn new(seed: u64) -> Self {
        Self(Cell::new(seed))
    }

    /// An order of the numbers below `count`. Any two of them come either way round.
    pub fn order(&self, count: u32) -> Order {
        let modulus = count.max(1);
        let start = self.random() % modulus;
        let mut stride = self.random() % modulus;
        while greatest_common_divisor(stride, modulus) != 1 {
            stride += 1;
        }
        Order { start, stride, modulus }
    }

    /// Each number below `count` once, in such an order.
    pub fn shuffle(&self, count: u32) -> impl Iterator<Item = u32> + use<> {
        let order = self.order(count);
        (0..count).map(move |turn| order.get(turn))
    }

    /// The upper half of a linear congruential generator, with Knuth's constants.
    fn random(&self) -> u32 {
        self.0.update(|x| x.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
        (self.0.get() >> 32) as u32
    }
}

/// A walk from a random start, with a random stride that shares no factor with the count.
#[derive(Clone, Copy)]
pub(super) struct Order {
    start: u32,
    stride: u32,
    modulus: u32,
}

impl Order {
    /// The number that comes in this turn. Counts are those of blocks and warps, below 2¹⁶.
    pub fn get(self, turn: u32) -> u32 {
        (self.start + turn * self.stride) % self.modulus
    }
}

fn greatest_common_divisor(mut a: u32, mut b: u32) -> u32 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_order_is_a_permutation() {
        let shuffler = Shuffler::new(1);
        for count in (0..64).cycle().take(1000) {
            let seen = shuffler.shuffle(count).fold(0u64, |seen, i| seen ^ 1 << i);
            assert_eq!(seen, (1 << count) - 1);
        }
    }
}
