//! The gradients of Σ context·`d_context`: by the chain rule, and by finite differences.

use super::{EPS, Sequence, piece, step, total};
use crate::slopes;

/// The gradient of each input that has one, in that input's shape.
#[derive(Clone, Debug)]
pub struct Gradients {
    /// `[T, H, L]`.
    pub q: Vec<f64>,
    /// `[T, E]`.
    pub v: Vec<f64>,
    /// `[H, L]`.
    pub decay: Vec<f64>,
}

/// Keeps the state before every token, and undoes the tokens from the last to the first.
///
/// # Panics
///
/// If `d_context` is not `[T, H, E]`, or the sequence's lengths do not agree.
pub fn backward(sequence: &Sequence, d_context: &[f64]) -> Gradients {
    let Sequence { heads, decay, .. } = sequence;
    let (rows, value_dim) = (decay.len(), sequence.value_dim());
    let mut state = sequence.state.clone();
    let mut history = Vec::new();
    for (q, v) in sequence.tokens() {
        history.push((state.clone(), q, v));
        step(*heads, decay, &mut state, q, v);
    }
    assert_eq!(d_context.len(), history.len() * heads * value_dim, "length of d_context");

    let zeros = |like: &[f64]| vec![0.0; like.len()];
    let mut d = Gradients { q: zeros(&sequence.q), v: zeros(&sequence.v), decay: zeros(decay) };
    let (mut d_rho, mut d_norm) = (vec![0.0; rows * value_dim], zeros(decay));
    for (t, (state, q, v)) in history.iter().enumerate().rev() {
        let (rho, norm) = state.split_at(rows * value_dim);
        let (d_q, d_v) = (&mut d.q[t * rows..][..rows], &mut d.v[t * value_dim..][..value_dim]);
        let mut d_total = vec![0.0; *heads];
        for (i, d_rho) in d_rho.chunks_mut(value_dim).enumerate() {
            let head = i / (rows / heads);
            let d_context = &d_context[(t * heads + head) * value_dim..][..value_dim];
            let (rho, total) = (piece(rho, i, rows), total(q, head, *heads));
            let per_q = 1.0 / total / (norm[i] + EPS);

            let mut d_weight = 0.0;
            for e in 0..value_dim {
                d_q[i] += d_rho[e] * v[e];
                d_v[e] += d_rho[e] * q[i];
                d.decay[i] += d_rho[e] * rho[e];
                d_weight += d_context[e] * rho[e];
                d_rho[e] = decay[i] * d_rho[e] + q[i] * per_q * d_context[e];
            }
            d_q[i] += d_norm[i] + d_weight * per_q;
            d.decay[i] += d_norm[i] * norm[i];
            d_norm[i] = decay[i] * d_norm[i] - d_weight * q[i] * per_q / (norm[i] + EPS);
            d_total[head] -= d_weight * q[i] * per_q / total;
        }
        (0..rows).for_each(|i| d_q[i] += d_total[i / (rows / heads)]);
    }
    d
}

/// Central differences of the loss, with two whole runs for each element. For small cases.
///
/// # Panics
///
/// If the sequence's lengths do not agree.
pub fn finite_differences(sequence: &Sequence, d_context: &[f64]) -> Gradients {
    let along = |input: fn(&mut Sequence) -> &mut Vec<f64>| {
        slopes(input(&mut sequence.clone()), |values| {
            let mut moved = sequence.clone();
            input(&mut moved).copy_from_slice(values);
            moved.run().0.iter().zip(d_context).map(|(context, d)| context * d).sum()
        })
    };
    Gradients {
        q: along(|it| &mut it.q),
        v: along(|it| &mut it.v),
        decay: along(|it| &mut it.decay),
    }
}

#[cfg(test)]
mod tests {
    use super::super::published;
    use super::*;
    use crate::check;

    #[test]
    fn the_chain_rule_agrees_with_finite_differences() {
        let (mut sequence, d_context) = (published::sequence(), published::loss_weights());
        for _with_and_without_a_state in 0..2 {
            let exact = backward(&sequence, &d_context);
            let estimate = finite_differences(&sequence, &d_context);
            check(&exact.q, &estimate.q, 1e-6).unwrap();
            check(&exact.v, &estimate.v, 1e-6).unwrap();
            check(&exact.decay, &estimate.decay, 1e-6).unwrap();
            sequence.state.fill(0.0);
        }
    }
}
