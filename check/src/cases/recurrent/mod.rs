//! The ops with state, and the step's stages by themselves.

mod rho;

use deltastep::{
    Convolution, DecayGate, DeltaUpdate, Dtype, Mamba2Operands, Mamba2Step, StateShape,
    UpdateOperands,
};
use deltastep_reference::activation::silu;
use deltastep_reference::recurrent::{self, UpdateInputs, mamba2};

#[cfg(feature = "grad")]
pub(super) use rho::{Operands as RhoOperands, States};

use crate::{Case, Rows, Twin};

pub fn cases() -> Vec<Case> {
    let cases = [
        convolution(384, 4, false, true),
        convolution(131, 8, true, true),
        convolution(6, 2, true, false),
        convolution(40, 1, false, false),
        decay_gate(133, 1, true, None),
        decay_gate(3, 128, true, None),
        decay_gate(2, 133, false, None),
        decay_gate(3, 20, true, Some(-5.0)),
        stages_in_place(),
        delta_update([2, 2], [128, 24], true),
        delta_update([2, 6], [33, 13], false),
        delta_update([1, 2], [256, 8], false),
        delta_update([1, 1], [131, 7], true),
        delta_update([1, 1], [4, 512], true),
        mamba2_step([1, 2], [64, 128], true, (0.0, f32::INFINITY)),
        mamba2_step([2, 6], [11, 17], true, (0.3, 1.2)),
        mamba2_step([2, 2], [6, 250], false, (0.0, f32::INFINITY)),
    ];
    cases.into_iter().chain(rho::cases()).collect()
}

/// An input whose elements are spread from `low` to `high`.
fn input_in(t: &mut Twin, width: usize, dtype: Dtype, low: f32, high: f32) -> Rows {
    t.input_with(width, dtype, move |rng| rng.uniform(width, low, high))
}

fn convolution(channels: usize, width: usize, has_bias: bool, has_silu: bool) -> Case {
    Case::new(format!("convolution, {channels} channels by {width}"), move |t, rng, dtype| {
        let (x, y) = (t.input(channels, dtype), t.output(channels, dtype));
        let taps = t.taps(channels, rng.uniform(channels * width, -1.0, 1.0));
        let bias = has_bias.then(|| t.vector(rng.uniform(channels, -1.0, 1.0)));
        let state = t.state(StateShape::convolution(channels, width), -2.0..2.0);
        t.set_tokens(width + 2);
        t.op(
            move |b, h| {
                let op = Convolution::new(h.get(taps));
                let op = h.get(bias).map_or(op, |bias| op.with_bias(bias));
                let op = if has_silu { op.with_silu() } else { op };
                b.convolve(op, h.get(state), h.get(x), h.get(y));
            },
            move |r| {
                let (x, bias) = (r.get(x), bias.map(|bias| r.weights(bias)));
                let sums = recurrent::convolve(r.weights(taps), bias, r.state(state), &x);
                r.set(y, &if has_silu { sums.into_iter().map(silu).collect() } else { sums });
            },
        );
    })
}

fn decay_gate(heads: usize, per_head: usize, has_bias: bool, lower_bound: Option<f32>) -> Case {
    Case::new(format!("decay gate, {heads} heads of {per_head}"), move |t, rng, dtype| {
        let width = heads * per_head;
        let (g, out) = (input_in(t, width, dtype, -6.0, 6.0), t.output(width, dtype));
        let a_log = t.vector(rng.uniform(heads, -2.0, 2.5));
        let dt_bias = has_bias.then(|| t.vector(rng.uniform(width, -2.0, 1.0)));
        t.op(
            move |b, h| {
                let op = DecayGate::new(h.get(a_log));
                let op = h.get(dt_bias).map_or(op, |bias| op.with_dt_bias(bias));
                let op = lower_bound.map_or(op, |bound| op.with_lower_bound(bound));
                b.decay_gate(op, h.get(g), h.get(out));
            },
            move |r| {
                let (a_log, dt_bias) = (r.weights(a_log), dt_bias.map(|bias| r.weights(bias)));
                r.set(out, &recurrent::decay_gate(a_log, dt_bias, lower_bound, &r.get(g)));
            },
        );
    })
}

fn stages_in_place() -> Case {
    const WIDTH: usize = 130;
    Case::new("convolution and decay gate, in place", |t, rng, dtype| {
        let (x, y) = (t.input(WIDTH, dtype), t.output(WIDTH, Dtype::F32));
        let taps = t.taps(WIDTH, rng.uniform(WIDTH * 3, -1.0, 1.0));
        let a_log = t.vector(rng.uniform(2, -1.0, 1.0));
        let state = t.state(StateShape::convolution(WIDTH, 3), -2.0..2.0);
        t.op(
            move |b, h| {
                let y = h.get(y);
                b.copy(h.get(x), y);
                b.convolve(Convolution::new(h.get(taps)), h.get(state), y, y);
                b.decay_gate(DecayGate::new(h.get(a_log)), y, y);
            },
            move |r| {
                let x = r.get(x);
                let g = recurrent::convolve(r.weights(taps), None, r.state(state), &x);
                r.set(y, &recurrent::decay_gate(r.weights(a_log), None, None, &g));
            },
        );
    })
}

fn delta_update(heads: [usize; 2], dims: [usize; 2], decays_by_channel: bool) -> Case {
    const SCALE: f32 = 0.375;
    let ([key_heads, heads], [key_dim, value_dim]) = (heads, dims);
    let name = format!("delta update, {heads} heads of {key_dim} by {value_dim}");
    Case::new(name, move |t, _, dtype| {
        // Keys of about unit length, as after the L2 norm.
        let reach = (3.0 / key_dim as f32).sqrt();
        let [q, k] = [2.0, reach].map(|high| input_in(t, key_heads * key_dim, dtype, -high, high));
        let (v, out) = (t.input(heads * value_dim, dtype), t.output(heads * value_dim, dtype));
        let decays = if decays_by_channel { heads * key_dim } else { heads };
        let log_decay = input_in(t, decays, dtype, -1.5, 0.1);
        let beta = input_in(t, heads, dtype, 0.0, 2.0);
        let state = t.state(StateShape::delta_rule(heads, key_dim, value_dim), -0.5..0.5);
        t.op(
            move |b, h| {
                let [q, k, v, log_decay, beta] = [q, k, v, log_decay, beta].map(|x| h.get(x));
                let operands = UpdateOperands::new(q, k, v, log_decay, beta);
                b.delta_update(DeltaUpdate::new(SCALE), h.get(state), operands, h.get(out));
            },
            move |r| {
                let [q, k, v, log_decay, beta] = &[q, k, v, log_decay, beta].map(|x| r.get(x));
                let inputs = UpdateInputs { q, k, v, log_decay, beta };
                let output = recurrent::delta_update(SCALE.into(), r.state(state), &inputs);
                r.set(out, &output);
            },
        );
    })
}

fn mamba2_step(heads: [usize; 2], dims: [usize; 2], has_bias: bool, limit: (f32, f32)) -> Case {
    let ([groups, heads], [head_dim, state_size]) = (heads, dims);
    let name = format!("mamba-2 step, {heads} heads of {head_dim} by {state_size}");
    Case::new(name, move |t, rng, dtype| {
        let widths = [heads * head_dim, groups * state_size, groups * state_size, heads];
        let (inputs, y) = (widths.map(|width| t.input(width, dtype)), t.output(widths[0], dtype));
        let [a_log, d] = [(); 2].map(|()| t.vector(rng.uniform(heads, -1.0, 1.5)));
        let dt_bias = has_bias.then(|| t.vector(rng.uniform(heads, -1.0, 1.0)));
        let state = t.state(StateShape::mamba2(heads, head_dim, state_size), -0.5..0.5);
        t.op(
            move |builder, h| {
                let op = Mamba2Step::new(h.get(a_log), h.get(d));
                let op = h.get(dt_bias).map_or(op, |bias| op.with_dt_bias(bias));
                let op = op.with_time_step_limit(limit.0, limit.1);
                let [x, b, c, dt] = inputs.map(|input| h.get(input));
                builder.mamba2_step(op, h.get(state), Mamba2Operands::new(x, b, c, dt), h.get(y));
            },
            move |r| {
                let weights = mamba2::Weights {
                    a_log: r.weights(a_log),
                    d: r.weights(d),
                    dt_bias: dt_bias.map(|bias| r.weights(bias)),
                    time_step_limit: (limit.0.into(), limit.1.into()),
                };
                let [x, b, c, dt] = &inputs.map(|input| r.get(input));
                let output =
                    mamba2::step(&weights, r.state(state), &mamba2::Inputs { x, b, c, dt });
                r.set(y, &output);
            },
        );
    })
}
