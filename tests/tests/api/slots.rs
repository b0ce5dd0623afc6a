//! Slots keep to themselves, and their state comes out as it went in.

use deltastep::Device;
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;
use deltastep_tests::shapes::EACH_KERNEL;
use deltastep_tests::{Layer, Snapshot, assert_same_bits, test_on};

test_on!([cpu, stand_in, gpu, older_images, unmapped]: work_on_one_slot_leaves_the_others_alone);
test_on!([cpu, stand_in, gpu, unmapped]:
    every_slot_starts_at_zero,
    a_state_is_read_as_it_was_written,
    each_slot_counts_its_own_steps,
);

fn work_on_one_slot_leaves_the_others_alone(device: &Device) {
    let rng = &mut Rng::new(21);
    for config in EACH_KERNEL {
        let layer = Layer::seeded(config, rng);
        let mut rig = layer.on(device, 3);
        // The neighbours end in the banks that touch those of slot 1.
        rig.advance(&[0], &layer.token(1, rng));
        rig.restore(2, &Snapshot::seeded(&config, rng));
        let before = [0, 2].map(|slot| (slot, rig.snapshot(slot), rig.record(slot)));

        for work in ["step", "step", "write", "step", "reset"] {
            match work {
                "write" => rig.restore(1, &Snapshot::seeded(&config, rng)),
                "reset" => rig.reset(1).unwrap(),
                _ => drop(rig.advance(&[1], &layer.token(1, rng))),
            }
            for (slot, snapshot, record) in &before {
                rig.snapshot(*slot).assert_same_bits(snapshot, (work, slot, config));
                assert_eq!(rig.record(*slot), *record);
            }
        }
    }
}

/// With a bias, the step that set-up throws away leaves more than zeros.
fn every_slot_starts_at_zero(device: &Device) {
    for config in EACH_KERNEL {
        let mut rig = Layer::seeded(config, &mut Rng::new(22)).on(device, 3);
        for slot in 0..3 {
            rig.snapshot(slot).assert_same_bits(&Snapshot::filled(&config, 0.0), (slot, config));
            assert_eq!(rig.record(slot), (0, 0, false));
        }
        assert_eq!(rig.failed_slots().count(), 0);
    }
}

fn a_state_is_read_as_it_was_written(device: &Device) {
    let rng = &mut Rng::new(23);
    // The largest head, and windows that take several copies.
    let large = [Config::gdn(1, 256).with_value_dim(512), Config::kda(40, 61).with_taps(8)];
    for config in EACH_KERNEL.into_iter().chain(large) {
        let layer = Layer::seeded(config, rng);
        let mut rig = layer.on(device, 1);
        rig.advance(&[0], &layer.token(1, rng));
        // Any bits at all: subnormal numbers, infinities and NaNs.
        let mut snapshot = Snapshot::filled(&config, 0.0);
        for x in snapshot.state.iter_mut().chain(&mut snapshot.conv_state) {
            *x = f32::from_bits(rng.next_u64() as u32);
        }
        rig.restore(0, &snapshot);
        rig.snapshot(0).assert_same_bits(&snapshot, config);
        assert_eq!(rig.record(0), (0, 0, false));
    }
}

/// Slots that step at different times have different banks in one batch.
fn each_slot_counts_its_own_steps(device: &Device) {
    const SLOTS: usize = 5;
    let rng = &mut Rng::new(24);
    for config in EACH_KERNEL {
        let layer = Layer::seeded(config, rng);
        let (mut rig, mut singly) = (layer.on(device, SLOTS), layer.on_cpu(SLOTS));
        rig.set_sm_limit(Some(1)).unwrap();
        let mut steps = [0; SLOTS];
        for _ in 0..12 {
            let mut slots: Vec<_> = (0..SLOTS).collect();
            slots.rotate_left(rng.below(SLOTS));
            slots.truncate(1 + rng.below(SLOTS));
            let token = layer.token(slots.len(), rng);
            let output = rig.advance(&slots, &token);
            for (row, output) in output.chunks(config.value_len()).enumerate() {
                let expected = singly.advance(&[slots[row]], &token.select(&[row]));
                assert_same_bits(output, &expected, (row, &slots, config));
                steps[slots[row]] += 1;
            }
        }
        (0..SLOTS).for_each(|slot| assert_eq!(rig.record(slot), (steps[slot], 0, false)));
    }
}
