//! The rho recurrence, forward.

use deltastep::Dtype::F32;
use deltastep::{Capacity, Device, Error, Rho, StateShape};
use deltastep_check::{Room, Schedule, Twin, slices};
use deltastep_reference::recurrent::rho::published;
use deltastep_reference::{Rng, check};
use deltastep_tests::{assert_same_results, test_on};

test_on!([cpu, gpu]:
    the_published_case_passes,
    every_chunk_gives_the_bits_of_stepping,
    a_state_that_overflows_fails_the_step_that_wrote_it,
);

/// The nearest f32 of each.
pub fn narrowed(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}

/// A recurrence that carries its state from call to call.
fn carried(heads: usize, decay: Vec<f32>, value_dim: usize, chunk: Option<usize>) -> Twin {
    let (mut t, width) = (Twin::new(), decay.len());
    let q = t.input_with(width, F32, move |rng| rng.uniform(width, 0.0, 1.0));
    let (v, context) = (t.input(value_dim, F32), t.output(heads * value_dim, F32));
    let state = t.state(StateShape::rho(heads, width / heads, value_dim), 0.1..1.0);
    let decay = t.vector(decay);
    t.op(
        move |b, h| {
            let rho = Rho::new(heads, h.get(decay)).with_state(h.get(state));
            let rho = chunk.map_or(rho, |tokens| rho.with_chunk(tokens));
            b.rho(rho, h.get(q), h.get(v), h.get(context));
        },
        |_| (),
    );
    t
}

fn the_published_case_passes(device: &Device) {
    let (case, room) = (published::sequence(), &mut Room::default());
    let twin = carried(case.heads, narrowed(&case.decay), case.value_dim(), None);
    let mut rig = twin.start(device, Capacity::ONE.with_tokens(5), room).unwrap();
    rig.restart(0, &[narrowed(&case.state)]).unwrap();
    let outputs = rig.advance(&[0], 5, &[&narrowed(&case.q), &narrowed(&case.v)]).unwrap();

    let (state, (context, expected)) = (rig.states(0).unwrap().remove(0), case.run());
    check(&outputs[0], &context, 1e-5).unwrap();
    check(&state, &expected, 1e-5).unwrap();
    for (&norm, published) in state[state.len() - 8..].iter().zip(published::FINAL_NORM) {
        assert!((f64::from(norm) - published).abs() <= 1e-5, "{norm} for {published}");
    }
}

fn every_chunk_gives_the_bits_of_stepping(device: &Device) {
    let decay = Rng::new(5).uniform(133, 0.8, 1.0);
    let twin = |chunk| carried(1, decay.clone(), 9, chunk);
    for tokens in [63, 64, 65, 130] {
        let stepped = twin(None).run(device, &Schedule::split(vec![1; tokens])).unwrap();
        for chunk in [None, Some(1), Some(7), Some(1000)] {
            let chunked = twin(chunk).run(device, &Schedule::new(tokens)).unwrap();
            assert_same_results(&chunked, &stepped, (tokens, chunk));
        }
    }
}

/// A token reads before it writes, so its own context does not show the overflow.
fn a_state_that_overflows_fails_the_step_that_wrote_it(device: &Device) {
    let (twin, room) = (carried(1, vec![0.5], 1, None), &mut Room::default());
    let mut rig = twin.start(device, Capacity::ONE, room).unwrap();
    for inputs in [[1e20, 1e20], [3e38, 0.0]] {
        let outcome = rig.advance(&[0], 1, &slices(&inputs.map(|value| vec![value])));
        assert!(matches!(outcome, Err(Error::NonFinite { .. })), "{inputs:?}");
        assert_eq!(rig.states(0).unwrap(), [[0.0; 2]]);
    }
}

#[test]
fn scratch_does_not_grow_with_the_tokens_beyond_a_chunk() {
    // What the tokens add for their inputs and outputs is the same for any chunk.
    let bytes = |chunk, tokens| {
        let twin = carried(1, vec![0.5; 256], 64, Some(chunk));
        twin.try_footprint(Capacity::ONE.with_tokens(tokens)).unwrap().host_bytes
    };
    let growth = |chunk| bytes(chunk, 1024) - bytes(chunk, 128);
    assert_eq!(growth(64), growth(16));
    assert!(growth(1024) > growth(64));
}
