//! The stages of the delta step, each for one channel or one head.

use super::{Gate, Rule};
use crate::activation::{sigmoid, silu, softplus};

/// Added to Σx² under the L2 norm's root.
const L2_EPS: f64 = 1e-6;

/// Stage 1 for one channel, before bias and SiLU: Σⱼ w\[j\]·x\[t−W+1+j\].
///
/// `window` holds the last W−1 inputs, oldest first, and moves on to take in `x`.
///
/// # Panics
///
/// If `window` is not one shorter than `taps`.
pub fn convolve(taps: &[f64], window: &mut [f64], x: f64) -> f64 {
    let inputs = [window, &[x][..]].concat();
    window.copy_from_slice(&inputs[1..]);
    dot(taps, &inputs)
}

/// Stage 2 for one head: x / √(Σx² + 1e-6).
pub fn l2_norm(x: &[f64]) -> Vec<f64> {
    let norm = (dot(x, x) + L2_EPS).sqrt();
    x.iter().map(|x| x / norm).collect()
}

/// Stage 3 for one value: ln a, with x = g + `dt_bias`.
pub fn log_decay(rule: Rule, a_log: f64, x: f64) -> f64 {
    match rule {
        Rule::Kda | Rule::Gdn => -a_log.exp() * softplus(x),
        Rule::BoundedKda(lower_bound) => f64::from(lower_bound) * sigmoid(a_log.exp() * x),
    }
}

/// Stage 4 for one head: S ← diag(a)·S; u = β·(v − Sᵀk); S ← S + k·uᵀ. Returns o = Sᵀq.
///
/// `state` is S, K by V. `q` is already scaled, and `decay` is a, one for each key channel.
///
/// # Panics
///
/// If the lengths do not agree on K and V.
pub fn update_state(
    state: &mut [f64],
    q: &[f64],
    k: &[f64],
    v: &[f64],
    decay: &[f64],
    beta: f64,
) -> Vec<f64> {
    let (key_dim, value_dim) = (k.len(), v.len());
    assert_eq!((q.len(), decay.len()), (key_dim, key_dim), "lengths of q and decay");
    assert_eq!(state.len(), key_dim * value_dim, "length of the state");

    for (row, a) in state.chunks_mut(value_dim).zip(decay) {
        row.iter_mut().for_each(|s| *s *= a);
    }
    let recalled = read(state, k, value_dim);
    let u: Vec<f64> = v.iter().zip(recalled).map(|(v, recalled)| beta * (v - recalled)).collect();
    for (row, k) in state.chunks_mut(value_dim).zip(k) {
        row.iter_mut().zip(&u).for_each(|(s, u)| *s += k * u);
    }
    read(state, q, value_dim)
}

/// Sᵀx.
fn read(state: &[f64], x: &[f64], value_dim: usize) -> Vec<f64> {
    let mut sums = vec![0.0; value_dim];
    for (row, x) in state.chunks(value_dim).zip(x) {
        sums.iter_mut().zip(row).for_each(|(sum, s)| *sum += s * x);
    }
    sums
}

/// Stage 5 for one head: o / √(mean(o²) + eps) · w · gate(z).
///
/// # Panics
///
/// If `weight`, or `z` where there is a gate, is shorter than `o`.
pub fn gated_rms_norm(o: &[f64], weight: &[f64], eps: f64, gate: Gate, z: &[f64]) -> Vec<f64> {
    let rms = (dot(o, o) / o.len() as f64 + eps).sqrt();
    let gate_at = |j: usize| match gate {
        Gate::None => 1.0,
        Gate::Sigmoid => sigmoid(z[j]),
        Gate::Silu => silu(z[j]),
    };
    (0..o.len()).map(|j| o[j] / rms * weight[j] * gate_at(j)).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len(), "lengths in a dot product");
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check;

    const E0: [f64; 2] = [1.0, 0.0];

    #[test]
    fn the_last_tap_meets_the_newest_input() {
        let mut window = [0.0; 3];
        let outputs =
            [1.0, 2.0, 3.0, 4.0, 5.0].map(|x| convolve(&[1.0, 2.0, 3.0, 4.0], &mut window, x));
        assert_eq!(outputs, [4.0, 11.0, 20.0, 30.0, 40.0]);
        assert_eq!(window, [3.0, 4.0, 5.0]);
    }

    #[test]
    fn a_single_tap_still_multiplies() {
        assert_eq!(convolve(&[3.0], &mut [], 2.0), 6.0);
    }

    #[test]
    fn the_l2_epsilon_stands_under_the_root() {
        let mut x = [0.0; 128];
        assert_eq!(l2_norm(&x), x);
        x[0] = 0.001;
        check(&l2_norm(&x)[..1], &[0.5f64.sqrt()], 1e-12).unwrap();
    }

    #[test]
    fn each_rule_has_its_own_decay() {
        for (rule, expected) in
            [(Rule::Kda, 0.2689414), (Rule::Gdn, 0.2689414), (Rule::BoundedKda(-5.0), 0.0258539)]
        {
            check(&[log_decay(rule, 0.0, 1.0).exp()], &[expected], 2e-6).unwrap();
        }
    }

    #[test]
    fn the_rate_scales_softplus_from_outside_and_the_bounded_sigmoid_from_inside() {
        let a_log = 2f64.ln();
        check(&[log_decay(Rule::Kda, a_log, 1.0)], &[-2.6265234], 1e-7).unwrap();
        check(&[log_decay(Rule::BoundedKda(-5.0), a_log, 1.0)], &[-4.4039854], 1e-7).unwrap();
    }

    #[test]
    fn the_state_decays_before_it_is_corrected() {
        let mut state = [0.0; 2];
        let outputs = [2.0, 4.0, 6.0, 8.0]
            .map(|v| update_state(&mut state, &E0, &E0, &[v], &[0.5; 2], 0.5)[0]);
        assert_eq!(outputs, [1.0, 2.25, 3.5625, 4.890625]);
    }

    #[test]
    fn a_decay_close_to_one_still_forgets() {
        let mut state = [1.0];
        for _ in 0..1000 {
            update_state(&mut state, &[1.0], &[1.0], &[0.0], &[0.999], 0.0);
        }
        check(&state, &[0.36770], 2e-5).unwrap();
    }

    #[test]
    fn a_row_of_the_state_is_a_key_channel() {
        let mut state = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
        let output = update_state(&mut state, &[0.0, 1.0], &E0, &[0.0; 3], &[1.0, 0.5], 0.0);
        assert_eq!(state, [1.0, 2.0, 3.0, 2.0, 2.5, 3.0]);
        assert_eq!(output, [2.0, 2.5, 3.0]);
    }

    #[test]
    fn the_gate_multiplies_after_the_norm() {
        // mean(o²) + eps = 16, and σ(ln 3) = 3/4.
        let z = 3f64.ln();
        for (gate, factor) in [(Gate::None, 1.0), (Gate::Sigmoid, 0.75), (Gate::Silu, 0.75 * z)] {
            let output = gated_rms_norm(&[3.0, 4.0], &[2.0, 3.0], 3.5, gate, &[z, z]);
            check(&output, &[1.5 * factor, 3.0 * factor], 1e-12).unwrap();
        }
    }
}
