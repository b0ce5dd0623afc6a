//! How the whole step joins its stages. Each stage's values are tested beside it.

use super::*;
use crate::{Digest, Rng, check};

fn seeded(config: &Config) -> (Weights, Inputs) {
    let mut rng = Rng::new(1);
    (Weights::seeded(config, &mut rng), Inputs::seeded(config, &mut rng))
}

/// Two tokens, since the decay of a zero state shows nothing.
fn second_output(config: &Config, weights: &Weights, inputs: &Inputs) -> Vec<f64> {
    let mut state = State::zero(config);
    step(config, weights, inputs, &mut state);
    step(config, weights, inputs, &mut state)
}

#[test]
fn consecutive_value_heads_share_a_key_head() {
    let config = Config::gdn(4, 1)
        .with_key_heads(2)
        .without_convolution()
        .with_gate(Gate::None)
        .with_norm_eps(1e-6);
    let weights = Weights { a_log: vec![0.0; 4], norm_weight: vec![1.0], ..Weights::default() };
    let inputs = Inputs {
        q: vec![1.0, -1.0],
        k: vec![1.0; 2],
        v: vec![2.0; 4],
        g: vec![0.0; 4],
        beta: vec![0.0; 4],
        z: None,
    };
    let output = step(&config, &weights, &inputs, &mut State::zero(&config));
    check(&output, &[1.0, 1.0, -1.0, -1.0], 1e-5).unwrap();
}

#[test]
fn gdn_is_kda_with_one_decay_for_a_whole_head() {
    let gdn = Config::gdn(2, 3);
    let (mut weights, mut inputs) = seeded(&gdn);
    weights.dt_bias = None;
    let expected = second_output(&gdn, &weights, &inputs);

    inputs.g = inputs.g.iter().flat_map(|&g| [g; 3]).collect();
    let kda = Config::kda(2, 3).with_gate(Gate::Silu);
    assert_eq!(second_output(&kda, &weights, &inputs), expected);
}

#[test]
fn no_convolution_is_a_single_tap_of_one() {
    let config = Config::kda(2, 3).without_convolution();
    let (mut weights, inputs) = seeded(&config);
    let expected = second_output(&config, &weights, &inputs);

    weights.conv_weight = Some(vec![1.0; config.channels()]);
    assert_eq!(second_output(&config.with_taps(1), &weights, &inputs), expected);
}

#[test]
fn each_bias_is_added_before_its_activation() {
    let config = Config::kda(2, 3).with_taps(1);
    let (mut weights, mut inputs) = seeded(&config);
    weights.conv_weight = Some(vec![1.0; config.channels()]);
    let expected = second_output(&config, &weights, &inputs);

    let add =
        |values: &mut [f32], bias: &[f32]| values.iter_mut().zip(bias).for_each(|(x, b)| *x += b);
    let conv_bias = weights.conv_bias.take().unwrap();
    add(&mut inputs.q, &conv_bias[..6]);
    add(&mut inputs.k, &conv_bias[6..12]);
    add(&mut inputs.v, &conv_bias[12..]);
    add(&mut inputs.g, &weights.dt_bias.take().unwrap());
    add(inputs.z.as_mut().unwrap(), &weights.gate_bias.take().unwrap());
    check(&second_output(&config, &weights, &inputs), &expected, 1e-6).unwrap();
}

#[test]
fn negative_eigenvalues_double_the_first_write() {
    let config = Config::kda(2, 3);
    let (weights, inputs) = seeded(&config);
    let [plain, doubled] = [config, config.with_negative_eigenvalues()].map(|config| {
        let mut state = State::zero(&config);
        step(&config, &weights, &inputs, &mut state);
        state.recurrent
    });
    assert_ne!(doubled, plain);
    assert_eq!(doubled, plain.iter().map(|x| 2.0 * x).collect::<Vec<_>>());
}

#[test]
fn the_convolution_keeps_raw_inputs_by_channel_oldest_first() {
    let config = Config::kda(1, 1).with_taps(3);
    let (weights, mut inputs) = seeded(&config);
    let mut state = State::zero(&config);
    for token in [1.0, 2.0, 3.0] {
        (inputs.q, inputs.k, inputs.v) = (vec![token], vec![10.0 * token], vec![100.0 * token]);
        step(&config, &weights, &inputs, &mut state);
    }
    assert_eq!(state.conv, [2.0, 3.0, 20.0, 30.0, 200.0, 300.0]);
}

#[test]
#[should_panic(expected = "length of g")]
fn a_tensor_that_is_too_long_is_refused() {
    let config = Config::gdn(2, 3);
    let (weights, mut inputs) = seeded(&config);
    inputs.g.push(0.0);
    step(&config, &weights, &inputs, &mut State::zero(&config));
}

#[test]
fn seeded_tensors_keep_their_bits() {
    let (weights, inputs) = seeded(&Config::kda(2, 3));
    let Weights { conv_weight, conv_bias, a_log, dt_bias, norm_weight, gate_bias } = weights;
    let Inputs { q, k, v, g, beta, z } = inputs;
    let optional = [conv_weight, conv_bias, dt_bias, gate_bias, z].map(Option::unwrap);
    let mut digest = Digest::new();
    for tensor in [a_log, norm_weight, q, k, v, g, beta].iter().chain(&optional) {
        digest.update(tensor);
    }
    assert_eq!(digest.to_string(), "a8956605019e09c4");
}
