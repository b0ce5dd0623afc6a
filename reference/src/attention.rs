//! The rotary embedding and attention, for one token.

use std::f64::consts::TAU;

use crate::rows::softmax;

/// A rotary embedding.
#[derive(Clone, Copy, Debug)]
pub struct Rope {
    /// The elements of a head that turn.
    pub rotated_dim: usize,
    /// The base of the frequencies.
    pub theta: f64,
    /// Their scaling, if any.
    pub llama3: Option<Llama3>,
}

/// Llama 3's scaling of the frequencies.
#[derive(Clone, Copy, Debug)]
pub struct Llama3 {
    /// Divides the lowest.
    pub factor: f64,
    /// Up to this many turns in the context, a frequency is low.
    pub low_freq_factor: f64,
    /// From this many on, it is high.
    pub high_freq_factor: f64,
    /// The positions that the model was first trained on.
    pub original_context: usize,
}

impl Rope {
    /// One head at a position.
    pub fn rotate(&self, x: &[f64], position: usize) -> Vec<f64> {
        let (mut y, half) = (x.to_vec(), self.rotated_dim / 2);
        for i in 0..half {
            let (sin, cos) = (position as f64 * self.frequency(i)).sin_cos();
            y[i] = x[i] * cos - x[i + half] * sin;
            y[i + half] = x[i + half] * cos + x[i] * sin;
        }
        y
    }

    /// In radians for each position.
    fn frequency(&self, pair: usize) -> f64 {
        let plain = self.theta.powf(-2.0 * pair as f64 / self.rotated_dim as f64);
        let Some(scaling) = self.llama3 else { return plain };
        let (low, high) = (scaling.low_freq_factor, scaling.high_freq_factor);
        let turns = scaling.original_context as f64 * plain / TAU;
        if turns <= low {
            plain / scaling.factor
        } else if turns >= high {
            plain
        } else {
            let share = (turns - low) / (high - low);
            share * plain + (1.0 - share) * plain / scaling.factor
        }
    }
}

/// Σ softmax(scale·query·keyᵢ)·valueᵢ for one head, over the key and value of each position.
///
/// # Panics
///
/// If there is no position.
pub fn attend(query: &[f64], positions: &[(&[f64], &[f64])], scale: f64) -> Vec<f64> {
    let score = |key: &[f64]| scale * query.iter().zip(key).map(|(q, k)| q * k).sum::<f64>();
    let weights = softmax(&positions.iter().map(|(key, _)| score(key)).collect::<Vec<_>>());
    let element = |i| weights.iter().zip(positions).map(|(w, (_, value))| w * value[i]).sum();
    (0..positions[0].1.len()).map(element).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check;

    #[test]
    fn a_pair_turns_by_its_frequency_and_the_rest_stays() {
        let rope = Rope { rotated_dim: 4, theta: 100.0, llama3: None };
        let expected = [5f64.cos(), -2.0 * 0.5f64.sin(), 5f64.sin(), 2.0 * 0.5f64.cos(), 7.0];
        check(&rope.rotate(&[1.0, 0.0, 0.0, 2.0, 7.0], 5), &expected, 1e-15).unwrap();
    }

    #[test]
    fn scores_that_differ_by_ln_3_weigh_three_to_one() {
        let positions: [(&[f64], &[f64]); 2] = [(&[0.0], &[8.0]), (&[3f64.ln()], &[4.0])];
        check(&attend(&[4.0], &positions, 0.25), &[5.0], 1e-15).unwrap();
    }
}
