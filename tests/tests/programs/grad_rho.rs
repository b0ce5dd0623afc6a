//! The gradients of the rho recurrence, against finite differences in f64.

use deltastep::Dtype::F32;
use deltastep::{Capacity, Device, Rho, RhoGradients, StateShape};
use deltastep_check::{Room, Twin, slices};
use deltastep_reference::recurrent::rho::{Sequence, finite_differences, published};
use deltastep_reference::{Rng, check};
use deltastep_tests::test_on;

use crate::recurrent::rho::narrowed;

test_on!([cpu, gpu]:
    the_published_case_agrees_with_finite_differences,
    a_long_sequence_from_zeros_agrees_with_finite_differences,
);

/// The backward op alone, for the sizes of `sequence`. A `d_decay` for each token is a mistake.
fn backward(sequence: &Sequence, sums_over_tokens: bool) -> Twin {
    let (heads, width, value_dim) = (sequence.heads, sequence.decay.len(), sequence.value_dim());
    let mut t = Twin::new();
    let inputs = [width, value_dim, heads * value_dim].map(|width| t.input(width, F32));
    let [d_q, d_v] = [width, value_dim].map(|width| t.output(width, F32));
    let d_decay = if sums_over_tokens { t.slot_output(width, F32) } else { t.output(width, F32) };
    let decay = t.vector(narrowed(&sequence.decay));
    let state = t.state(StateShape::rho(heads, width / heads, value_dim), 0.0..0.0);
    t.launch_op(
        move |b, h| {
            let rho = Rho::new(heads, h.get(decay)).with_initial_state(h.get(state));
            let [q, v, d_context] = inputs.map(|input| h.get(input));
            let gradients = RhoGradients::new(h.get(d_q), h.get(d_v), h.get(d_decay));
            b.rho_backward(rho, q, v, d_context, gradients);
        },
        |_| (),
    );
    t
}

fn assert_agrees(device: &Device, sequence: &Sequence, d_context: &[f64]) {
    let (twin, tokens) = (backward(sequence, true), sequence.v.len() / sequence.value_dim());
    let room = &mut Room::default();
    let mut rig = twin.start(device, Capacity::ONE.with_tokens(tokens), room).unwrap();
    rig.restart(0, &[narrowed(&sequence.state)]).unwrap();
    let inputs = [&sequence.q, &sequence.v, d_context].map(narrowed);
    let gradients = rig.advance(&[0], tokens, &slices(&inputs)).unwrap();

    let expected = finite_differences(sequence, d_context);
    for (actual, expected) in gradients.iter().zip([expected.q, expected.v, expected.decay]) {
        check(actual, &expected, 1e-5).unwrap();
    }
    assert_eq!(rig.states(0).unwrap(), [narrowed(&sequence.state)]);
}

fn the_published_case_agrees_with_finite_differences(device: &Device) {
    assert_agrees(device, &published::sequence(), &published::loss_weights());
}

fn a_long_sequence_from_zeros_agrees_with_finite_differences(device: &Device) {
    let (tokens, heads, width, value_dim) = (70, 2, 6, 9);
    let mut rng = Rng::new(17);
    let mut draw = |len, low, high| -> Vec<f64> {
        rng.uniform(len, low, high).into_iter().map(f64::from).collect()
    };
    let sequence = Sequence {
        heads,
        decay: draw(width, 0.8, 1.0),
        state: vec![0.0; width * (value_dim + 1)],
        q: draw(tokens * width, 0.1, 1.0),
        v: draw(tokens * value_dim, -1.0, 1.0),
    };
    assert_agrees(device, &sequence, &draw(tokens * heads * value_dim, -1.0, 1.0));
}

#[test]
fn the_gradient_of_the_decay_must_be_a_slot_output() {
    let error = backward(&published::sequence(), false).try_footprint(Capacity::ONE).unwrap_err();
    assert_eq!(error.to_string(), "`rho_backward` (after 2 ops): d_decay must be a slot output");
}
