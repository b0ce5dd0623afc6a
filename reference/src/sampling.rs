//! Choosing a token from logits, by sorting them all.

use crate::Rng;
use crate::rows::{softmax, top_k};

/// How a token is chosen.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// What the logits are divided by. Zero chooses the best.
    pub temperature: f64,
    /// How many tokens are kept. Zero keeps all.
    pub top_k: usize,
    /// The probability that the best of those must reach together. One keeps all.
    pub top_p: f64,
    /// With the position, it decides the draws.
    pub seed: u64,
}

/// `logits`, with minus infinity where the bit in `mask` is clear.
pub fn masked(logits: &[f64], mask: &[u32]) -> Vec<f64> {
    let is_allowed = |token: usize| mask[token / 32] >> (token % 32) & 1 == 1;
    (0..logits.len()).map(|i| if is_allowed(i) { logits[i] } else { f64::NEG_INFINITY }).collect()
}

impl Sampling {
    /// Each token's chance of being chosen.
    pub fn probabilities(&self, logits: &[f64]) -> Vec<f64> {
        let ranked = self.ranked(logits);
        let nucleus = &ranked[..self.nucleus_len(&ranked)];
        let total: f64 = nucleus.iter().map(|it| it.1).sum();
        let mut probabilities = vec![0.0; logits.len()];
        nucleus.iter().for_each(|&(token, chance)| probabilities[token] = chance / total);
        probabilities
    }

    /// The token for a position. Each draw walks the tokens by index. One that lands outside top-p's
    /// nucleus is followed by a draw among the better tokens.
    pub fn sample(&self, logits: &[f64], position: u64) -> usize {
        let hash = |state| Rng::new(state).next_u64();
        let ranked = self.ranked(logits);
        let (nucleus_len, mut among, mut draw) = (self.nucleus_len(&ranked), ranked.len(), 0);
        loop {
            let bits = hash(hash(hash(self.seed) ^ position) ^ draw) >> 40;
            let total: f64 = ranked[..among].iter().map(|it| it.1).sum();
            let mut rest = total * bits as f64 / f64::from(1 << 24);
            let mut ranks: Vec<_> = (0..among).collect();
            ranks.sort_by_key(|&rank| ranked[rank].0);
            for rank in ranks {
                (among, rest) = (rank, rest - ranked[rank].1);
                if rest < 0.0 {
                    break;
                }
            }
            if among < nucleus_len {
                return ranked[among].0;
            }
            draw += 1;
        }
    }

    /// The tokens that top-k keeps, best first, with their probabilities among themselves.
    fn ranked(&self, logits: &[f64]) -> Vec<(usize, f64)> {
        if self.temperature == 0.0 {
            return vec![(top_k(logits, 1)[0], 1.0)];
        }
        let k = if self.top_k == 0 { logits.len() } else { self.top_k.min(logits.len()) };
        let tokens = top_k(logits, k);
        let scaled: Vec<_> = tokens.iter().map(|&it| logits[it] / self.temperature).collect();
        tokens.into_iter().zip(softmax(&scaled)).collect()
    }

    /// How many of those top-p keeps: each whose betters have less than p together.
    fn nucleus_len(&self, ranked: &[(usize, f64)]) -> usize {
        let mut betters = 0.0;
        let is_kept = |it: &&(usize, f64)| {
            let is_kept = betters < self.top_p || self.top_p == 1.0;
            betters += it.1;
            is_kept
        };
        ranked.iter().take_while(is_kept).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check;

    #[test]
    fn top_p_applies_to_what_top_k_leaves() {
        // Top 3 leaves 4/9, 3/9 and 2/9, of which two reach 0.75. Of all four it takes three.
        let logits = [1.0, 4.0, 2.0, 3.0].map(|mass: f64| 2.0 * mass.ln());
        let sampling = Sampling { temperature: 2.0, top_k: 3, top_p: 0.75, seed: 0 };
        let expected = [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0];
        check(&sampling.probabilities(&logits), &expected, 1e-12).unwrap();
        let expected = [0.0, 4.0 / 9.0, 2.0 / 9.0, 3.0 / 9.0];
        check(&Sampling { top_k: 0, ..sampling }.probabilities(&logits), &expected, 1e-12).unwrap();
    }
}
