//! RMSNorm, the L2 norm and LayerNorm.

use crate::activation::{sigmoid, silu};
use crate::delta::Gate;

/// RMSNorm in every variant.
#[derive(Clone, Debug)]
pub struct RmsNorm {
    /// N, the elements that are normed together. It divides the row's width.
    pub group: usize,
    /// Added to the mean square.
    pub eps: f64,
    /// As wide as a group or as the row, or empty for none.
    pub weight: Vec<f64>,
    /// Added to each weight.
    pub shift: f64,
    /// The activation of z.
    pub gate: Gate,
    /// Whether the gate multiplies the input, and not the output.
    pub gates_first: bool,
}

/// What [`RmsNorm::forward`] gives.
#[derive(Clone, Debug, Default)]
pub struct Normed {
    /// As wide as the row.
    pub output: Vec<f64>,
    /// r = 1/√(mean(y²) + eps) for each group.
    pub inverse_rms: Vec<f64>,
}

impl RmsNorm {
    /// Without weight or gate.
    pub fn plain(group: usize, eps: f64) -> Self {
        Self { group, eps, weight: Vec::new(), shift: 0.0, gate: Gate::None, gates_first: false }
    }

    /// y·r·w·gate(z), or with the gate first the ungated norm of y·gate(z).
    ///
    /// # Panics
    ///
    /// If there is a gate and `z` is shorter than `y`.
    pub fn forward(&self, y: &[f64], z: &[f64]) -> Normed {
        let before = |i| if self.gates_first { self.gate_at(z, i) } else { 1.0 };
        let after = |i| if self.gates_first { 1.0 } else { self.gate_at(z, i) };
        let y: Vec<f64> = (0..y.len()).map(|i| y[i] * before(i)).collect();
        let inverse_rms: Vec<f64> = y
            .chunks(self.group)
            .map(|group| 1.0 / (sum_of_squares(group) / self.group as f64 + self.eps).sqrt())
            .collect();
        let output = (0..y.len())
            .map(|i| y[i] * inverse_rms[i / self.group] * self.weight_at(i) * after(i))
            .collect();
        Normed { output, inverse_rms }
    }

    pub(super) fn weight_at(&self, i: usize) -> f64 {
        if self.weight.is_empty() { 1.0 } else { self.weight[i % self.weight.len()] + self.shift }
    }

    pub(super) fn gate_at(&self, z: &[f64], i: usize) -> f64 {
        match self.gate {
            Gate::None => 1.0,
            Gate::Sigmoid => sigmoid(z[i]),
            Gate::Silu => silu(z[i]),
        }
    }
}

/// scale·x/√(Σx² + eps) for each head of `head_dim` elements.
pub fn l2_norm(x: &[f64], head_dim: usize, eps: f64, scale: f64) -> Vec<f64> {
    let normed = x.chunks(head_dim).flat_map(|head| {
        let norm = (sum_of_squares(head) + eps).sqrt();
        head.iter().map(move |x| scale * x / norm)
    });
    normed.collect()
}

/// (x − mean)/√(variance + eps)·weight + bias. The variance is the mean square of x − mean.
///
/// # Panics
///
/// If `weight` or `bias` is shorter than `x`.
pub fn layer_norm(x: &[f64], eps: f64, weight: Option<&[f64]>, bias: Option<&[f64]>) -> Vec<f64> {
    let mean = x.iter().sum::<f64>() / x.len() as f64;
    let centred: Vec<f64> = x.iter().map(|x| x - mean).collect();
    let deviation = (sum_of_squares(&centred) / x.len() as f64 + eps).sqrt();
    (0..x.len())
        .map(|i| centred[i] / deviation * weight.map_or(1.0, |w| w[i]) + bias.map_or(0.0, |b| b[i]))
        .collect()
}

fn sum_of_squares(x: &[f64]) -> f64 {
    x.iter().map(|x| x * x).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check;

    #[test]
    fn a_gate_that_comes_first_is_normed_with_each_group() {
        let norm = RmsNorm { gate: Gate::Silu, gates_first: true, ..RmsNorm::plain(2, 1e-6) };
        let output = norm.forward(&[3.0, 4.0, 30.0, 40.0], &[1.0, 2.0, 1.0, 2.0]).output;
        check(&output, &[0.420285, 1.350319, 0.420285, 1.350319], 1e-6).unwrap();
    }

    #[test]
    fn groups_share_a_narrow_weight_and_have_their_own_rms() {
        let norm = RmsNorm { weight: vec![0.0, 1.0], shift: 1.0, ..RmsNorm::plain(2, 0.0) };
        let normed = norm.forward(&[2.0, -2.0, 4.0, 4.0], &[]);
        assert_eq!(normed.output, [1.0, -2.0, 1.0, 2.0]);
        assert_eq!(normed.inverse_rms, [0.5, 0.25]);
    }

    #[test]
    fn the_l2_norm_divides_each_head_by_its_length() {
        assert_eq!(l2_norm(&[3.0, 4.0, 0.0, -2.0], 2, 0.0, 10.0), [6.0, 8.0, 0.0, -10.0]);
    }

    #[test]
    fn layer_norm_divides_by_the_width_and_not_one_less() {
        assert_eq!(layer_norm(&[5.0, 7.0], 3.0, None, None), [-0.5, 0.5]);
        assert_eq!(layer_norm(&[5.0, 7.0], 3.0, Some(&[2.0, 4.0]), Some(&[1.0; 2])), [0.0, 3.0]);
    }
}
