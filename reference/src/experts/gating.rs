//! The activations that join a gate and an up value.

use crate::activation::sigmoid;

/// A gated activation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gating {
    /// ½·gate·(1 + tanh(√(2/π)·(gate + 0.044715·gate³)))·up.
    Gelu,
    /// gate·σ(alpha·gate)·(up + `up_shift`), after gate ← min(gate, limit) and
    /// up ← clamp(up, ±limit).
    Silu {
        /// The steepness of the sigmoid.
        alpha: f64,
        /// Added to up, after the clamp.
        up_shift: f64,
        /// Infinite where nothing is clamped.
        limit: f64,
    },
}

impl Gating {
    /// silu(gate)·up.
    pub const SILU: Self = Self::Silu { alpha: 1.0, up_shift: 0.0, limit: f64::INFINITY };

    /// Joins `gate` and `up`, element by element.
    ///
    /// # Panics
    ///
    /// If they differ in length.
    pub fn activate(self, gate: &[f64], up: &[f64]) -> Vec<f64> {
        assert_eq!(gate.len(), up.len(), "lengths of gate and up");
        gate.iter().zip(up).map(|(&gate, &up)| self.join(gate, up)).collect()
    }

    fn join(self, gate: f64, up: f64) -> f64 {
        match self {
            Self::Gelu => {
                let inner = std::f64::consts::FRAC_2_PI.sqrt() * (gate + 0.044715 * gate.powi(3));
                0.5 * gate * (1.0 + inner.tanh()) * up
            }
            Self::Silu { alpha, up_shift, limit } => {
                let (gate, up) = (gate.clamp(f64::NEG_INFINITY, limit), up.clamp(-limit, limit));
                gate * sigmoid(alpha * gate) * (up + up_shift)
            }
        }
    }
}

/// How gate and up share one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GateUp {
    /// All of gate, then all of up.
    Halves,
    /// Gate in the even places, and up in the odd ones.
    Interleaved,
}

impl GateUp {
    /// The gate and the up of one route's row.
    pub fn split<T: Clone>(self, row: &[T]) -> (Vec<T>, Vec<T>) {
        let half = row.len() / 2;
        let pair = |i: usize| match self {
            Self::Halves => (row[i].clone(), row[half + i].clone()),
            Self::Interleaved => (row[2 * i].clone(), row[2 * i + 1].clone()),
        };
        (0..half).map(pair).unzip()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check;

    #[test]
    fn gelu_and_silu_multiply_up() {
        check(&Gating::Gelu.activate(&[1.0], &[2.0]), &[1.682384], 1e-6).unwrap();
        check(&Gating::SILU.activate(&[1.0], &[2.0]), &[1.462117], 1e-6).unwrap();
    }

    #[test]
    fn the_limit_holds_gate_from_above_and_up_from_both_sides_before_its_shift() {
        // With alpha 0 the sigmoid is ½.
        let gating = Gating::Silu { alpha: 0.0, up_shift: 1.0, limit: 4.0 };
        assert_eq!(gating.activate(&[9.0, -8.0], &[9.0, -9.0]), [10.0, 12.0]);
    }

    #[test]
    fn gate_comes_first_in_both_layouts() {
        assert_eq!(GateUp::Halves.split(&[1, 2, 3, 4]), (vec![1, 2], vec![3, 4]));
        assert_eq!(GateUp::Interleaved.split(&[1, 2, 3, 4]), (vec![1, 3], vec![2, 4]));
    }
}
