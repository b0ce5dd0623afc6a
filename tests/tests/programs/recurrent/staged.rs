//! The step's stages, as ops one after another, against the fused step.

use deltastep::Dtype::F32;
use deltastep::{
    Activation, Convolution, DecayGate, DeltaUpdate, Device, L2Norm, RmsNorm, StateShape,
    UpdateOperands,
};
use deltastep_check::{
    Room, Rows, Schedule, Twin, delta_shape, fused_step, slices, step_input_widths,
};
use deltastep_reference::delta::{Config, Rule, Weights};
use deltastep_reference::{Rng, check};
use deltastep_tests::test_on;

test_on!([cpu, gpu]: the_stages_give_the_output_and_the_state_of_the_fused_step);

fn the_stages_give_the_output_and_the_state_of_the_fused_step(device: &Device) {
    const SEED: u64 = 31;
    for config in [
        Config::kda(2, 128).with_value_dim(24),
        Config::gdn(4, 64).with_key_heads(2),
        Config::kda(3, 133).with_value_dim(13).with_lower_bound(-5.0),
    ] {
        let mut t = Twin::new();
        let inputs: Vec<_> =
            step_input_widths(&config).iter().map(|&it| t.input(it, F32)).collect();
        let [fused, staged] = [(); 2].map(|()| t.output(config.value_len(), F32));
        // It draws its weights first, so the same seed gives the stages the same ones.
        fused_step(&mut t, &mut Rng::new(SEED), config, &inputs, fused);
        stages(&mut t, config, Weights::seeded(&config, &mut Rng::new(SEED)), &inputs, staged);

        let room = &mut Room::default();
        let mut rig = t.start(device, Schedule::new(3).capacity(), room).unwrap();
        for tokens in [0..3, 3..4, 4..6] {
            let inputs = t.seeded_inputs(0..1, tokens.clone());
            let outputs = rig.advance(&[0], tokens.len(), &slices(&inputs)).unwrap();
            check(&outputs[1], &outputs[0], 1e-5).unwrap();
        }
        let states = rig.states(0).unwrap();
        let (matrices, windows) = states[0].split_at(config.state_len());
        check(&states[1], matrices, 1e-5).unwrap();
        assert_eq!(states[2], windows);
    }
}

/// Appends the ops, with a state for the update and then one for the convolution.
fn stages(t: &mut Twin, config: Config, weights: Weights, inputs: &[Rows], output: Rows) {
    let (shape, inputs) = (delta_shape(&config), <[Rows; 6]>::try_from(inputs).unwrap());
    let Config { value_heads: heads, key_dim, value_dim, .. } = config;
    let (channels, keys, values) = (config.channels(), config.qk_len(), config.value_len());
    let matrices = t.state(StateShape::delta_rule(heads, key_dim, value_dim), 0.0..0.0);
    let windows = t.state(StateShape::convolution(channels, config.taps), 0.0..0.0);
    let taps = t.taps(channels, weights.conv_weight.unwrap());
    let [a_log, norm_weight] = [weights.a_log, weights.norm_weight].map(|it| t.vector(it));
    let [conv_bias, dt_bias, gate_bias] =
        [weights.conv_bias, weights.dt_bias, weights.gate_bias].map(|it| t.vector(it.unwrap()));
    t.op(
        move |b, h| {
            let [raw_q, raw_k, raw_v, g, raw_beta, raw_z] = inputs.map(|input| h.get(input));
            let [qkv, log_decay, beta, z, o] =
                [channels, g.width(), heads, values, values].map(|width| b.scratch(width, F32));
            let [q, k, v] =
                [qkv.slice(0, keys), qkv.slice(keys, keys), qkv.slice(2 * keys, values)];
            for (raw, part) in [(raw_q, q), (raw_k, k), (raw_v, v)] {
                b.copy(raw, part);
            }
            let convolution = Convolution::new(h.get(taps)).with_bias(h.get(conv_bias)).with_silu();
            b.convolve(convolution, h.get(windows), qkv, qkv);
            b.l2_norm(L2Norm::new(key_dim), q, q);
            b.l2_norm(L2Norm::new(key_dim), k, k);

            let mut gate = DecayGate::new(h.get(a_log)).with_dt_bias(h.get(dt_bias));
            if let Rule::BoundedKda(bound) = config.rule {
                gate = gate.with_lower_bound(bound);
            }
            b.decay_gate(gate, g, log_decay);
            b.activation(Activation::Sigmoid, raw_beta, beta);
            let update = DeltaUpdate::new((key_dim as f32).sqrt().recip());
            b.delta_update(
                update,
                h.get(matrices),
                UpdateOperands::new(q, k, v, log_decay, beta),
                o,
            );

            b.add(raw_z, h.get(gate_bias).as_buffer(), z);
            let norm = RmsNorm::new(config.norm_eps).with_group(value_dim);
            let norm = norm.with_weight(h.get(norm_weight)).with_gate(shape.gate(), z);
            b.rms_norm(norm, o, h.get(output));
        },
        |_| (),
    );
}
