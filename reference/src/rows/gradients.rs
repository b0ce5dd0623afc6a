//! The backward pass of RMSNorm with its gate after.

use super::RmsNorm;
use crate::activation::sigmoid;
use crate::delta::Gate;

/// The gradients that one row gives.
#[derive(Clone, Debug)]
pub struct Gradients {
    /// dy = d·r − y·r³·(Σ d·y)/N, with d = e·w·gate(z).
    pub y: Vec<f64>,
    /// dz = e·y·r·w·gate′(z).
    pub z: Vec<f64>,
    /// dw = e·y·r·gate(z), summed over the groups that share a weight.
    pub weight: Vec<f64>,
}

impl RmsNorm {
    /// The gradients of Σ e·output.
    ///
    /// # Panics
    ///
    /// If the gate comes first, or `e`, or `z` where there is a gate, is shorter than `y`.
    pub fn backward(&self, y: &[f64], z: &[f64], e: &[f64]) -> Gradients {
        assert!(!self.gates_first, "the backward pass is that of a gate after the norm");
        let d = |i: usize| e[i] * self.weight_at(i) * self.gate_at(z, i);
        let mut gradients =
            Gradients { y: Vec::new(), z: Vec::new(), weight: vec![0.0; self.weight.len()] };
        for (index, r) in self.forward(y, z).inverse_rms.into_iter().enumerate() {
            let group = index * self.group..(index + 1) * self.group;
            let mean = group.clone().map(|i| d(i) * y[i]).sum::<f64>() / self.group as f64;
            for i in group {
                gradients.y.push(d(i) * r - y[i] * r.powi(3) * mean);
                gradients.z.push(e[i] * y[i] * r * self.weight_at(i) * self.gate_slope_at(z, i));
                if let Some(column) = i.checked_rem(self.weight.len()) {
                    gradients.weight[column] += e[i] * y[i] * r * self.gate_at(z, i);
                }
            }
        }
        gradients
    }

    fn gate_slope_at(&self, z: &[f64], i: usize) -> f64 {
        match self.gate {
            Gate::None => 0.0,
            Gate::Sigmoid => sigmoid(z[i]) * sigmoid(-z[i]),
            Gate::Silu => sigmoid(z[i]) * (1.0 + z[i] * sigmoid(-z[i])),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Rng, check, slopes};

    #[test]
    fn the_gradients_are_those_of_finite_differences() {
        let mut rng = Rng::new(3);
        let mut random = |len| rng.uniform(len, -2.0, 2.0).into_iter().map(f64::from).collect();
        for gate in [Gate::None, Gate::Sigmoid, Gate::Silu] {
            for weights in [0, 5, 15] {
                let [y, z, e, weight]: [Vec<f64>; 4] = [15, 15, 15, weights].map(&mut random);
                let norm = RmsNorm { weight, shift: 1.0, gate, ..RmsNorm::plain(5, 0.1) };
                let loss = |y: &[f64], z: &[f64], weight: &[f64]| -> f64 {
                    let norm = RmsNorm { weight: weight.to_vec(), ..norm };
                    norm.forward(y, z).output.iter().zip(&e).map(|(out, e)| out * e).sum()
                };
                let gradients = norm.backward(&y, &z, &e);
                check(&gradients.y, &slopes(&y, |y| loss(y, &z, &norm.weight)), 1e-7).unwrap();
                check(&gradients.z, &slopes(&z, |z| loss(&y, z, &norm.weight)), 1e-7).unwrap();
                check(&gradients.weight, &slopes(&norm.weight, |w| loss(&y, &z, w)), 1e-7).unwrap();
            }
        }
    }
}
