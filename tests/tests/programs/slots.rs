//! Slots keep to themselves, and their states can be read, written and reset.

use deltastep::{Device, Dtype};
use deltastep_check::Room;
use deltastep_tests::sample::{Sample, all_states, record};
use deltastep_tests::{assert_same_bits, test_on};

test_on!([cpu, stand_in, gpu, op_by_op]:
    a_sequence_does_not_notice_its_slot_or_its_company,
    a_sequence_goes_on_from_states_that_were_read_and_written,
    a_reset_clears_every_state_of_one_slot,
);

fn a_sequence_does_not_notice_its_slot_or_its_company(device: &Device) {
    let (sample, [room, twin_room]) = (Sample::new(Dtype::Bf16), &mut <[Room; 2]>::default());
    let (mut rig, mut alone) = (sample.on(device, room), sample.on_cpu(twin_room));
    // Slot 1 has its place anywhere in the batch, beside slots whose banks are not in step with its.
    let batches: [&[usize]; 5] = [&[1], &[0, 1], &[2], &[1, 2, 0], &[2, 0, 1]];
    for (turn, slots) in batches.into_iter().enumerate() {
        let idle: Vec<_> = (0..3).filter(|slot| !slots.contains(slot)).collect();
        let before = all_states(&mut rig, &idle);
        let tokens = 2 * turn..2 * turn + 2;
        let output = sample.feed(0..slots.len(), tokens.clone()).advance(&mut rig, slots);
        assert_same_bits(&all_states(&mut rig, &idle), &before, ("idle slots", turn));

        if let Some(row) = slots.iter().position(|&slot| slot == 1) {
            let expected = sample.feed(row..row + 1, tokens).advance(&mut alone, &[0]);
            assert_same_bits(&output[row * expected.len()..][..expected.len()], &expected, turn);
        }
    }
    assert_same_bits(&all_states(&mut rig, &[1]), &all_states(&mut alone, &[0]), "the states");
    assert_eq!([0, 1, 2].map(|slot| record(&mut rig, slot).0), [3, 4, 3]);
}

fn a_sequence_goes_on_from_states_that_were_read_and_written(device: &Device) {
    let (sample, room) = (Sample::new(Dtype::F32), &mut Room::default());
    let mut rig = sample.on(device, room);
    // Slot 0 ends with its second bank committed, and slot 2 with its first.
    sample.feed(0..2, 0..3).advance(&mut rig, &[0, 2]);
    sample.feed(1..2, 3..4).advance(&mut rig, &[2]);

    let (states, [first, second]) =
        (rig.states(0).unwrap(), sample.0.states()[..].try_into().unwrap());
    let untouched = rig.state(2, second).unwrap();
    rig.set_state(2, first, &states[0]).unwrap();
    assert_same_bits(&rig.state(2, second).unwrap(), &untouched, "the other state");
    rig.set_state(2, second, &states[1]).unwrap();
    assert_eq!(record(&mut rig, 2), (2, 0, false));

    let feed = sample.feed(0..1, 3..5);
    assert_same_bits(&feed.advance(&mut rig, &[2]), &feed.advance(&mut rig, &[0]), "the output");
    assert_same_bits(&all_states(&mut rig, &[2]), &all_states(&mut rig, &[0]), "the states");
}

fn a_reset_clears_every_state_of_one_slot(device: &Device) {
    let (sample, room) = (Sample::new(Dtype::F16), &mut Room::default());
    let mut rig = sample.on(device, room);
    let (zeros, feed) = (all_states(&mut rig, &[1]), sample.feed(0..1, 0..2));
    assert!(zeros.iter().all(|value| value.to_bits() == 0));
    let [fresh, _] = [1, 2].map(|slot| feed.advance(&mut rig, &[slot]));
    let neighbour = all_states(&mut rig, &[2]);

    // A reset that multiplied by zero would keep these.
    for (state, values) in sample.0.states().into_iter().zip(rig.states(1).unwrap()) {
        rig.set_state(1, state, &vec![f32::NAN; values.len()]).unwrap();
    }
    assert!(feed.attempt(&mut rig, &[1]).0.is_err());
    rig.reset(1).unwrap();

    assert_eq!(record(&mut rig, 1), (0, 0, false));
    assert_same_bits(&all_states(&mut rig, &[1]), &zeros, "the slot");
    assert_same_bits(&all_states(&mut rig, &[2]), &neighbour, "its neighbour");
    assert_same_bits(&feed.advance(&mut rig, &[1]), &fresh, "the first step after it");
}
