//! What fails a step, and what is refused before one.

use deltastep::Dtype::F32;
use deltastep::{Builder, Capacity, Device, Error, Node, Sampler, Sampling, StateShape};
use deltastep_check::Room;
use deltastep_tests::test_on;
use deltastep_tests::twins::mistake_in;

use super::{DRAWN, FORBIDDEN, GREEDY, Row, Subject, step};

test_on!([cpu, gpu]:
    a_row_without_a_sound_choice_fails_its_slot_and_keeps_its_position,
    a_state_that_is_no_position_fails,
);

const LOGITS: [f32; 3] = [1.0, 2.0, 3.0];

fn a_row_without_a_sound_choice_fails_its_slot_and_keeps_its_position(device: &Device) {
    let mut bad = Vec::new();
    for sampling in [GREEDY, DRAWN] {
        let row = |logits: [f32; 3], mask| Row { mask: vec![mask], ..Row::new(&logits, sampling) };
        bad.extend([
            row(LOGITS, !0b111),
            row([FORBIDDEN; 3], 0b111),
            row([FORBIDDEN, 1.0, FORBIDDEN], 0b101),
            row([0.0, f32::NAN, 0.0], 0b101),
            row([0.0, 0.0, f32::INFINITY], 0b011),
        ]);
    }
    let sound = Row::new(&LOGITS, DRAWN);
    // The temperature is the first word, and top-p the third.
    for (word, value) in
        [(0, -1.0), (0, f32::NAN), (0, f32::INFINITY), (2, 0.0), (2, 1.5), (2, f32::NAN)]
    {
        bad.push(sound.clone());
        bad.last_mut().unwrap().words[word] = f32::to_bits(value);
    }
    let (subject, room) = (Subject::new(LOGITS.len()), &mut Room::default());
    let mut rig = subject.on(device, room);
    for (steps, row) in (1u8..).zip(&bad) {
        let outcome = step(&mut rig, &[0, 1], &[&sound, &sound, row, &sound]);
        assert!(matches!(outcome, Err(Error::NonFinite { .. })), "{outcome:?} in step {steps}");
        assert!(rig.failed_slots().eq([1]));
        let positions = [0, 1].map(|slot| rig.state(slot, subject.state).unwrap()[0]);
        assert_eq!(positions, [f32::from(2 * steps), 0.0]);
    }
}

fn a_state_that_is_no_position_fails(device: &Device) {
    let (subject, room) = (Subject::new(LOGITS.len()), &mut Room::default());
    let mut rig = subject.on(device, room);
    for state in
        [[f32::NAN, 0.0], [0.5, 0.0], [0.0, -1.0], [16_777_216.0, 0.0], [0.0, f32::INFINITY]]
    {
        rig.set_state(0, subject.state, &state).unwrap();
        let outcome = step(&mut rig, &[0], &[&Row::new(&LOGITS, DRAWN)]);
        assert!(matches!(outcome, Err(Error::NonFinite { .. })), "{outcome:?}: {state:?}");
    }
}

#[test]
fn settings_out_of_range_are_named() {
    let message = |sampling: Sampling| sampling.words().unwrap_err().to_string();
    for temperature in [-0.5, f32::NAN, f32::INFINITY] {
        assert!(message(Sampling::new(temperature, 0)).contains("the temperature"));
    }
    for p in [0.0, -1.0, 1.01, f32::NAN] {
        assert!(message(Sampling::GREEDY.with_top_p(p)).contains("top-p"));
    }
}

/// Samples with these widths of the logits, the settings, the mask and the token.
fn sample(b: &mut Builder<'_>, [width, words, mask, tokens]: [usize; 4], shape: StateShape) {
    let (logits, settings) = (b.input("logits", width, F32), b.index_input("settings", words));
    let (mask, token) = (b.index_input("mask", mask), b.index_output("token", tokens));
    let state = b.state(shape);
    b.sample(Sampler::new(settings).with_mask(mask), state, logits, token);
}

#[test]
fn a_mistake_is_named() {
    let (words, sampler) = (Sampling::WORDS, StateShape::sampler());
    for (widths, shape, end) in [
        ([524_289, words, 1, 1], sampler, "the vocabulary is 524289, but must be from 1 to 524288"),
        ([33, 1, 2, 1], sampler, "`settings` has 1 elements, but needs 5"),
        ([33, words, 1, 1], sampler, "`mask` has 1 elements, but needs 2"),
        ([33, words, 2, 3], sampler, "`token` has 3 elements, but needs 1"),
        ([33, words, 2, 1], StateShape::rho(1, 2, 1), "the state was made for another shape"),
    ] {
        assert_eq!(
            mistake_in(|b| sample(b, widths, shape)),
            format!("`sample` (after 0 ops): {end}")
        );
    }
}

#[test]
fn it_takes_the_nodes_that_it_names() {
    const DECLARED: usize = 5;
    let mut nodes = [Node::EMPTY; DECLARED + Sampler::NODES];
    let mut b = Builder::new(&mut nodes, Capacity::ONE);
    sample(&mut b, [33, Sampling::WORDS, 2, 1], StateShape::sampler());
    assert_eq!((b.try_footprint().err(), b.nodes_used()), (None, DECLARED + Sampler::NODES));
}
