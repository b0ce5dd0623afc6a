//! The Mamba-2 step, between its convolution and its norm.
//!
//! There are H heads of P, each with a state S of P by N. Neighbouring heads share B and C, in G
//! groups.
//!
//! ```text
//! Δ = clamp(softplus(dt + dt_bias), time_step_limit)
//! S ← exp(−exp(A_log)·Δ)·S + Δ·x·Bᵀ          y = S·C + D·x
//! ```

use super::{biased, piece, shared_piece};
use crate::activation::softplus;

/// A layer's weights and settings.
#[derive(Clone, Copy, Debug)]
pub struct Weights<'a> {
    /// `[H]`.
    pub a_log: &'a [f64],
    /// `[H]`.
    pub d: &'a [f64],
    /// `[H]`.
    pub dt_bias: Option<&'a [f64]>,
    /// The least and the greatest Δ.
    pub time_step_limit: (f64, f64),
}

/// One token's inputs.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a> {
    /// `[H, P]`.
    pub x: &'a [f64],
    /// `[G, N]`.
    pub b: &'a [f64],
    /// `[G, N]`.
    pub c: &'a [f64],
    /// `[H]`.
    pub dt: &'a [f64],
}

/// Advances `state`, `[H, P, N]`, by one token and returns y, `[H, P]`.
///
/// # Panics
///
/// If the lengths do not agree on H, G, P and N, or the limit's ends are the wrong way round.
pub fn step(weights: &Weights, state: &mut [f64], inputs: &Inputs) -> Vec<f64> {
    let (heads, state_size) = (inputs.dt.len(), state.len() / inputs.x.len());
    assert_eq!((weights.a_log.len(), weights.d.len()), (heads, heads), "lengths of A_log and D");
    let (least, greatest) = weights.time_step_limit;
    let dt = biased(inputs.dt, weights.dt_bias);

    let mut y = Vec::new();
    for (head, matrix) in state.chunks_mut(state.len() / heads).enumerate() {
        let delta = softplus(dt[head]).clamp(least, greatest);
        let decay = (-weights.a_log[head].exp() * delta).exp();
        let [b, c] = [inputs.b, inputs.c].map(|row| shared_piece(row, state_size, head, heads));
        for (row, x) in matrix.chunks_mut(state_size).zip(piece(inputs.x, head, heads)) {
            row.iter_mut().zip(b).for_each(|(s, b)| *s = decay * *s + delta * x * b);
            y.push(row.iter().zip(c).map(|(s, c)| s * c).sum::<f64>() + weights.d[head] * x);
        }
    }
    y
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check;

    #[test]
    fn the_output_reads_the_new_state_and_adds_the_skip() {
        // Δ = softplus(0) = ln 2, so the decay is a half.
        let (delta, time_step_limit) = (2f64.ln(), (0.0, f64::INFINITY));
        let weights = Weights { a_log: &[0.0], d: &[10.0], dt_bias: Some(&[3.0]), time_step_limit };
        let inputs = Inputs { x: &[2.0], b: &[1.0, 0.0], c: &[1.0, 3.0], dt: &[-3.0] };
        let mut state = [4.0, 8.0];
        let y = step(&weights, &mut state, &inputs);
        check(&state, &[2.0 + 2.0 * delta, 4.0], 1e-12).unwrap();
        check(&y, &[34.0 + 2.0 * delta], 1e-12).unwrap();
    }

    #[test]
    fn the_time_step_is_clamped_and_neighbouring_heads_share_a_group() {
        let weights =
            Weights { a_log: &[0.0; 4], d: &[0.0; 4], dt_bias: None, time_step_limit: (0.5, 2.0) };
        let dt = &[-9.0, 9.0, -9.0, 9.0];
        let inputs = Inputs { x: &[1.0; 4], b: &[1.0, 3.0], c: &[1.0, -1.0], dt };
        assert_eq!(step(&weights, &mut [0.0; 4], &inputs), [0.5, 2.0, -1.5, -6.0]);
    }
}
