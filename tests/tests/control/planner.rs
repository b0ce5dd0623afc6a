//! A program shares the GPU by a priority, a budget of SMs and launches of bounded work.

use deltastep::{Capacity, Device, Error, Program, Residence};
use deltastep_check::{DTYPES, Room, Schedule, cases};
use deltastep_stand_in::Board;
use deltastep_tests::{Level, Reading, StandIn, assert_same_results, test_on};

use crate::assert_matches;

test_on!([cpu, stand_in, gpu, unmapped, op_by_op]: no_setting_changes_a_bit_and_a_cut_step_is_whole);
test_on!([cpu, gpu]: every_op_has_the_same_bits_when_cut);

const LIMIT: Option<u64> = Some(Program::MIN_LAUNCH_BYTES);

fn no_setting_changes_a_bit_and_a_cut_step_is_whole(device: &Device) {
    for level in Level::ALL {
        let mut subject = level.on(device);
        let mut outputs = subject.run(0, 0..2);
        subject.set_priority(3).unwrap();
        subject.set_sm_limit(Some(3)).unwrap();
        subject.program().into_iter().for_each(|it| it.set_launch_limit(LIMIT).unwrap());
        outputs.extend(subject.run(0, 2..4));
        assert_matches!(
            subject.attempt(&[0, 1], &[Reading::BAD, 9]),
            Err(Error::NonFinite { slot: 0, failed: 1, .. })
        );
        outputs.extend(subject.run(0, 4..6));
        assert_eq!(outputs, level.expected(0..6));
        subject.assert_state(1, [9]);
    }
}

/// A large capacity makes each stage count as costly, so it is cut into parts.
fn every_op_has_the_same_bits_when_cut(device: &Device) {
    let mut cut = 0;
    for (case, dtype) in cases().iter().zip(DTYPES.into_iter().cycle()) {
        let (twin, room) = (case.twin(dtype), &mut Room::default());
        let schedule = Schedule::split(vec![1, twin.tokens() - 1]).with_batch(2);
        let capacity = Capacity::new(8, 8).with_tokens(twin.tokens().max(16));
        let mut rig = twin.start(device, capacity, room).unwrap();
        match rig.set_launch_limit(LIMIT) {
            Err(Error::Unsupported { .. }) => assert!(case.name().contains("backward")),
            allowed => {
                allowed.unwrap();
                let whole = twin.run(&Device::cpu(), &schedule).unwrap();
                assert_same_results(&rig.run(&schedule).unwrap(), &whole, case.name());
                cut += 1;
            }
        }
    }
    assert!(cut > 30, "{cut}");
}

#[test]
fn the_driver_sees_the_priority_the_budget_and_the_cuts() {
    let stand_in = StandIn::new(Board::ORIN);
    let device = stand_in.open().unwrap();
    let mut subject = Level::Model.on(&device);
    subject.set_priority(2).unwrap();
    subject.set_sm_limit(Some(2)).unwrap();
    let launches = [None, Some(1 << 40), Some(1 << 19), LIMIT].map(|limit| {
        subject.program().unwrap().set_launch_limit(limit).unwrap();
        let calls = stand_in.calls_during(|| drop(subject.run(0, [0])));
        assert_eq!(
            (stand_in.report().last_priority, stand_in.report().last_blocks <= 2),
            (-2, true)
        );
        calls.iter().filter(|(call, _)| call.starts_with("cuLaunch")).map(|it| it.1).sum::<u64>()
    });
    assert!(launches[..2] == [1, 1] && launches[1..].is_sorted_by(|a, b| a < b), "{launches:?}");

    subject.program().unwrap().set_launch_limit(None).unwrap();
    subject.set_resident(Some(Residence::new())).unwrap();
    subject.set_priority(4).unwrap();
    subject.run(0, [0]);
    assert_eq!(stand_in.report().last_priority, -4);
}

#[test]
fn a_limit_that_is_too_low_or_meets_the_resident_mode_is_refused() {
    let stand_in = StandIn::new(Board::ORIN);
    let device = stand_in.open().unwrap();
    let mut subject = Level::Program.on(&device);
    let program = subject.program().unwrap();
    assert_matches!(program.set_launch_limit(Some(1000)), Err(Error::Shape { value: 1000, .. }));
    program.set_launch_limit(LIMIT).unwrap();
    assert_matches!(program.set_resident(Some(Residence::new())), Err(Error::Unsupported { .. }));
    program.set_launch_limit(None).unwrap();
    program.set_resident(Some(Residence::new())).unwrap();
    assert_matches!(program.set_launch_limit(LIMIT), Err(Error::Unsupported { .. }));
}
