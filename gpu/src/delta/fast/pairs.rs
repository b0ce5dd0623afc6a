//! The products of a chunk's tokens with each other, and the decays between them.
//!
//! As a quotient of two running products, the decay from s to t would overflow. So the chunk is halved four
//! times, and each pair is found at the level that parts it. There the decay is that from s to the cut,
//! times that from the cut to t: both at most 1, and each a matter of one token. So each level is a plain
//! product of tiles. Going up a level, a token takes on the whole decay of the half beside its own.

use crate::simt::{Mask, Quad, Sums, TILE, own_column, own_row, routine};

const LEVELS: usize = TILE.ilog2() as usize;

/// Sums over channels, at each level, of which only the pairs of that level count.
#[derive(Clone, Copy, Default)]
pub(super) struct Pairs {
    of_keys: [Sums; LEVELS],
    of_queries: [Sums; LEVELS],
    /// Of a query with its own key.
    diagonal: Sums,
}

/// One tile of channels, with the decays inside each token's part of the chunk.
#[derive(Clone, Copy)]
pub(super) struct Decayed {
    /// From the part's start up to the token.
    pub keys: Sums,
    pub queries: Sums,
    /// After the token, to the part's end.
    pub late_keys: Sums,
    /// Over all of the part.
    pub decays: Sums,
}

impl Pairs {
    /// Adds one tile of channels, and gives it with the decays of the whole chunk.
    #[inline(always)]
    pub fn add(&mut self, q: Sums, k: Sums, decays: Sums) -> Decayed {
        self.diagonal = self.diagonal.add_product(q.to_f16(), k.to_f16());
        let mut all =
            Decayed { keys: k.scaled(decays.0), queries: q.scaled(decays.0), late_keys: k, decays };
        for level in 0..LEVELS {
            let late_keys = all.late_keys.to_f16();
            self.of_keys[level] = self.of_keys[level].add_product(all.keys.to_f16(), late_keys);
            self.of_queries[level] =
                self.of_queries[level].add_product(all.queries.to_f16(), late_keys);
            all = all.joined(level);
        }
        all
    }

    /// A and B.
    #[inline(always)]
    pub fn finish(&self) -> [Sums; 2] {
        [by_level(&self.of_keys, Sums::default()), by_level(&self.of_queries, self.diagonal)]
    }
}

impl Decayed {
    /// For parts of twice the size.
    #[inline(always)]
    fn joined(self, level: usize) -> Self {
        routine!({
            let [mut before, mut after, mut beside] = [self.decays.0; 3];
            for half in 0..2 {
                if level + 1 < LEVELS {
                    for i in 0..4 {
                        beside[half].0[i] = self.decays.0[half].0[i].swap(4 << level);
                    }
                } else {
                    beside[half] = self.decays.0[1 - half];
                }
                let (is_early, one) = (Mask::splat(half == 0), Quad::splat(1.0));
                let is_early =
                    if level + 1 < LEVELS { (own_row(0) & 1 << level).equals(0) } else { is_early };
                before[half] = Quad::select(is_early, one, beside[half]);
                after[half] = Quad::select(is_early, beside[half], one);
            }
            Self {
                keys: self.keys.scaled(before),
                queries: self.queries.scaled(before),
                late_keys: self.late_keys.scaled(after),
                decays: self.decays.scaled(beside),
            }
        })
    }
}

/// Takes each pair from its level. Those above the diagonal are zero.
#[inline(always)]
fn by_level(levels: &[Sums; LEVELS], diagonal: Sums) -> Sums {
    routine!(Sums::from_fn(
        #[inline(always)]
        |half, i| {
            let (t, s, mut pair) = (own_row(half), own_column(i), diagonal.0[half].0[i]);
            for level in 0..LEVELS {
                pair = (t ^ s).less_than(1 << level).select(pair, levels[level].0[half].0[i]);
            }
            t.less_than(s).select(0.0, pair)
        }
    ))
}
