//! The rho recurrence, and its gradients.
//!
//! Each of H heads has a query q of L, a decay of L, a memory `rho` of L by E and a `rho_norm` of
//! L. All heads share the value v of E. A token reads first and writes second:
//!
//! ```text
//! context = Σᵢ q[i]/(Σq + ε) · rho[i]/(rho_norm[i] + ε)
//! rho[i] ← decay[i]·rho[i] + q[i]·v          rho_norm[i] ← decay[i]·rho_norm[i] + q[i]
//! ```
//!
//! A state is `rho`, `[H, L, E]`, followed by `rho_norm`, `[H, L]`.

mod backward;
pub mod published;

pub use backward::{Gradients, backward, finite_differences};

use super::piece;

/// ε.
const EPS: f64 = 1e-6;

/// Advances `state` by one token and returns the context, `[H, E]`.
///
/// `decay` and `q` are `[H, L]`, and `v` is `[E]`.
///
/// # Panics
///
/// If the lengths do not agree on H, L and E.
pub fn step(heads: usize, decay: &[f64], state: &mut [f64], q: &[f64], v: &[f64]) -> Vec<f64> {
    let (rho, rho_norm) = state.split_at_mut(q.len() * v.len());
    assert_eq!((decay.len(), rho_norm.len()), (q.len(), q.len()), "lengths of decay and rho_norm");

    let mut context = vec![0.0; heads * v.len()];
    for (i, row) in rho.chunks_mut(v.len()).enumerate() {
        let head = i / (q.len() / heads);
        let weight = q[i] / total(q, head, heads) / (rho_norm[i] + EPS);
        for (e, rho) in row.iter_mut().enumerate() {
            context[head * v.len() + e] += weight * *rho;
            *rho = decay[i] * *rho + q[i] * v[e];
        }
        rho_norm[i] = decay[i] * rho_norm[i] + q[i];
    }
    context
}

/// Σq + ε, for one head.
fn total(q: &[f64], head: usize, heads: usize) -> f64 {
    piece(q, head, heads).iter().sum::<f64>() + EPS
}

/// All that a run over T tokens starts from.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// H.
    pub heads: usize,
    /// `[H, L]`.
    pub decay: Vec<f64>,
    /// The state before the first token.
    pub state: Vec<f64>,
    /// `[T, H, L]`.
    pub q: Vec<f64>,
    /// `[T, E]`.
    pub v: Vec<f64>,
}

impl Sequence {
    /// The context, `[T, H, E]`, and the final state.
    ///
    /// # Panics
    ///
    /// If the lengths do not agree on H, L and E.
    pub fn run(&self) -> (Vec<f64>, Vec<f64>) {
        let mut state = self.state.clone();
        let steps =
            self.tokens().flat_map(|(q, v)| step(self.heads, &self.decay, &mut state, q, v));
        (steps.collect(), state)
    }

    /// E.
    pub fn value_dim(&self) -> usize {
        self.state.len() / self.decay.len() - 1
    }

    /// Each token's q and v.
    fn tokens(&self) -> impl Iterator<Item = (&[f64], &[f64])> {
        self.q.chunks(self.decay.len()).zip(self.v.chunks(self.value_dim()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check;

    #[test]
    fn a_token_reads_before_it_writes() {
        let (q, v) = (vec![2.0; 3], vec![3.0, 6.0, 100.0]);
        let sequence = Sequence { heads: 1, decay: vec![0.5], state: vec![0.0; 2], q, v };
        check(&sequence.run().0, &[0.0, 3.0, 5.0], 2e-6).unwrap();
    }

    #[test]
    fn the_published_case_ends_with_the_published_norm() {
        let (_, state) = published::sequence().run();
        check(&state[state.len() - 8..], &published::FINAL_NORM, 1e-7).unwrap();
    }
}
