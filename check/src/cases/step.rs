//! The fused delta step as an op.

use deltastep::{DeltaOperands, Dtype, StateShape};
use deltastep_reference::Rng;
use deltastep_reference::delta::{self, Config, Gate, Inputs, State, Weights};

use crate::{Case, Rows, Twin, Values, delta_shape, delta_weights};

pub fn cases() -> Vec<Case> {
    let (kda, gdn) = (Config::kda, Config::gdn);
    let configs = [
        ("kda 2x128x128", kda(2, 128)),
        ("gdn 4x64x64, key heads 2", gdn(4, 64).with_key_heads(2)),
        ("kda 3x21x13, lower bound", kda(3, 21).with_value_dim(13).with_lower_bound(-5.0)),
        ("gdn 1x132x260, taps 8", gdn(1, 132).with_value_dim(260).with_taps(8)),
        ("gdn 9x8x8, bare", gdn(9, 8).without_convolution().with_gate(Gate::None)),
    ];
    let apart = |(name, config): (&str, Config)| {
        Case::new(format!("fused step, {name}"), move |t, rng, dtype| {
            let widths = step_input_widths(&config).into_iter();
            let inputs: Vec<_> = widths.map(|width| t.input(width, dtype)).collect();
            let output = t.output(config.value_len(), dtype);
            fused_step(t, rng, config, &inputs, output);
        })
    };
    let sliced = |config: Config, offset: usize| {
        let name = format!("fused step, inputs from column {offset} of one buffer");
        Case::new(name, move |t, rng, dtype| {
            let len = step_inputs_len(&config);
            let inputs = step_inputs_in(t.input(offset + len, dtype).slice(offset, len), &config);
            let output = t.output(config.value_len(), dtype);
            fused_step(t, rng, config, &inputs, output);
        })
    };
    let sliced = [sliced(kda(4, 64), 0), sliced(kda(1, 128), 1)];
    configs.into_iter().map(apart).chain(sliced).collect()
}

/// The widths of q, k, v, g, beta and, with a gate, z.
pub fn step_input_widths(config: &Config) -> Vec<usize> {
    let (keys, values) = (config.qk_len(), config.value_len());
    let z = (config.gate != Gate::None).then_some(values);
    [keys, keys, values, config.decay_len(), config.value_heads].into_iter().chain(z).collect()
}

/// Their sum.
pub fn step_inputs_len(config: &Config) -> usize {
    step_input_widths(config).iter().sum()
}

/// Cuts `all` into those inputs.
pub fn step_inputs_in(all: Rows, config: &Config) -> Vec<Rows> {
    let widths = step_input_widths(config);
    (0..widths.len()).map(|i| all.slice(widths[..i].iter().sum(), widths[i])).collect()
}

/// Appends a fused step with seeded weights and a state of its own. `inputs` are q, k, v, g, beta
/// and, with a gate, z.
pub fn fused_step(t: &mut Twin, rng: &mut Rng, config: Config, inputs: &[Rows], output: Rows) {
    let (shape, weights) = (delta_shape(&config), Weights::seeded(&config, rng));
    let ([q, k, v, g, beta], z) = (std::array::from_fn(|i| inputs[i]), inputs.get(5).copied());

    let tensor = |values: &Vec<f32>| Values::new(values, Dtype::F32);
    let [a_log, norm_weight] = [&weights.a_log, &weights.norm_weight].map(tensor);
    let optional = [&weights.conv_weight, &weights.conv_bias, &weights.dt_bias, &weights.gate_bias]
        .map(|values| values.as_ref().map(tensor));
    let loaded = t.weight(
        Vec::new(),
        move |b| b.step_weights("step", shape),
        move |load, it| {
            load.step_weights(it, &delta_weights(&a_log, &norm_weight, optional.each_ref()))
        },
    );
    let state = t.state(StateShape::step(shape), -0.5..0.5);

    t.op(
        move |b, h| {
            let operands = DeltaOperands::new(h.get(q), h.get(k), h.get(v), h.get(g), h.get(beta));
            let operands = h.get(z).map_or(operands, |z| operands.with_z(z));
            b.delta_step(h.get(loaded), h.get(state), operands, h.get(output));
        },
        move |r| {
            let get = |rows| r.get(rows).into_iter().map(|x| x as f32).collect();
            let mut inputs = Inputs::default();
            [inputs.q, inputs.k, inputs.v, inputs.g, inputs.beta] = [q, k, v, g, beta].map(get);
            inputs.z = z.map(get);

            let (recurrent, conv) = r.state(state).split_at_mut(config.state_len());
            let mut next = State::zero(&config);
            (next.recurrent, next.conv) = (recurrent.to_vec(), conv.to_vec());
            let values = delta::step(&config, &weights, &inputs, &mut next);
            recurrent.copy_from_slice(&next.recurrent);
            conv.copy_from_slice(&next.conv);
            r.set(output, &values);
        },
    );
}
