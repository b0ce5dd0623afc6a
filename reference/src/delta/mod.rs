//! The delta step of KDA and Gated DeltaNet, for one token of one sequence.
//!
//! There are Hk key heads of K and H value heads of V. Value head h uses key head ⌊h / (H/Hk)⌋.
//!
//! 1. Every channel of q, k and v is [convolved](convolve) over time, then passes through SiLU.
//! 2. Each head of q and k is [normalised](l2_norm), and q is scaled by K^−½.
//! 3. g gives the [decay](log_decay), and beta the strength β of the write.
//! 4. The [state](update_state) decays, is corrected towards v at k, and is read at q.
//! 5. Each head's result is [normalised and gated](gated_rms_norm).

mod config;
mod stages;
mod tensors;
#[cfg(test)]
mod tests;

pub use config::{Config, Gate, Rule};
pub use stages::{convolve, gated_rms_norm, l2_norm, log_decay, update_state};
pub use tensors::{Inputs, State, Weights};

use crate::activation::{sigmoid, silu};

/// Advances `state` by one token and returns the output, `[H, V]`.
///
/// # Panics
///
/// If a tensor's length does not fit `config`, or the key heads do not divide the value heads.
pub fn step(config: &Config, weights: &Weights, inputs: &Inputs, state: &mut State) -> Vec<f64> {
    assert_fit(config, weights, inputs, state);
    let &Config { key_dim, value_dim, .. } = config;

    let mixed = mix_channels(config, weights, inputs, &mut state.conv);
    let (q, kv) = mixed.split_at(config.qk_len());
    let (k, v) = kv.split_at(config.qk_len());
    let g = biased(&inputs.g, weights.dt_bias.as_deref());
    let z = biased(inputs.z.as_deref().unwrap_or_default(), weights.gate_bias.as_deref());
    let norm_weight = widened(&weights.norm_weight);
    let beta_scale = if config.negative_eigenvalues { 2.0 } else { 1.0 };

    let mut output = Vec::with_capacity(config.value_len());
    for (head, matrix) in state.recurrent.chunks_mut(key_dim * value_dim).enumerate() {
        let key_head = head / (config.value_heads / config.key_heads);
        let mut q = l2_norm(row(q, key_head, key_dim));
        q.iter_mut().for_each(|q| *q /= (key_dim as f64).sqrt());
        let k = l2_norm(row(k, key_head, key_dim));

        let decay = head_decay(config, weights.a_log[head].into(), &g, head);
        let beta = beta_scale * sigmoid(inputs.beta[head].into());
        let o = update_state(matrix, &q, &k, row(v, head, value_dim), &decay, beta);

        let z = if z.is_empty() { &[] } else { row(&z, head, value_dim) };
        output.extend(gated_rms_norm(&o, &norm_weight, config.norm_eps.into(), config.gate, z));
    }
    output
}

/// Stage 1 over the channels of q, k and v, in that order.
fn mix_channels(
    config: &Config,
    weights: &Weights,
    inputs: &Inputs,
    windows: &mut [f64],
) -> Vec<f64> {
    let mut channels = widened(&[&inputs.q[..], &inputs.k, &inputs.v].concat());
    if let Some(conv_weight) = &weights.conv_weight {
        let (conv_weight, window_len) = (widened(conv_weight), config.taps - 1);
        for (c, x) in channels.iter_mut().enumerate() {
            let window = &mut windows[c * window_len..][..window_len];
            let bias = weights.conv_bias.as_ref().map_or(0.0, |bias| bias[c].into());
            *x = convolve(row(&conv_weight, c, config.taps), window, *x) + bias;
        }
    }
    channels.into_iter().map(silu).collect()
}

/// Stage 3 for one head: the decay of each key channel, which under GDN all share one value.
fn head_decay(config: &Config, a_log: f64, g: &[f64], head: usize) -> Vec<f64> {
    let x = |i: usize| match config.rule {
        Rule::Kda | Rule::BoundedKda(_) => g[head * config.key_dim + i],
        Rule::Gdn => g[head],
    };
    (0..config.key_dim).map(|i| log_decay(config.rule, a_log, x(i)).exp()).collect()
}

fn row(matrix: &[f64], index: usize, width: usize) -> &[f64] {
    &matrix[index * width..][..width]
}

fn widened(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&x| x.into()).collect()
}

fn biased(values: &[f32], bias: Option<&[f32]>) -> Vec<f64> {
    let bias_at = |i: usize| bias.map_or(0.0, |bias| f64::from(bias[i]));
    (0..values.len()).map(|i| f64::from(values[i]) + bias_at(i)).collect()
}

/// A reference that ignored part of a tensor could agree with a kernel that does the same.
fn assert_fit(config: &Config, weights: &Weights, inputs: &Inputs, state: &State) {
    assert!(
        config.value_heads.is_multiple_of(config.key_heads),
        "key heads must divide value heads"
    );
    let len = |tensor: &Option<Vec<f32>>| tensor.as_ref().map(Vec::len);
    let z_len = if config.gate == Gate::None { 0 } else { config.value_len() };
    let conv_bias_len = if config.taps == 0 { 0 } else { config.channels() };
    // An absent bias has no length to check.
    let lengths = [
        ("q", Some(inputs.q.len()), config.qk_len()),
        ("k", Some(inputs.k.len()), config.qk_len()),
        ("v", Some(inputs.v.len()), config.value_len()),
        ("g", Some(inputs.g.len()), config.decay_len()),
        ("beta", Some(inputs.beta.len()), config.value_heads),
        ("z", len(&inputs.z).or(Some(0)), z_len),
        ("conv_weight", len(&weights.conv_weight).or(Some(0)), config.channels() * config.taps),
        ("conv_bias", len(&weights.conv_bias), conv_bias_len),
        ("a_log", Some(weights.a_log.len()), config.value_heads),
        ("dt_bias", len(&weights.dt_bias), config.decay_len()),
        ("norm_weight", Some(weights.norm_weight.len()), config.value_dim),
        ("gate_bias", len(&weights.gate_bias), z_len),
        ("the recurrent state", Some(state.recurrent.len()), config.state_len()),
        ("the convolution's state", Some(state.conv.len()), config.conv_state_len()),
    ];
    for (name, actual, expected) in lengths {
        assert_eq!(actual.unwrap_or(expected), expected, "length of {name}");
    }
}
