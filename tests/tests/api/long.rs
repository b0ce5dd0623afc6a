//! Tests that take many steps or much memory, or that provoke the driver. Skip them under a
//! sanitizer.

use std::time::{Duration, Instant};

use deltastep::{
    Capacity, DeltaInputs, DeltaShape, Device, DeviceTensor, DeviceTensorMut, Dtype, Error,
};
use deltastep_reference::delta::{self, Config, State};
use deltastep_reference::{Comparison, Rng, check};
use deltastep_tests::caller::Caller;
use deltastep_tests::shapes::EACH_KERNEL;
use deltastep_tests::{
    Input, Layer, Probe, Rig, Run, Snapshot, Target, Token, Values, assert_same_bits, test_on,
};

use crate::errors::assert_refused;

test_on!([gpu, older_images]: ten_thousand_steps_give_the_bits_of_the_cpu);
test_on!([cpu, gpu, older_images]:
    hundreds_of_heads_match_the_reference,
    the_largest_batches_match_the_reference,
);
test_on!([cpu, gpu]:
    two_hundred_thousand_steps_do_not_drift,
    slots_past_two_and_four_gibibytes_are_the_right_ones,
);
test_on!([stand_in, gpu]:
    rows_past_two_and_four_gibibytes_are_the_right_ones,
    a_step_too_large_for_the_gpu_is_refused_and_a_smaller_one_works,
);
test_on!([gpu_alone]: a_step_that_misses_its_deadline_commits_once);

fn ten_thousand_steps_give_the_bits_of_the_cpu(device: &Device) {
    let rng = &mut Rng::new(71);
    for config in EACH_KERNEL {
        let layer = Layer::seeded(config, rng);
        let (mut rig, mut twin) = (layer.on(device, 1), layer.on_cpu(1));
        for step in 1..=10_000 {
            let token = layer.token(1, rng);
            let (output, expected) = (rig.advance(&[0], &token), twin.advance(&[0], &token));
            assert_same_bits(&output, &expected, (step, config));
            if step % 625 == 0 {
                rig.assert_same_state(&mut twin, &[0]);
            }
        }
        assert_eq!(rig.record(0), (10_000, 0, false));
    }
}

fn hundreds_of_heads_match_the_reference(device: &Device) {
    let rng = &mut Rng::new(72);
    let most = DeltaShape::MAX_HEADS;
    for config in [
        Config::kda(256, 128),
        Config::gdn(most, 64).with_key_heads(256),
        Config::kda(most - 1, 9).with_key_heads(33),
        Config::kda(most, 8).with_key_heads(1),
    ] {
        let run = Run::seeded(config, 1, 3, rng);
        run.assert_accurate(&run.on(device));
    }
}

fn the_largest_batches_match_the_reference(device: &Device) {
    let rng = &mut Rng::new(73);
    for (config, rows, slots) in [
        (Config::kda(2, 128), 256, 512),
        (Config::gdn(2, 64).with_key_heads(1), Capacity::MAX_BATCH, 4096),
        (Config::kda(5, 6), Capacity::MAX_BATCH, Capacity::MAX_SLOTS),
    ] {
        let mut run = Run::seeded(config, rows, 3, rng);
        // From the last slot down, over all of them.
        run.slots = (0..rows).map(|row| slots - 1 - row * (slots / rows)).collect();
        run.assert_accurate(&run.on(device));
    }
}

/// Keys have unit length by the step's own norm.
fn two_hundred_thousand_steps_do_not_drift(device: &Device) {
    let rng = &mut Rng::new(74);
    let config = Config::kda(1, 16).without_convolution();
    let mut layer = Layer::seeded(config, rng);
    (layer.weights.a_log, layer.weights.dt_bias) = (vec![0.0], None);
    let g = Probe::g_for_decay(0.999);
    let (mut rig, mut state) = (layer.on(device, 1), State::zero(&config));
    for _ in 0..200 {
        let mut outputs = Comparison::default();
        for _ in 0..1000 {
            let token = layer.token(1, rng).with_all(Input::G, g);
            let expected = delta::step(&config, &layer.weights, &token.for_reference(), &mut state);
            outputs.add(&rig.advance(&[0], &token), &expected).unwrap();
        }
        outputs.check(1e-5).unwrap();
        check(&rig.snapshot(0).state, &state.recurrent, 1e-5).unwrap();
    }
}

/// Takes 4.3 GB. An offset that wraps at 2³² lands in slots 0 and 1.
fn slots_past_two_and_four_gibibytes_are_the_right_ones(device: &Device) {
    let rng = &mut Rng::new(75);
    let layer = Layer::seeded(Config::kda(32, 128), rng);
    let slot_bytes = layer.shape().footprint(Capacity::ONE).state_bytes;
    let far = [31, 32].map(|bits| (1u64 << bits).div_ceil(slot_bytes) as usize);
    let mut rig = Rig::new(&layer, device, Capacity::new(far[1] + 1, 2)).unwrap();
    let mut twin = layer.on_cpu(2);

    let near = [(); 2].map(|()| Snapshot::seeded(&layer.config, rng));
    for i in 0..2 {
        rig.restore(i, &near[i]);
        let start = Snapshot::seeded(&layer.config, rng);
        rig.restore(far[i], &start);
        twin.restore(i, &start);
    }
    for _ in 0..2 {
        let token = layer.token(2, rng);
        assert_same_bits(&rig.advance(&far, &token), &twin.advance(&[0, 1], &token), far);
    }
    for (row, slot) in far.into_iter().enumerate() {
        rig.snapshot(slot).assert_same_bits(&twin.snapshot(row), slot);
        rig.reset(slot).unwrap();
        rig.snapshot(slot).assert_same_bits(&Snapshot::filled(&layer.config, 0.0), slot);
    }
    (0..2).for_each(|slot| rig.snapshot(slot).assert_same_bits(&near[slot], slot));
}

/// The batch is rows 0, 209,716 and 419,432 of a bf16 table, whose columns hold the inputs and the
/// output side by side.
fn rows_past_two_and_four_gibibytes_are_the_right_ones(target: &Target) {
    const WIDTH: usize = 5120;
    const STRIDE: usize = 209_716 * WIDTH;
    const COLUMNS: usize = 512;
    const { assert!(2 * STRIDE > 1 << 31 && 4 * STRIDE > 1 << 32) };
    let rng = &mut Rng::new(76);
    let layer = Layer::seeded(Config::kda(4, 128), rng);
    let mut rig = layer.on(target, 3);
    let token = Token::seeded(&layer.config, 3, [Dtype::Bf16; 6], rng);

    let caller = Caller::new(target.driver());
    let table = caller.allocate(2 * (2 * STRIDE + WIDTH));
    let offset_bytes = |row: usize, tensor: usize| 2 * (row * STRIDE + tensor * COLUMNS);
    let mut output = Values::poisoned(3 * COLUMNS, Dtype::Bf16);
    for (i, tensor) in token.tensors.iter().chain([&output]).enumerate() {
        for (row, bytes) in tensor.bytes().chunks(tensor.bytes().len() / 3).enumerate() {
            table.write(offset_bytes(row, i), bytes);
        }
    }
    let (address, len) = (|i| table.address() + offset_bytes(0, i) as u64, 2 * STRIDE + COLUMNS);
    let [q, k, v, g, beta, z] = std::array::from_fn(|i| {
        DeviceTensor::from_raw(address(i), len, Dtype::Bf16).with_row_stride(STRIDE)
    });
    let inputs = DeltaInputs::new(q, k, v, g, beta).with_z(z);
    let out = DeviceTensorMut::from_raw(address(6), len, Dtype::Bf16).with_row_stride(STRIDE);
    // SAFETY: reading the table waits for the step, and no element is both input and output.
    unsafe { rig.enqueue(caller.stream(), &[0, 1, 2], &inputs, out) }.unwrap();

    for (row, bytes) in output.bytes_mut().chunks_mut(2 * COLUMNS).enumerate() {
        table.read(offset_bytes(row, 6), bytes);
    }
    let expected = layer.on_cpu(3).advance_as(&[0, 1, 2], &token, Dtype::Bf16);
    assert_same_bits(&output.widened(), &expected, "rows far apart");
}

fn a_step_too_large_for_the_gpu_is_refused_and_a_smaller_one_works(device: &Device) {
    let rng = &mut Rng::new(77);
    let layer = Layer::seeded(Config::kda(256, 128), rng);
    let (token, two_terabytes) = (layer.token(1, rng), Capacity::new(Capacity::MAX_SLOTS, 1));
    assert_refused!(Rig::new(&layer, device, two_terabytes), OutOfMemory { call: "cuMemAlloc_v2" });
    let expected = layer.on_cpu(1).advance(&[0], &token);
    assert_same_bits(&layer.on(device, 1).advance(&[0], &token), &expected, "after the refusal");
}

/// One SM takes milliseconds over this batch. Should the thread be preempted for longer than that,
/// the step is on time, and the test tries again.
fn a_step_that_misses_its_deadline_commits_once(device: &Device) {
    const ROWS: usize = 32;
    let rng = &mut Rng::new(78);
    let layer = Layer::seeded(Config::kda(32, 128), rng);
    let (mut rig, mut twin) = (layer.on(device, ROWS), layer.on_cpu(1));
    let (slots, token): (Vec<_>, _) = ((0..ROWS).collect(), layer.token(ROWS, rng));
    rig.set_sm_limit(Some(1)).unwrap();
    rig.set_timeout_us(0);
    let is_late = |_: &u64| {
        twin.advance(&[0], &token.select(&[0]));
        let outcome = rig.attempt(&slots, &token, Dtype::F32).0;
        assert!(matches!(outcome, Ok(()) | Err(Error::Timeout { .. })), "{outcome:?}");
        outcome.is_err()
    };
    let steps = (1..=20).find(is_late).expect("no step was late");

    let deadline = Instant::now() + Duration::from_secs(10);
    while rig.status(0) == Err(Error::Busy) {
        assert!(Instant::now() < deadline, "the late step does not end");
    }
    assert_eq!([0, ROWS - 1].map(|slot| rig.record(slot)), [(steps, 0, false); 2]);
    rig.set_timeout_us(10_000_000);
    let next = layer.token(1, rng);
    assert_same_bits(&rig.advance(&[0], &next), &twin.advance(&[0], &next), "after the late step");
}
