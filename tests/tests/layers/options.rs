//! Options that no module of transformers has, or has right, against the f64 reference.

use deltastep::layers::{Frame, Mamba2Shape};
use deltastep::{Device, Dtype, Format};
use deltastep_check::delta_shape;
use deltastep_reference::activation::silu;
use deltastep_reference::delta::{self, Config, Gate};
use deltastep_reference::linear::Matrix;
use deltastep_reference::recurrent::{convolve, mamba2};
use deltastep_reference::rows::RmsNorm;
use deltastep_reference::{Rng, check};
use deltastep_tests::{assert_same_bits, test_on};

use crate::checkpoint::Checkpoint;
use crate::recorded::{self, F32, GDN_STEP, INNER_NORM_EPS};
use crate::subject::Subject;

test_on!([cpu, gpu]:
    mamba2_norms_each_group_by_itself,
    kda_takes_a_rank_a_lower_bound_and_a_bias_on_its_gate,
    kda_runs_without_a_gate,
    gdn_runs_without_a_gate,
    gdn_adds_the_shift_to_the_weight_of_its_output_norm,
    an_mlp_takes_biases_whether_or_not_gate_and_up_share_an_op,
);

/// Holds the bare layer to `reference`, which takes one token after another.
fn assert_matches(
    mut subject: Subject,
    device: &Device,
    mut reference: impl FnMut(&Checkpoint, &[f64]) -> Vec<f64>,
) {
    let hidden = subject.frame.hidden();
    subject.frame = Frame::new(hidden);
    let input = subject.checkpoint.exact("input");
    let expected: Vec<f64> =
        input.chunks(hidden).flat_map(|x| reference(&subject.checkpoint, x)).collect();
    check(&subject.run(device, 1), &expected, 1e-5).unwrap();
}

/// `name.weight` times `x`, plus `name.bias` if there is one.
fn project(file: &Checkpoint, name: &str, x: &[f64]) -> Vec<f64> {
    let (weights, bias) = (file.exact(&format!("{name}.weight")), format!("{name}.bias"));
    let bias = file.get(&bias).map(|_| file.exact(&bias));
    Matrix { bias, ..Matrix::new(weights.len() / x.len(), x.len(), weights) }.times(0, x)
}

fn narrowed(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&x| x as f32).collect()
}

/// Gives each of these tensors so many new elements.
fn reseed(subject: &mut Subject, tensors: &[(&str, usize)]) {
    let mut rng = Rng::new(1);
    for &(name, len) in tensors {
        subject.checkpoint.set(name, rng.uniform(len, -0.5, 0.5));
    }
}

fn mamba2_norms_each_group_by_itself(device: &Device) {
    let (heads, inner_len, shared_len) = (6, 6 * 16, 3 * 7);
    let channels = inner_len + 2 * shared_len;
    let mut subject = recorded::mamba2_with(|frame| {
        Mamba2Shape::new(frame, 6, 16, 7, F32).with_groups(3).with_taps(2).without_conv_bias()
    });
    let in_proj_len = (inner_len + channels + heads) * 32;
    reseed(&mut subject, &[("in_proj.weight", in_proj_len), ("conv1d.weight", channels * 2)]);
    subject.checkpoint.take("in_proj.bias");
    subject.checkpoint.take("out_proj.bias");

    let (mut windows, mut state) = (vec![0.0; channels], vec![0.0; inner_len * 7]);
    assert_matches(subject, device, |file, x| {
        let projected = project(file, "in_proj", x);
        let (z, rest) = projected.split_at(inner_len);
        let (raw, dt) = rest.split_at(channels);
        let convolved = convolve(&file.exact("conv1d.weight"), None, &mut windows, raw);
        let convolved: Vec<f64> = convolved.into_iter().map(silu).collect();
        let (x, rest) = convolved.split_at(inner_len);
        let (b, c) = rest.split_at(shared_len);
        let weights = mamba2::Weights {
            a_log: &file.exact("A_log"),
            d: &file.exact("D"),
            dt_bias: Some(&file.exact("dt_bias")),
            time_step_limit: (0.0, f64::INFINITY),
        };
        let y = mamba2::step(&weights, &mut state, &mamba2::Inputs { x, b, c, dt });
        let norm = RmsNorm {
            weight: file.exact("norm.weight"),
            gate: Gate::Silu,
            gates_first: true,
            ..RmsNorm::plain(inner_len / 3, INNER_NORM_EPS.into())
        };
        project(file, "out_proj", &norm.forward(&y, z).output)
    });
}

/// The step in f64, on q, k and v side by side. `names` are those of A_log, dt_bias and the norm.
fn reference_step(
    config: Config,
    file: &Checkpoint,
    [a_log, dt_bias, norm]: [&str; 3],
) -> impl FnMut([Vec<f64>; 3], Option<Vec<f64>>) -> Vec<f64> + use<> {
    let mut weights = delta::Weights::default();
    weights.conv_weight = Some(file["conv1d.weight"].to_vec());
    weights.a_log = file[a_log].to_vec();
    weights.dt_bias = Some(file[dt_bias].to_vec());
    weights.norm_weight = file[norm].to_vec();
    let mut state = delta::State::zero(&config);
    move |[qkv, g, beta], z| {
        let mut inputs = delta::Inputs::default();
        let (q, rest) = qkv.split_at(config.qk_len());
        let (k, v) = rest.split_at(config.qk_len());
        [inputs.q, inputs.k, inputs.v, inputs.g, inputs.beta] = [q, k, v, &g, &beta].map(narrowed);
        inputs.z = z.as_deref().map(narrowed);
        delta::step(&config, &weights, &inputs, &mut state)
    }
}

fn assert_kda_matches(subject: Subject, config: Config, device: &Device) {
    let names = ["forget_gate.A_log", "forget_gate.dt_bias", "o_norm.weight"];
    let mut step = reference_step(config, &subject.checkpoint, names);
    assert_matches(subject, device, |file, x| {
        let two_maps = |first, second| project(file, second, &project(file, first, x));
        let qkv = ["q_proj", "k_proj", "v_proj"].map(|name| project(file, name, x)).concat();
        let g = two_maps("forget_gate.f_a_proj", "forget_gate.f_b_proj");
        let z = (config.gate != Gate::None).then(|| two_maps("g_a_proj", "g_b_proj"));
        project(file, "o_proj", &step([qkv, g, project(file, "b_proj", x)], z))
    });
}

fn kda_takes_a_rank_a_lower_bound_and_a_bias_on_its_gate(device: &Device) {
    const RANK: usize = 5;
    let config = Config::kda(3, 12).with_key_heads(1).with_value_dim(32).with_lower_bound(-2.0);
    let mut subject = recorded::kda_with(delta_shape(&config), |shape| shape.with_rank(RANK));
    let tensors = [
        ("q_proj.weight", config.qk_len() * 64),
        ("k_proj.weight", config.qk_len() * 64),
        ("conv1d.weight", config.channels() * config.taps),
        ("forget_gate.f_a_proj.weight", RANK * 64),
        ("forget_gate.f_b_proj.weight", config.decay_len() * RANK),
        ("forget_gate.dt_bias", config.decay_len()),
        ("g_a_proj.weight", RANK * 64),
        ("g_b_proj.weight", config.value_len() * RANK),
        ("g_b_proj.bias", config.value_len()),
    ];
    reseed(&mut subject, &tensors);
    assert_kda_matches(subject, config, device);
}

fn kda_runs_without_a_gate(device: &Device) {
    let config = Config::kda(3, 32).with_taps(3).with_gate(Gate::None);
    assert_kda_matches(recorded::kda_with(delta_shape(&config), |shape| shape), config, device);
}

fn gdn_runs_without_a_gate(device: &Device) {
    let config = Config::gdn(6, 20).with_key_heads(2).with_value_dim(16).with_gate(Gate::None);
    let subject = recorded::gdn_with(delta_shape(&config), |weights| weights);
    let mut step = reference_step(config, &subject.checkpoint, ["A_log", "dt_bias", "norm.weight"]);
    assert_matches(subject, device, |file, x| {
        let inputs = ["in_proj_qkv", "in_proj_a", "in_proj_b"].map(|name| project(file, name, x));
        project(file, "out_proj", &step(inputs, None))
    });
}

fn gdn_adds_the_shift_to_the_weight_of_its_output_norm(device: &Device) {
    let mut shifted = recorded::gdn_with(GDN_STEP, |weights| weights.with_norm_shift());
    // Exact, since the weights have the few bits of bf16.
    let less_one = shifted.checkpoint["norm.weight"].iter().map(|weight| weight - 1.0).collect();
    shifted.checkpoint.set("norm.weight", less_one);
    assert_same_bits(&shifted.run(device, 1), &recorded::gdn().run(device, 1), "gdn");
}

fn an_mlp_takes_biases_whether_or_not_gate_and_up_share_an_op(device: &Device) {
    // The weights are exact in both types.
    for apart in [false, true] {
        let mut subject = recorded::mlp_with(|shape| shape.with_biases());
        reseed(
            &mut subject,
            &[("gate_proj.bias", 64), ("up_proj.bias", 64), ("down_proj.bias", 32)],
        );
        if apart {
            subject.checkpoint.store_matrices(|i| Format::Float([Dtype::F32, Dtype::Bf16][i % 2]));
        }
        assert_matches(subject, device, |file, x| {
            let [gate, up] = ["gate_proj", "up_proj"].map(|name| project(file, name, x));
            let wide: Vec<f64> = gate.iter().zip(up).map(|(&gate, up)| silu(gate) * up).collect();
            project(file, "down_proj", &wide)
        });
    }
}
