//! Three stages of the [delta step](crate::delta), as ops over all channels or heads.

use super::{biased, piece, shared_piece};
use crate::delta::{self, Rule};

/// The convolution of each channel, before any activation.
///
/// `taps` is `[C, W]`, and `windows` is `[C, W−1]`, oldest input first.
///
/// # Panics
///
/// If the lengths do not agree on C and W.
pub fn convolve(taps: &[f64], bias: Option<&[f64]>, windows: &mut [f64], x: &[f64]) -> Vec<f64> {
    let window_len = windows.len() / x.len();
    let channel = |c: usize| {
        let window = &mut windows[c * window_len..][..window_len];
        delta::convolve(piece(taps, c, x.len()), window, x[c])
    };
    biased(&(0..x.len()).map(channel).collect::<Vec<_>>(), bias)
}

/// ln a for each element of `g`, which is `[H]` or `[H, K]`. `a_log` is `[H]`.
///
/// # Panics
///
/// If the lengths do not agree on H and K.
pub fn decay_gate(
    a_log: &[f64],
    dt_bias: Option<&[f64]>,
    lower_bound: Option<f32>,
    g: &[f64],
) -> Vec<f64> {
    let (rule, x) = (lower_bound.map_or(Rule::Kda, Rule::BoundedKda), biased(g, dt_bias));
    let of_head = |head: usize| {
        piece(&x, head, a_log.len()).iter().map(move |&x| delta::log_decay(rule, a_log[head], x))
    };
    (0..a_log.len()).flat_map(of_head).collect()
}

/// One token's inputs to [`delta_update`].
#[derive(Clone, Copy, Debug)]
pub struct UpdateInputs<'a> {
    /// `[Hk, K]`, before the scale.
    pub q: &'a [f64],
    /// `[Hk, K]`.
    pub k: &'a [f64],
    /// `[H, V]`.
    pub v: &'a [f64],
    /// ln a: `[H]` or `[H, K]`.
    pub log_decay: &'a [f64],
    /// β itself: `[H]`.
    pub beta: &'a [f64],
}

/// Advances `state`, `[H, K, V]`, by the delta rule, and returns Sᵀ(scale·q), `[H, V]`.
///
/// # Panics
///
/// If the lengths do not agree on Hk, H, K and V.
pub fn delta_update(scale: f64, state: &mut [f64], inputs: &UpdateInputs) -> Vec<f64> {
    let (heads, key_dim) = (inputs.beta.len(), state.len() / inputs.v.len());
    let mut output = Vec::new();
    for (head, matrix) in state.chunks_mut(state.len() / heads).enumerate() {
        let [q, k] = [inputs.q, inputs.k].map(|row| shared_piece(row, key_dim, head, heads));
        let q: Vec<f64> = q.iter().map(|q| scale * q).collect();
        let decay = match piece(inputs.log_decay, head, heads) {
            [shared] => vec![shared.exp(); key_dim],
            each => each.iter().map(|log| log.exp()).collect(),
        };
        let v = piece(inputs.v, head, heads);
        output.extend(delta::update_state(matrix, &q, k, v, &decay, inputs.beta[head]));
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check;

    #[test]
    fn each_channel_has_its_own_taps_window_and_bias() {
        let mut windows = [1.0, 10.0];
        let y = convolve(&[1.0, 2.0, 3.0, 4.0], Some(&[0.5, -0.5]), &mut windows, &[2.0, 20.0]);
        assert_eq!((y, windows), (vec![5.5, 109.5], [2.0, 20.0]));
    }

    #[test]
    fn the_channels_of_a_head_share_its_rate() {
        let (a_log, softplus_of_1) = ([0.0, 2f64.ln()], 1.3132617);
        let log_decay =
            decay_gate(&a_log, Some(&[1.0, 0.0, 1.0, 0.0]), None, &[0.0, 1.0, 0.0, 1.0]);
        check(&log_decay, &[-1.0, -1.0, -2.0, -2.0].map(|x| x * softplus_of_1), 1e-7).unwrap();
    }

    #[test]
    fn neighbouring_value_heads_share_a_key_head() {
        let (q, k, v) = (&[2.0, -2.0], &[1.0; 2], &[2.0; 4]);
        let inputs = UpdateInputs { q, k, v, log_decay: &[0.0; 4], beta: &[0.5; 4] };
        assert_eq!(delta_update(0.5, &mut [0.0; 4], &inputs), [1.0, 1.0, -1.0, -1.0]);
    }
}
