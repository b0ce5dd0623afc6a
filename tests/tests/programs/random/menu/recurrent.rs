//! Ops with a state, and the decay gate.

use deltastep::Dtype::F32;
use deltastep::{
    Activation, Convolution, DecayGate, DeltaUpdate, L2Norm, Mamba2Operands, Mamba2Step, Rho,
    StateShape, UpdateOperands,
};
use deltastep_check::{fused_step, step_input_widths};
use deltastep_reference::Rng;
use deltastep_tests::shapes::with_random_options;

use super::{Op, append};

/// Heads, and two sizes of a head.
fn sizes(rng: &mut Rng) -> [usize; 3] {
    [4, 20, 20].map(|max| 1 + rng.below(max))
}

pub fn step(_width: usize, rng: &mut Rng) -> Op {
    let config = with_random_options(1 + rng.below(24), 1 + rng.below(24), rng.below(6), rng);
    Op::new(&step_input_widths(&config), config.value_len(), move |t, rng, reads, y| {
        fused_step(t, rng, config, reads, y);
    })
}

pub fn convolve(width: usize, _rng: &mut Rng) -> Op {
    let op = Op::new(&[width], width, move |t, rng, reads, y| {
        let (count, x) = (2 + rng.below(4), reads[0]);
        let taps = t.taps(width, rng.uniform(width * count, -1.0, 1.0));
        let state = t.state(StateShape::convolution(width, count), 0.0..0.0);
        append(t, move |b, h| {
            b.convolve(Convolution::new(h.get(taps)).with_silu(), h.get(state), h.get(x), h.get(y));
        });
    });
    op.in_place_of(0)
}

pub fn decay_gate(width: usize, _rng: &mut Rng) -> Op {
    let op = Op::new(&[width], width, move |t, rng, reads, y| {
        let (a_log, g) = (t.vector(rng.uniform(width, -1.0, 0.0)), reads[0]);
        append(t, move |b, h| b.decay_gate(DecayGate::new(h.get(a_log)), h.get(g), h.get(y)));
    });
    op.in_place_of(0)
}

pub fn delta_update(_width: usize, rng: &mut Rng) -> Op {
    let [heads, key_dim, value_dim] = sizes(rng);
    let (keys, values) = (heads * key_dim, heads * value_dim);
    Op::new(&[keys, keys, values, heads], values, move |t, _, reads, y| {
        let state = t.state(StateShape::delta_rule(heads, key_dim, value_dim), 0.0..0.0);
        let reads: [_; 4] = reads.try_into().unwrap();
        append(t, move |b, h| {
            let [q, k, v, gates] = reads.map(|it| h.get(it));
            let [unit_k, log_decay, beta] = [keys, heads, heads].map(|it| b.scratch(it, F32));
            b.l2_norm(L2Norm::new(key_dim), k, unit_k);
            b.clamp(-3.0, 0.0, gates, log_decay);
            b.activation(Activation::Sigmoid, gates, beta);
            let operands = UpdateOperands::new(q, unit_k, v, log_decay, beta);
            b.delta_update(DeltaUpdate::new(0.5), h.get(state), operands, h.get(y));
        });
    })
}

pub fn mamba2(_width: usize, rng: &mut Rng) -> Op {
    let [heads, head_dim, state_size] = sizes(rng);
    let width = heads * head_dim;
    Op::new(&[width, state_size, state_size, heads], width, move |t, rng, reads, y| {
        let [a_log, d] = [(); 2].map(|()| t.vector(rng.uniform(heads, -1.0, 1.0)));
        let state = t.state(StateShape::mamba2(heads, head_dim, state_size), 0.0..0.0);
        let reads: [_; 4] = reads.try_into().unwrap();
        append(t, move |b, h| {
            let step = Mamba2Step::new(h.get(a_log), h.get(d)).with_time_step_limit(0.0, 0.1);
            let [x, input, output, dt] = reads.map(|it| h.get(it));
            b.mamba2_step(step, h.get(state), Mamba2Operands::new(x, input, output, dt), h.get(y));
        });
    })
}

pub fn rho(_width: usize, rng: &mut Rng) -> Op {
    let [heads, query_dim, value_dim] = sizes(rng);
    let queries = heads * query_dim;
    Op::new(&[queries, value_dim], heads * value_dim, move |t, rng, reads, y| {
        let (decay, chunk) = (t.vector(rng.uniform(queries, 0.5, 1.0)), 1 + rng.below(3));
        let state = t.state(StateShape::rho(heads, query_dim, value_dim), 0.0..0.0);
        let (x, v) = (reads[0], reads[1]);
        append(t, move |b, h| {
            let q = b.scratch(queries, F32);
            b.activation(Activation::Sigmoid, h.get(x), q);
            let rho = Rho::new(heads, h.get(decay)).with_state(h.get(state)).with_chunk(chunk);
            b.rho(rho, q, h.get(v), h.get(y));
        });
    })
}
