//! A step is submitted and taken later. One that is late is kept or dropped, and the state is whole.

use deltastep::{Deadline, Device, Error, Residence};
use deltastep_tests::{Level, Reading, Subject, Target, test_on};

use crate::assert_matches;

test_on!([cpu, stand_in, gpu, unmapped, op_by_op]:
    polling_gives_the_results_once,
    a_dropped_step_leaves_no_trace,
    a_step_that_follows_an_untaken_one_counts_both,
    a_change_to_one_slot_of_a_batch_leaves_the_step_to_the_others,
    whatever_the_deadline_a_step_is_kept_or_dropped_whole,
);
test_on!([stand_in]: a_late_step_can_be_kept, a_late_step_can_be_dropped);

fn polling_gives_the_results_once(device: &Device) {
    for level in Level::ALL {
        let mut subject = level.on(device);
        assert_matches!(subject.poll(), Err(Error::NotSubmitted { .. }));
        subject.submit(&[2], &level.reading(&[1])).unwrap();
        let limit = Deadline::after_us(deltastep_check::TIMEOUT_US);
        while !subject.poll().unwrap() {
            assert!(subject.is_unwritten(0) && !limit.has_passed());
        }
        assert_eq!([subject.output(0)], level.expected([1])[..]);
        assert_matches!(subject.poll(), Err(Error::NotSubmitted { .. }));
        assert_matches!(subject.discard(), Err(Error::NotSubmitted { .. }));
    }
}

/// Waits out a dropped step.
pub fn steps_of(subject: &mut Subject<'_>, slot: usize) -> u64 {
    let limit = Deadline::after_us(deltastep_check::TIMEOUT_US);
    loop {
        match subject.status(slot) {
            Err(Error::Busy) if !limit.has_passed() => {}
            status => return status.unwrap().steps,
        }
    }
}

fn a_dropped_step_leaves_no_trace(device: &Device) {
    for level in Level::ALL {
        let mut subject = level.on(device);
        subject.attempt(&[0, 1], &[1, 2]).unwrap();
        // The row that fails has nothing to undo, and must not lose the step before.
        subject.submit(&[0, 1], &level.reading(&[3, Reading::BAD])).unwrap();
        subject.discard().unwrap();
        assert_matches!(subject.poll(), Err(Error::NotSubmitted { .. }));
        assert_eq!([steps_of(&mut subject, 0), steps_of(&mut subject, 1)], [1, 1]);
        subject.assert_state(0, [1]);
        subject.assert_state(1, [2]);
        assert_eq!(subject.run(0, [4]), level.expected([1, 4])[1..]);
    }
}

fn a_step_that_follows_an_untaken_one_counts_both(device: &Device) {
    for level in Level::ALL {
        let mut subject = level.on(device);
        subject.submit(&[0], &level.reading(&[1])).unwrap();
        assert_eq!(steps_of(&mut subject, 0), 1);
        assert_eq!(subject.run(0, [2]), level.expected([1, 2])[1..]);
    }
}

fn a_change_to_one_slot_of_a_batch_leaves_the_step_to_the_others(device: &Device) {
    for level in Level::ALL {
        let mut subject = level.on(device);
        for (seed, is_kept) in [(1, true), (2, false)] {
            subject.submit(&[1, 0], &level.reading(&[seed, 9])).unwrap();
            steps_of(&mut subject, 0);
            subject.reset(0).unwrap();
            if is_kept { subject.finish() } else { subject.discard() }.unwrap();
            assert!(!is_kept || [subject.output(0)] == level.expected([1])[..]);
            assert_eq!([steps_of(&mut subject, 0), steps_of(&mut subject, 1)], [0, 1]);
        }
    }
}

fn whatever_the_deadline_a_step_is_kept_or_dropped_whole(device: &Device) {
    for level in Level::ALL {
        let (mut subject, mut kept) = (level.on(device), Vec::new());
        for seed in 0..60 {
            subject.submit(&[0], &level.reading(&[seed])).unwrap();
            match subject.wait(Deadline::after_us(seed * seed / 16)) {
                Err(Error::Late { .. }) if seed % 2 == 0 => subject.discard().unwrap(),
                Err(Error::Late { .. }) => subject.finish().map(|()| kept.push(seed)).unwrap(),
                outcome => outcome.map(|()| kept.push(seed)).unwrap(),
            }
            assert_eq!(steps_of(&mut subject, 0), kept.len() as u64);
        }
        subject.assert_state(0, kept);
    }
}

/// Shows `settle` each level in each mode that the board has, after seed 1 and a late seed 2.
fn miss_a_deadline(target: &Target, settle: impl Fn(Level, &mut Subject<'_>, &dyn Fn())) {
    let stand_in = target.as_stand_in().unwrap();
    let resident = target.gpu().unwrap().mapped_memory.then_some(Some(Residence::new()));
    for (level, residence) in Level::ALL.into_iter().flat_map(|level| {
        [None].into_iter().chain(resident).map(move |residence| (level, residence))
    }) {
        let mut subject = level.on(target);
        subject.set_resident(residence).unwrap();
        subject.run(0, [1]);
        stand_in.hold_launches(true);
        subject.submit(&[0], &level.reading(&[2])).unwrap();
        let deadline = Deadline::after_us(1500);
        assert_matches!(subject.wait(deadline), Err(Error::Late { .. }));
        assert!(deadline.has_passed() && subject.is_unwritten(0));
        assert_eq!(subject.poll(), Ok(false));
        assert_eq!(subject.submit(&[1], &level.reading(&[9])), Err(Error::Busy));
        assert_eq!(subject.reset(0), Err(Error::Busy));
        settle(level, &mut subject, &|| stand_in.hold_launches(false));
    }
}

fn a_late_step_can_be_kept(target: &Target) {
    miss_a_deadline(target, |level, subject, release| {
        release();
        subject.finish().unwrap();
        assert_eq!(subject.output(0), level.expected([1, 2])[1]);
        subject.assert_state(0, [1, 2]);
    });
}

fn a_late_step_can_be_dropped(target: &Target) {
    miss_a_deadline(target, |level, subject, release| {
        let calls = target.as_stand_in().unwrap().calls_during(|| subject.discard().unwrap());
        assert!(calls.is_empty(), "{calls:?}");
        assert_eq!(subject.status(0), Err(Error::Busy));
        release();
        assert_eq!(steps_of(subject, 0), 1);
        assert_eq!(subject.run(0, [3]), level.expected([1, 3])[1..]);
    });
}
