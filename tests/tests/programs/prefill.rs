//! A prefill of any op has the bits of stepping.

use deltastep::Dtype::{Bf16, F16, F32};
use deltastep::{Capacity, Device, Error, Prefill, PrefillMode};
use deltastep_check::{
    DTYPES, Map, MapShape, Room, Schedule, Storage, Twin, cases, network, slices,
};
use deltastep_reference::Rng;
use deltastep_reference::experts::Gating;
use deltastep_tests::shapes::pick;
use deltastep_tests::test_on;
use deltastep_tests::twins::assert_as_stepping;

test_on!([cpu, mapped, gpu, older_images]: every_case_has_the_bits_of_stepping);
test_on!([cpu, gpu, older_images]: a_quantised_map_of_any_shape_has_the_bits_of_stepping);
test_on!([cpu, gpu]: a_map_that_ends_a_piece_fails_it_from_any_warp, a_bad_id_fails_a_stack_of_one);

const FOUR_BITS: Storage = Storage::Affine { bits: 4, group: 64, scale_dtype: Bf16 };

fn every_case_has_the_bits_of_stepping(device: &Device) {
    for (case, dtype) in cases().iter().zip(DTYPES.into_iter().cycle()) {
        let twin = case.twin(dtype);
        if !twin.prefills() {
            let refusal =
                twin.try_footprint(Capacity::ONE.with_prefill(4)).unwrap_err().to_string();
            assert!(
                refusal.contains("backward op") || refusal.contains("`with_state`"),
                "{refusal}"
            );
            continue;
        }
        let schedule = Schedule::split(vec![1, twin.tokens() - 1]).with_batch(2).as_prefills(3);
        assert_as_stepping(&twin, device, &schedule, twin.tokens(), case.name());
    }
}

/// One piece of 250 tokens, in which the last input of `token` starts with `bad`.
#[track_caller]
fn assert_fails_at(token: usize, bad: f32, twin: &Twin, device: &Device) {
    for mode in [PrefillMode::Exact, PrefillMode::Fast] {
        let (capacity, room) =
            (Capacity::ONE.with_prefill(250).with_prefill_mode(mode), &mut Room::default());
        let (mut rig, mut inputs) =
            (twin.start(device, capacity, room).unwrap(), twin.seeded_inputs(0..1, 0..250));
        let last = inputs.last_mut().unwrap();
        let width = last.len() / 250;
        last[token * width] = bad;
        let (outcome, _) = rig.attempt_prefill(0, &mut Prefill::new(250), 250, &slices(&inputs));
        let is_named =
            matches!(outcome, Err(Error::NonFinite { taken, .. }) if taken == Some(token));
        assert!(is_named, "{outcome:?} for token {token}, {mode:?}");
    }
}

/// Its first warp commits, and must wait for the others' checks.
fn a_map_that_ends_a_piece_fails_it_from_any_warp(device: &Device) {
    let (mut t, rng) = (Twin::new(), &mut Rng::new(702));
    let (x, residual, y) = (t.input(64, F32), Some(t.input(16, F32)), t.output(16, F32));
    Map { residual, ..MapShape::new(16, 64, FOUR_BITS).seeded(&mut t, rng) }.apply(&mut t, x, y);
    for token in [40, 120, 249] {
        assert_fails_at(token, f32::NAN, &t, device);
    }
}

fn a_bad_id_fails_a_stack_of_one(device: &Device) {
    let (mut t, rng) = (Twin::new(), &mut Rng::new(703));
    let (x, ids, y) = (t.input(64, F32), Some(t.expert_ids(1, 1)), t.output(16, F32));
    Map { ids, ..MapShape::new(16, 64, FOUR_BITS).seeded(&mut t, rng) }.apply(&mut t, x, y);
    assert_fails_at(7, 1.0, &t, device);
}

/// Some rows have an outlier, and so a second term in one pass.
fn map_of(shape: MapShape, rng: &mut Rng) -> Twin {
    let (mut t, width) = (Twin::new(), shape.inputs);
    let x = t.input_with(width, pick(&[F32, F32, Bf16], rng), move |rng| {
        let mut x = rng.uniform(width, -1.0, 1.0);
        x[rng.below(width)] = pick(&[1.0, 1.0, 1.0, 1000.0], rng);
        x
    });
    let residual = (rng.below(2) == 0).then(|| t.input(shape.outputs, pick(&DTYPES, rng)));
    let y = t.output(shape.outputs, pick(&[F32, F32, Bf16], rng));
    Map { residual, ..shape.seeded(&mut t, rng) }.apply(&mut t, x, y);
    t
}

fn a_quantised_map_of_any_shape_has_the_bits_of_stepping(device: &Device) {
    let rng = &mut Rng::new(701);
    for number in 0..40 {
        let (group, scale_dtype) = (pick(&[32, 64, 128], rng), pick(&[Bf16, F16], rng));
        let storage = Storage::Affine { bits: pick(&[4, 4, 8], rng), group, scale_dtype };
        // Long in one of the three directions, so that the CPU's emulation stays quick.
        let [outputs, inputs, tokens] = [[400, 300, 20], [40, 2600, 20], [90, 600, 150]]
            [number % 3]
            .map(|max| 1 + rng.below(max));
        // Only outputs in whole fours take the tensor cores.
        let outputs = outputs.next_multiple_of(pick(&[4, 4, 4, 4, 1], rng));
        let shape = MapShape {
            has_bias: rng.below(2) == 0,
            norm_shift: pick(&[None, Some(false), Some(true)], rng),
            gating: pick(&[None, Some(Gating::SILU)], rng),
            ..MapShape::new(outputs, inputs.next_multiple_of(group), storage)
        };
        let schedule =
            Schedule::new(tokens).as_prefills(pick(&[17, 150], rng)).with_blocks(1 + rng.below(5));
        assert_as_stepping(&map_of(shape, rng), device, &schedule, tokens, &format!("{shape:?}"));
    }
}

#[test]
fn room_for_a_prefill_grows_with_its_pieces() {
    let twin = network().twin(F32);
    let [none, small, large] =
        [0, 64, 128].map(|tokens| twin.try_footprint(Capacity::ONE.with_prefill(tokens)).unwrap());
    assert_eq!(none, twin.try_footprint(Capacity::ONE).unwrap());
    assert!(
        none.scratch_bytes < small.scratch_bytes && large.scratch_bytes == 2 * small.scratch_bytes
    );
    assert_eq!(none.recording_bytes(10), large.recording_bytes(10));

    let refusal = twin.try_footprint(Capacity::ONE.with_prefill(4097)).unwrap_err();
    assert_eq!(refusal.to_string(), "the size of a piece is 4097, but must be from 0 to 4096");
}
