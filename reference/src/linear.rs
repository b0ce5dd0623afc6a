//! Linear maps, for one token: residual + gating(W·norm(x) + b, U·norm(x) + c).
//!
//! Everything but W is optional. [Quantised](crate::affine) weights come here dequantised.

use crate::delta::{Gate, gated_rms_norm};
use crate::experts::Gating;

/// One matrix with its bias, or one of each for every expert.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    /// The rows of one expert.
    pub outputs: usize,
    /// The columns.
    pub inputs: usize,
    /// `[experts, outputs, inputs]`.
    pub weights: Vec<f64>,
    /// `[experts, outputs]`.
    pub bias: Option<Vec<f64>>,
}

impl Matrix {
    /// A matrix without a bias.
    pub fn new(outputs: usize, inputs: usize, weights: Vec<f64>) -> Self {
        Self { outputs, inputs, weights, bias: None }
    }

    /// W·x + b of one expert. A lone matrix is expert 0.
    ///
    /// # Panics
    ///
    /// If `x` is not `inputs` long, or there is no such expert.
    pub fn times(&self, expert: usize, x: &[f64]) -> Vec<f64> {
        assert_eq!(x.len(), self.inputs, "length of x");
        let output = |row: usize| {
            let weights = &self.weights[row * self.inputs..][..self.inputs];
            let sum: f64 = weights.iter().zip(x).map(|(w, x)| w * x).sum();
            sum + self.bias.as_ref().map_or(0.0, |bias| bias[row])
        };
        (expert * self.outputs..(expert + 1) * self.outputs).map(output).collect()
    }
}

/// The RMSNorm in front of a map.
#[derive(Clone, Debug, PartialEq)]
pub struct Norm {
    /// One for each input, with any shift already added.
    pub weight: Vec<f64>,
    /// Added to the mean square.
    pub eps: f64,
}

/// A linear map, with what is fused around it.
#[derive(Clone, Debug, PartialEq)]
pub struct Linear {
    /// W and b.
    pub matrix: Matrix,
    /// What x passes first.
    pub norm: Option<Norm>,
    /// The activation, and U and c.
    pub gating: Option<(Gating, Matrix)>,
}

impl Linear {
    /// W·x + b alone.
    pub fn new(matrix: Matrix) -> Self {
        Self { matrix, norm: None, gating: None }
    }

    /// The map of a lone matrix.
    ///
    /// # Panics
    ///
    /// If a length does not fit the matrix.
    pub fn apply(&self, x: &[f64], residual: Option<&[f64]>) -> Vec<f64> {
        self.apply_experts(&[0], x, residual)
    }

    /// The maps of the experts `ids`, side by side. `x` is one input for all, or one for each.
    ///
    /// # Panics
    ///
    /// If a length does not fit the matrix, or an id names no expert.
    pub fn apply_experts(&self, ids: &[usize], x: &[f64], residual: Option<&[f64]>) -> Vec<f64> {
        let inputs = self.matrix.inputs;
        assert!(x.len() == inputs || x.len() == ids.len() * inputs, "length of x");
        let routes = ids.iter().zip(x.chunks(inputs).cycle());
        let mut y: Vec<f64> = routes.flat_map(|(&expert, x)| self.one_route(expert, x)).collect();
        if let Some(residual) = residual {
            assert_eq!(residual.len(), y.len(), "length of the residual");
            y.iter_mut().zip(residual).for_each(|(y, residual)| *y += residual);
        }
        y
    }

    fn one_route(&self, expert: usize, x: &[f64]) -> Vec<f64> {
        let x = match &self.norm {
            Some(norm) => gated_rms_norm(x, &norm.weight, norm.eps, Gate::None, &[]),
            None => x.to_vec(),
        };
        let y = self.matrix.times(expert, &x);
        match &self.gating {
            Some((gating, up)) => gating.activate(&y, &up.times(expert, &x)),
            None => y,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check;

    fn two_by_two() -> Matrix {
        Matrix { bias: Some(vec![10.0, 20.0]), ..Matrix::new(2, 2, vec![1.0, 2.0, 3.0, 4.0]) }
    }

    #[test]
    fn a_row_of_the_weights_is_an_output() {
        assert_eq!(Linear::new(two_by_two()).apply(&[1.0, -1.0], None), [9.0, 19.0]);
    }

    #[test]
    fn the_norm_comes_first_and_the_residual_last() {
        // The norm gives [3, 2]. With so large an alpha the activation is gate·up.
        let norm = Some(Norm { weight: vec![4.0, 2.0], eps: 3.5 });
        let gating = Gating::Silu { alpha: 100.0, up_shift: 0.0, limit: f64::INFINITY };
        let up = Matrix::new(2, 2, vec![1.0, 0.0, 0.0, 1.0]);
        let linear = Linear { matrix: two_by_two(), norm, gating: Some((gating, up)) };
        check(&linear.apply(&[3.0, 4.0], Some(&[1.0, -1.0])), &[52.0, 73.0], 1e-12).unwrap();
    }

    #[test]
    fn routes_share_one_input_or_have_their_own() {
        let two_experts = Linear::new(Matrix { outputs: 1, ..two_by_two() });
        assert_eq!(two_experts.apply_experts(&[1, 0], &[1.0, 0.0], None), [23.0, 11.0]);
        assert_eq!(two_experts.apply_experts(&[1, 0], &[1.0, 0.0, 0.0, 1.0], None), [23.0, 12.0]);
    }
}
