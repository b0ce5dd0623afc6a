//! The fast mode of prefill in a control loop: who gets it, its second try, and its recording.

use deltastep::PrefillMode::{Exact, Fast};
use deltastep::{Error, Event, Prefill, Recording};
use deltastep_stand_in::Board;
use deltastep_tests::{
    Level, POISON, Reading, StandIn, Subject, Target, allocations, assert_near, assert_poisoned,
    test_on,
};

use crate::assert_matches;
use crate::prefill::{PIECE, attempt, recorded_tokens, seeds};

test_on!([plain, mapped, gpu]:
    a_limit_cuts_it_and_each_piece_is_a_step,
    a_fault_comes_at_its_token_and_the_fast_try_is_not_counted,
    nothing_is_allocated_in_either_try,
    the_steps_after_it_replay_from_a_new_snapshot,
    the_second_try_is_on_record,
);

/// Those of 14 tokens, with a NaN in the second piece.
fn spoilt_seeds() -> Vec<u64> {
    let mut all = seeds(14);
    all[11] = Reading::BAD;
    all
}

/// The next step's results depend on all of the state.
#[track_caller]
fn assert_goes_on(subject: &mut Subject<'_>, level: Level, taken: u64) {
    let [own, exact] = [subject.run(0, [taken]), level.expected(0..=taken)].map(|mut rows| {
        let floats = rows.pop().unwrap().into_iter().take(level.output_len());
        Vec::from_iter(floats.map(f32::from_bits))
    });
    assert_near(&own, &exact, level);
}

#[test]
fn only_a_device_with_tensor_cores_gets_it_and_only_when_asked() {
    let (cpu, plain) = (Target::cpu(), Target::plain());
    let boards = [72, 87].map(|architecture| StandIn::new(Board { architecture, ..Board::ORIN }));
    let [xavier, orin] = boards.each_ref().map(|board| board.open().unwrap());
    for level in Level::ALL {
        for (device, mode) in [(&*cpu, Exact), (&xavier, Exact), (&*plain, Fast), (&orin, Fast)] {
            assert_eq!(level.fast_on(device, PIECE).prefill_mode(), mode, "{level:?} on {device}");
        }
        assert_eq!(level.prefilling_on(&plain, PIECE).prefill_mode(), Exact);
        assert_eq!(level.fast_on(&plain, 0).prefill_mode(), Exact);

        let mut subject = level.fast_on(&xavier, PIECE);
        attempt(&mut subject, level, &mut Prefill::new(11), &seeds(11)).0.unwrap();
        assert_eq!(subject.run(0, [11]).last(), level.expected(0..=11).last(), "{level:?}");
    }
    assert_eq!(format!("{Exact} {Fast}"), "exact fast");
}

fn a_limit_cuts_it_and_each_piece_is_a_step(target: &Target) {
    for level in Level::ALL {
        let (mut subject, mut prefill) =
            (level.fast_on(target, PIECE), Prefill::new(21).with_limit(10));
        for (taken, steps) in [(10, 2), (20, 4), (21, 5)] {
            let (outcome, outputs) = attempt(&mut subject, level, &mut prefill, &seeds(21));
            assert_eq!((outcome, prefill.taken(), prefill.redone()), (Ok(()), taken, 0));
            assert_poisoned(&outputs[taken * level.output_len()..], level);
            assert_eq!(subject.status(0).unwrap().steps, steps);
        }
        assert_goes_on(&mut subject, level, 21);
    }
}

fn a_fault_comes_at_its_token_and_the_fast_try_is_not_counted(target: &Target) {
    for level in Level::ALL {
        let (cpu, all) = (Target::cpu(), spoilt_seeds());
        let (mut fast, mut exact) =
            (level.fast_on(target, PIECE), level.prefilling_on(&cpu, PIECE));
        let (mut prefill, mut twin) = (Prefill::new(14), Prefill::new(14));
        // The second call starts at the bad token, in a slot that has failed before.
        for _ in 0..2 {
            let (outcome, outputs) = attempt(&mut fast, level, &mut prefill, &all);
            assert_matches!(outcome, Err(Error::NonFinite { slot: 0, taken: Some(11), .. }));
            assert_eq!(outcome, attempt(&mut exact, level, &mut twin, &all).0);
            assert_eq!((prefill.taken(), prefill.redone(), twin.redone()), (11, 11 - PIECE, 0));
            assert_eq!(fast.status(0), exact.status(0), "{level:?}");
            assert_poisoned(&outputs[11 * level.output_len()..], level);
        }
        assert_goes_on(&mut fast, level, 11);
    }
}

#[test]
fn a_full_cache_takes_all_that_fits() {
    let (level, target) = (Level::Model, Target::plain());
    let (mut subject, mut prefill) = (level.fast_on(&target, 50), Prefill::new(260));
    let (outcome, _) = attempt(&mut subject, level, &mut prefill, &seeds(260));
    assert_matches!(outcome, Err(Error::CacheFull { capacity: 256, taken: Some(256), .. }));
    assert_eq!((prefill.redone(), subject.status(0).unwrap().cache_was_full), (6, true));
}

#[test]
fn after_a_failure_of_the_driver_in_either_try_the_next_call_goes_on() {
    let stand_in = StandIn::new(Board { mapped_memory: false, ..Board::ORIN });
    let (level, device, all) = (Level::Step, stand_in.open().unwrap(), spoilt_seeds());
    let mut subject = level.fast_on(&device, PIECE);
    let calls =
        stand_in.calls_during(|| _ = attempt(&mut subject, level, &mut Prefill::new(14), &all));
    for symbol in ["cuMemcpyHtoDAsync_v2", "cuLaunchKernel", "cuMemcpyDtoHAsync_v2"] {
        for skip in 0..calls[symbol] {
            let mut prefill = Prefill::new(14);
            subject.reset(0).unwrap();
            stand_in.fail(symbol, skip, 12345);
            assert_matches!(
                attempt(&mut subject, level, &mut prefill, &all).0,
                Err(Error::Driver { .. })
            );
            stand_in.fail("", 0, 0);
            let (outcome, _) = attempt(&mut subject, level, &mut prefill, &all);
            assert_matches!(outcome, Err(Error::NonFinite { taken: Some(11), .. }));
            assert_goes_on(&mut subject, level, 11);
        }
    }
}

fn nothing_is_allocated_in_either_try(target: &Target) {
    for level in Level::ALL {
        let (reading, mut outputs) =
            (level.reading(&spoilt_seeds()), vec![POISON; 14 * level.output_len()]);
        let mut ring = vec![0; level.on_cpu().footprint.recording_bytes(4)];
        let mut subject = level.fast_on(target, PIECE);
        subject.record(0, &mut ring).unwrap();
        let mut work =
            || _ = subject.prefill(0, &mut Prefill::new(14), &reading, &mut outputs).unwrap_err();
        if let Some(calls) = target.as_stand_in().map(|stand_in| stand_in.calls_during(&mut work)) {
            assert!(calls.keys().all(|call| StandIn::HARMLESS_CALLS.contains(call)), "{calls:?}");
        }
        assert_eq!(allocations::during(work), 0);
    }
}

/// Records `work`, holds a replay on the CPU to all its bits, and gives the dump.
fn recorded(level: Level, target: &Target, work: impl FnOnce(&mut Subject<'_>)) -> Vec<u8> {
    let mut ring = vec![0; level.on_cpu().footprint.recording_bytes(10)];
    let mut subject = level.fast_on(target, PIECE);
    subject.record(0, &mut ring).unwrap();
    work(&mut subject);
    let dump = subject.stop_recording().unwrap().unwrap().to_vec();

    let cpu = Target::cpu();
    let mut other = level.prefilling_on(&cpu, PIECE);
    let replay = other.replay(&dump).unwrap();
    assert_eq!((replay.compared, replay.skipped, replay.first_difference), (replay.steps, 0, None));
    assert!(other.saved(1) == subject.saved(0), "{level:?}");
    dump
}

fn the_steps_after_it_replay_from_a_new_snapshot(target: &Target) {
    for level in Level::ALL {
        let dump = recorded(level, target, |subject| {
            subject.run(0, 50..52);
            // Another slot's pieces leave no trace.
            let (reading, outputs) =
                (level.reading(&seeds(3)), &mut vec![0.0; 3 * level.output_len()]);
            subject.prefill(2, &mut Prefill::new(3), &reading, outputs).unwrap();
            subject.run(0, [52]);
            attempt(subject, level, &mut Prefill::new(20), &seeds(20)).0.unwrap();
            subject.run(0, 53..55);
        });
        // A prompt's last token is a step.
        let steps = 5 + usize::from(level == Level::Model);
        assert_eq!(recorded_tokens(&dump), vec![1; steps]);
        let events = Recording::open(&dump).unwrap().events();
        assert_eq!(events.filter(|it| matches!(it, Event::Replaced)).count(), 1);
    }
}

fn the_second_try_is_on_record(target: &Target) {
    for level in Level::ALL {
        let dump = recorded(level, target, |subject| {
            attempt(subject, level, &mut Prefill::new(14), &spoilt_seeds()).0.unwrap_err();
        });
        assert_eq!(recorded_tokens(&dump).iter().sum::<usize>(), 12 - PIECE, "{level:?}");
    }
}
