//! All of a slot's states commit, or none does.

use deltastep::{Device, Dtype, Error};
use deltastep_check::Room;
use deltastep_stand_in::Board;
use deltastep_tests::sample::{Sample, all_states, assert_same_states, record};
use deltastep_tests::{StandIn, assert_poisoned, assert_same_bits, test_on};

test_on!([cpu, stand_in, gpu, unmapped, op_by_op]:
    a_bad_value_in_the_last_op_keeps_the_states_of_all_before_it,
    an_overflow_that_arises_between_two_ops_keeps_every_state,
);
test_on!([cpu, stand_in, gpu, older_images, unmapped]:
    a_barrier_that_expires_commits_nothing_and_the_next_step_works,
);
test_on!([gpu]: however_soon_a_barrier_expires_a_step_is_whole_or_nothing);

fn a_bad_value_in_the_last_op_keeps_the_states_of_all_before_it(device: &Device) {
    let (sample, [room, twin_room]) = (Sample::new(Dtype::Bf16), &mut <[Room; 2]>::default());
    let (mut rig, mut twin) = (sample.on(device, room), sample.on_cpu(twin_room));
    // Each bank in turn is the committed one when slot 0 fails, and once it fails twice running.
    let failures = [false, true, false, true, true, false];
    for (turn, fails) in failures.into_iter().enumerate() {
        let tokens = 3 * turn..3 * turn + 1 + turn % 3;
        let feed = sample.feed(0..2, tokens.clone());
        if fails {
            let (outcome, output) = feed.with_late(f32::NAN).attempt(&mut rig, &[2, 0]);
            assert!(matches!(outcome, Err(Error::NonFinite { slot: 0, failed: 1, .. })));
            let (sound, spoilt) = output.split_at(output.len() / 2);
            assert_same_bits(sound, &sample.feed(0..1, tokens).advance(&mut twin, &[2]), turn);
            assert_poisoned(spoilt, turn);
        } else {
            let output = feed.advance(&mut rig, &[2, 0]);
            assert_same_bits(&output, &feed.advance(&mut twin, &[2, 0]), turn);
        }
        assert_eq!(rig.failed_slots().count(), usize::from(fails));
        assert_eq!(record(&mut rig, 0).2, fails);
        assert_same_states(&mut rig, &mut twin);
    }
    let records = [0, 1, 2].map(|slot| record(&mut rig, slot));
    assert_eq!(records, [(3, 3, false), (0, 0, false), (6, 0, false)]);
}

fn an_overflow_that_arises_between_two_ops_keeps_every_state(device: &Device) {
    let (sample, room) = (Sample::new(Dtype::F32), &mut Room::default());
    let mut rig = sample.on(device, room);
    // Every value is finite, but the second layer's norm cannot square what it reads from these.
    let mut states = sample.0.seeded_states(0);
    states[1].iter_mut().for_each(|value| *value *= 1e38);
    rig.restart(1, &states).unwrap();

    let (outcome, output) = sample.feed(0..1, 0..2).attempt(&mut rig, &[1]);
    assert!(matches!(outcome, Err(Error::NonFinite { slot: 1, .. })), "{outcome:?}");
    assert_poisoned(&output, "the output");
    assert_same_bits(&all_states(&mut rig, &[1]), &states.concat(), "the states");
}

fn a_barrier_that_expires_commits_nothing_and_the_next_step_works(device: &Device) {
    let (sample, [room, twin_room]) = (Sample::new(Dtype::F16), &mut <[Room; 2]>::default());
    let (mut rig, mut twin) = (sample.on(device, room), sample.on_cpu(twin_room));
    for (turn, blocks) in [None, Some(2), Some(3)].into_iter().enumerate() {
        let feed = sample.feed(0..2, turn..turn + 1);
        rig.set_sm_limit(blocks).unwrap();
        rig.set_barrier_limit(0);
        let (outcome, output) = feed.attempt(&mut rig, &[1, 2]);
        assert!(matches!(outcome, Err(Error::Stalled { .. })), "{outcome:?}");
        assert_poisoned(&output, blocks);
        assert_same_states(&mut rig, &mut twin);

        rig.set_barrier_limit(1 << 24);
        let output = feed.advance(&mut rig, &[1, 2]);
        assert_same_bits(&output, &feed.advance(&mut twin, &[1, 2]), blocks);
    }
    assert_same_states(&mut rig, &mut twin);
    assert_eq!(record(&mut rig, 1).0, 3);
}

/// With a few looks, some blocks give up while others pass, and at any of the barriers.
fn however_soon_a_barrier_expires_a_step_is_whole_or_nothing(device: &Device) {
    let (sample, [room, twin_room]) = (Sample::new(Dtype::F32), &mut <[Room; 2]>::default());
    let (mut rig, mut twin) = (sample.on(device, room), sample.on_cpu(twin_room));
    for (turn, looks) in [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 1 << 24].into_iter().enumerate() {
        let feed = sample.feed(0..2, turn..turn + 1);
        rig.set_barrier_limit(looks);
        match feed.attempt(&mut rig, &[0, 1]) {
            (Ok(()), output) => assert_same_bits(&output, &feed.advance(&mut twin, &[0, 1]), looks),
            (Err(Error::Stalled { .. }), output) if looks < 1 << 24 => {
                assert_poisoned(&output, looks);
            }
            (Err(error), _) => panic!("with {looks} looks: {error}"),
        }
        assert_same_states(&mut rig, &mut twin);
    }
}

#[test]
fn a_failure_in_a_step_that_the_driver_cut_short_does_not_fall_on_the_next() {
    let stand_in = StandIn::new(Board { cooperative_launch: false, ..Board::ORIN });
    let (sample, [room, twin_room]) = (Sample::new(Dtype::F32), &mut <[Room; 2]>::default());
    let device = stand_in.open().unwrap();
    let (mut rig, mut twin) = (sample.on(&device, room), sample.on_cpu(twin_room));
    for launches in 1..Sample::OPS {
        let feed = sample.feed(0..2, launches as usize..launches as usize + 1);
        stand_in.fail("cuLaunchKernel", launches, StandIn::OUT_OF_RESOURCES);
        let (outcome, _) = feed.clone().with_early(f32::NAN).attempt(&mut rig, &[2, 0]);
        assert!(matches!(outcome, Err(Error::Driver { .. })), "{outcome:?}");
        assert_same_states(&mut rig, &mut twin);

        let output = feed.advance(&mut rig, &[2, 0]);
        assert_same_bits(&output, &feed.advance(&mut twin, &[2, 0]), launches);
        assert_same_states(&mut rig, &mut twin);
    }
    assert_eq!([2, 0].map(|slot| record(&mut rig, slot)), [(5, 0, false), (5, 5, false)]);
}
