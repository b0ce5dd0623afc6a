//! The last step can be taken back, once.

use deltastep::{Device, Error};
use deltastep_tests::{Level, Reading, Subject, test_on};

use crate::assert_matches;

test_on!([cpu, stand_in, gpu, op_by_op]:
    an_undone_step_leaves_no_trace_in_its_slot_and_the_others_keep_theirs,
    only_a_step_that_has_just_committed_can_be_undone,
);

fn an_undone_step_leaves_no_trace_in_its_slot_and_the_others_keep_theirs(device: &Device) {
    for level in Level::ALL {
        let mut subject = level.on(device);
        for seed in 0..4 {
            subject.attempt(&[1, 0], &[seed, 50 + seed]).unwrap();
            subject.undo(0).unwrap();
            subject.run(0, [10 + seed]);
        }
        subject.assert_state(0, 10..14);
        subject.assert_state(1, 0..4);
    }
}

fn only_a_step_that_has_just_committed_can_be_undone(device: &Device) {
    let events: [fn(&mut Subject<'_>); 5] = [
        |it| assert_matches!(it.attempt(&[0], &[Reading::BAD]), Err(Error::NonFinite { .. })),
        |it| it.undo(0).unwrap(),
        |it| it.reset(0).unwrap(),
        |it| it.fork(1, 0).unwrap(),
        |it| {
            let snapshot = it.saved(0);
            it.restore(0, &snapshot).unwrap();
        },
    ];
    for level in Level::ALL {
        let mut subject = level.on(device);
        assert_matches!(subject.undo(0), Err(Error::CannotUndo { slot: 0, .. }));
        for event in events {
            subject.run(0, [1, 2]);
            event(&mut subject);
            let before = subject.saved(0);
            assert_matches!(subject.undo(0), Err(Error::CannotUndo { slot: 0, .. }));
            assert!(subject.saved(0) == before);
        }
    }
}
