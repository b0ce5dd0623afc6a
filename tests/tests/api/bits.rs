//! A result depends on the inputs and the state, and on nothing else.

use deltastep::{Device, Dtype};
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;
use deltastep_tests::shapes::{self, EACH_KERNEL, HEAD_DIMS};
use deltastep_tests::{DTYPES, Layer, Run, Snapshot, Values, assert_same_bits, test_on};

test_on!([cpu, stand_in, gpu, older_images]:
    the_number_of_sms_changes_no_bit,
    the_batch_and_the_slot_change_no_bit,
);
test_on!([stand_in, gpu, older_images]:
    random_shapes_give_the_bits_of_the_cpu,
    extreme_magnitudes_give_the_bits_of_the_cpu,
);
test_on!([cpu, stand_in, gpu, unmapped]: a_profiled_step_is_a_step);
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
test_on!([cpu, gpu]: the_flush_to_zero_mode_changes_no_bit_and_is_kept);

fn the_number_of_sms_changes_no_bit(device: &Device) {
    let rng = &mut Rng::new(11);
    let sm_count = device.gpu().map_or(1024, |gpu| gpu.sm_count);
    for dim in HEAD_DIMS {
        // With 3 and with 15 jobs, blocks get from one job to all, in equal shares or not.
        for rows in [1, 5] {
            let run = Run::seeded(Config::kda(3, dim), rows, 3, rng);
            let (expected, mut rig) = (run.on(&Device::cpu()), run.rig(device));
            let limits = [1, 2, 3, 4, 5, 7, 8, 12, 14, 15, 16, 30, 60, sm_count];
            for limit in limits.into_iter().filter(|&sms| sms <= sm_count).map(Some).chain([None]) {
                rig.set_sm_limit(limit).unwrap();
                run.play(&mut rig).assert_same_bits(&expected, (limit, &run));
            }
        }
    }
}

fn the_batch_and_the_slot_change_no_bit(device: &Device) {
    const MAX_ROWS: usize = 17;
    let rng = &mut Rng::new(12);
    for config in EACH_KERNEL {
        let layer = Layer::seeded(config, rng);
        let start = Snapshot::seeded(&config, rng);
        // Row 0 is the sequence, and the others are its company.
        let tokens = [(); 2].map(|()| layer.token(MAX_ROWS, rng));
        let mut alone = layer.on(device, 1);
        alone.restore(0, &start);
        let expected = tokens.each_ref().map(|token| alone.advance(&[0], &token.select(&[0])));
        let end = alone.snapshot(0);

        let mut rig = layer.on(device, MAX_ROWS);
        for rows in 1..=MAX_ROWS {
            let (place, shift) = (rng.below(rows), rng.below(MAX_ROWS));
            let mut order: Vec<_> = (0..rows).collect();
            order.swap(0, place);
            let slots: Vec<_> = (0..rows).map(|row| (5 * row + shift) % MAX_ROWS).collect();
            rig.restore(slots[place], &start);
            for (token, expected) in tokens.iter().zip(&expected) {
                let output = rig.advance(&slots, &token.select(&order));
                let own = &output[place * expected.len()..][..expected.len()];
                assert_same_bits(own, expected, (place, &slots, config));
            }
            rig.snapshot(slots[place]).assert_same_bits(&end, (place, &slots, config));
        }
    }
}

fn random_shapes_give_the_bits_of_the_cpu(device: &Device) {
    let rng = &mut Rng::new(13);
    for _ in 0..32 {
        let mut run = Run::seeded(shapes::random(rng), 1 + rng.below(4), 6, rng);
        run.output = shapes::pick(&DTYPES, rng);
        let expected = run.on(&Device::cpu());
        assert_eq!(expected.failed, []);
        run.on(device).assert_same_bits(&expected, &run);
    }
}

/// The devices must also agree on which rows fail.
fn extreme_magnitudes_give_the_bits_of_the_cpu(device: &Device) {
    const ROWS: usize = 16;
    const STEPS: usize = 6;
    let rng = &mut Rng::new(14);
    for config in EACH_KERNEL {
        let (mut subnormals, mut failures) = (0, 0);
        let configs =
            [config, config.without_convolution(), config.with_taps(2), config.with_taps(1)];
        for (config, output) in configs.into_iter().zip([Dtype::F32].into_iter().chain(DTYPES)) {
            let mut run = Run::seeded(config, ROWS, STEPS, rng).with_extreme_magnitudes(rng);
            run.output = output;
            let expected = run.on(&Device::cpu());
            run.on(device).assert_same_bits(&expected, &run);
            subnormals += expected.subnormal_outputs();
            failures += expected.failed.len();
        }
        assert!(subnormals > 0, "the runs reach no subnormal output: {config:?}");
        assert!((1..2 * ROWS * STEPS).contains(&failures), "{failures} rows fail: {config:?}");
    }
}

fn a_profiled_step_is_a_step(device: &Device) {
    let rng = &mut Rng::new(15);
    let layer = Layer::seeded(Config::kda(8, 64), rng);
    let (mut rig, mut twin) = (layer.on(device, 2), layer.on_cpu(2));
    for limit in [1, 3] {
        rig.set_sm_limit(Some(limit)).unwrap();
        let token = layer.token(2, rng);
        let mut output = Values::poisoned(2 * 8 * 64, Dtype::F32);
        let profile = rig.step_profiled(&[1, 0], &token.inputs(), &mut output).unwrap();
        assert_same_bits(&output.widened(), &twin.advance(&[1, 0], &token), limit);
        assert_eq!(profile.is_some(), device.gpu().is_some());
        if let Some(profile) = profile {
            assert!(profile.device_us > 0.0, "{profile:?}");
            assert!((1..=limit).contains(&profile.sms_used), "{profile:?} on {limit} SMs");
        }
    }
    rig.assert_same_state(&mut twin, &[0, 1]);
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn the_flush_to_zero_mode_changes_no_bit_and_is_kept(device: &Device) {
    use deltastep_tests::float_mode::{flushing_to_zero, is_flushing_to_zero};

    let rng = &mut Rng::new(16);
    for config in EACH_KERNEL {
        let mut run = Run::seeded(config, 16, 6, rng).with_extreme_magnitudes(rng);
        // Set-up must not flush these either.
        run.layer = run.layer.with_dtypes([Dtype::F32; 6]);
        run.layer.weights.conv_bias = Some(vec![1e-39; config.channels()]);
        let expected = run.on(device);
        assert!(expected.subnormal_outputs() > 0 && !is_flushing_to_zero());
        let (flushed, is_kept) = flushing_to_zero(|| (run.on(device), is_flushing_to_zero()));
        flushed.assert_same_bits(&expected, &run);
        assert!(is_kept, "the caller's mode was not put back");
    }
}
