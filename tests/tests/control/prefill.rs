//! A prefill in a control loop: its limit, its faults, its memory and its recording.

use deltastep::{Error, Event, Flaw, Prefill, Recording, Residence};
use deltastep_stand_in::Board;
use deltastep_tests::{
    Level, POISON, Reading, StandIn, Subject, Target, allocations, assert_poisoned, test_on,
};

use crate::assert_matches;
use crate::deadlines::steps_of;

test_on!([cpu, stand_in, gpu, older_images, unmapped]:
    another_slot_steps_between_the_calls,
    a_fault_leaves_the_slot_at_the_token_that_it_names,
);
test_on!([cpu, stand_in, gpu]: nothing_is_allocated, a_recording_of_pieces_replays);

pub const PIECE: usize = 8;

pub fn seeds(tokens: u64) -> Vec<u64> {
    (0..tokens).collect()
}

/// One call, with poisoned outputs.
pub fn attempt(
    subject: &mut Subject<'_>,
    level: Level,
    prefill: &mut Prefill,
    seeds: &[u64],
) -> (Result<(), Error>, Vec<f32>) {
    let mut outputs = vec![POISON; seeds.len() * level.output_len()];
    (subject.prefill(0, prefill, &level.reading(seeds), &mut outputs), outputs)
}

/// The next step's results, a sampled token too, depend on all of the state.
#[track_caller]
fn assert_goes_on(subject: &mut Subject<'_>, level: Level, slot: usize, taken: u64) {
    assert_eq!(subject.run(slot, [taken]).last(), level.expected(0..=taken).last(), "{level:?}");
}

fn another_slot_steps_between_the_calls(target: &Target) {
    for level in Level::ALL {
        let (mut subject, expected) = (level.prefilling_on(target, PIECE), level.expected(0..23));
        assert_matches!(
            subject.set_resident(Some(Residence::new())),
            Ok(()) | Err(Error::Unsupported { .. })
        );
        let (mut prefill, reading) = (Prefill::new(23).with_limit(10), level.reading(&seeds(23)));
        let mut outputs = vec![POISON; 23 * level.output_len()];
        for (call, taken) in [10, 20, 23, 23].into_iter().enumerate() {
            subject.prefill(0, &mut prefill, &reading, &mut outputs).unwrap();
            assert_eq!((prefill.taken(), prefill.is_done()), (taken, taken == 23));
            assert_poisoned(&outputs[taken * level.output_len()..], level);
            assert_eq!(subject.run(1, [call as u64]), expected[call..=call]);
        }
        let rows = outputs.chunks(level.output_len()).zip(&expected);
        for (row, expected) in rows.skip(if level == Level::Model { 22 } else { 0 }) {
            assert!(
                row.iter().zip(expected).all(|(own, &bits)| own.to_bits() == bits),
                "{level:?}"
            );
        }
        assert_goes_on(&mut subject, level, 0, 23);
    }
}

fn a_fault_leaves_the_slot_at_the_token_that_it_names(target: &Target) {
    for level in Level::ALL {
        let mut subject = level.prefilling_on(target, PIECE);
        for bad in [0, 5, 8, 11] {
            let (mut seeds, mut prefill) = (seeds(12), Prefill::new(12));
            seeds[bad] = Reading::BAD;
            let (outcome, outputs) = attempt(&mut subject, level, &mut prefill, &seeds);
            assert_matches!(outcome, Err(Error::NonFinite { slot: 0, taken: Some(taken), .. }) if taken == bad);
            assert!(
                outcome.unwrap_err().to_string().ends_with(&format!("has taken {bad} tokens)"))
            );
            assert_eq!(prefill.taken(), bad);
            assert_poisoned(&outputs[bad * level.output_len()..], level);
            assert_goes_on(&mut subject, level, 0, bad as u64);
            subject.reset(0).unwrap();
        }
    }
}

#[test]
fn a_full_cache_takes_all_that_fits() {
    let (level, target) = (Level::Model, Target::cpu());
    let (mut subject, mut prefill) = (level.prefilling_on(&target, 100), Prefill::new(300));
    let (outcome, _) = attempt(&mut subject, level, &mut prefill, &seeds(300));
    assert_matches!(outcome, Err(Error::CacheFull { capacity: 256, taken: Some(256), .. }));
    subject.undo(0).unwrap_err();
}

#[test]
fn a_call_that_is_refused_changes_nothing() {
    for level in Level::ALL {
        let (target, all) = (Target::cpu(), seeds(12));
        let refusal =
            attempt(&mut level.on_cpu(), level, &mut Prefill::new(12), &all).0.unwrap_err();
        assert!(refusal.to_string().contains("Capacity::with_prefill"), "{refusal}");

        let mut subject = level.prefilling_on(&target, PIECE);
        for mut prefill in [Prefill::new(11), Prefill::new(13), Prefill::new(usize::MAX)] {
            assert_matches!(
                attempt(&mut subject, level, &mut prefill, &all).0,
                Err(Error::Length { .. })
            );
        }
        for mut prefill in [Prefill::new(12).with_limit(0), Prefill::new(12).with_taken(13)] {
            assert_matches!(
                attempt(&mut subject, level, &mut prefill, &all).0,
                Err(Error::Shape { .. })
            );
        }
        let (prefill, reading) = (&mut Prefill::new(12), level.reading(&all));
        assert_matches!(
            subject.prefill(0, prefill, &reading, &mut [0.0; 3]),
            Err(Error::Length { .. })
        );
        assert_matches!(
            subject.prefill(3, prefill, &reading, &mut []),
            Err(Error::SlotOutOfRange { .. })
        );
        assert_eq!((prefill.taken(), subject.status(0).unwrap().steps), (0, 0));
    }
}

#[test]
fn a_failure_of_the_driver_leaves_the_tokens_taken_and_the_next_call_goes_on() {
    let stand_in = StandIn::new(Board { mapped_memory: false, ..Board::ORIN });
    let device = stand_in.open().unwrap();
    for level in Level::ALL {
        let (mut subject, all) = (level.prefilling_on(&device, 4), seeds(9));
        let calls = stand_in
            .calls_during(|| attempt(&mut subject, level, &mut Prefill::new(9), &all).0.unwrap());
        // The copy of the results comes after the launch that commits.
        for symbol in ["cuLaunchKernel", "cuMemcpyDtoHAsync_v2"] {
            for skip in [0, calls[symbol] / 2, calls[symbol] - 1] {
                let mut prefill = Prefill::new(9);
                subject.reset(0).unwrap();
                stand_in.fail(symbol, skip, 12345);
                assert_matches!(
                    attempt(&mut subject, level, &mut prefill, &all).0,
                    Err(Error::Driver { .. })
                );
                stand_in.fail("", 0, 0);
                assert_eq!(steps_of(&mut subject, 0), prefill.taken() as u64 / 4);
                attempt(&mut subject, level, &mut prefill, &all).0.unwrap();
                assert_goes_on(&mut subject, level, 0, 9);
            }
        }
    }
}

fn nothing_is_allocated(target: &Target) {
    for level in Level::ALL {
        let (reading, mut outputs) =
            (level.reading(&seeds(11)), vec![POISON; 11 * level.output_len()]);
        let mut ring = vec![0; level.on_cpu().footprint.recording_bytes(4)];
        let mut subject = level.prefilling_on(target, PIECE);
        subject.record(0, &mut ring).unwrap();
        let mut work =
            || subject.prefill(0, &mut Prefill::new(11), &reading, &mut outputs).unwrap();
        if let Some(calls) = target.as_stand_in().map(|stand_in| stand_in.calls_during(&mut work)) {
            assert!(calls.keys().all(|call| StandIn::HARMLESS_CALLS.contains(call)), "{calls:?}");
        }
        assert_eq!(allocations::during(work), 0);
    }
}

/// The tokens of the steps and pieces on record.
pub fn recorded_tokens(dump: &[u8]) -> Vec<usize> {
    let tokens = |event| {
        if let Event::Step(step) = event { Some(step.piece_tokens().unwrap_or(1)) } else { None }
    };
    Recording::open(dump).unwrap().events().filter_map(tokens).collect()
}

fn a_recording_of_pieces_replays(target: &Target) {
    // The first ring is smaller than a piece, and the last never wraps.
    for (level, steps) in Level::ALL.into_iter().flat_map(|it| [(it, 1), (it, 10), (it, 60)]) {
        let mut ring = vec![0; level.on_cpu().footprint.recording_bytes(steps)];
        let (mut subject, mut all) = (level.prefilling_on(target, PIECE), seeds(30));
        subject.record(0, &mut ring).unwrap();
        all[27] = Reading::BAD;
        attempt(&mut subject, level, &mut Prefill::new(30), &all).0.unwrap_err();
        let dump = subject.stop_recording().unwrap().unwrap().to_vec();
        // Of the pieces that failed, only the bad token's own is on record.
        let tokens = recorded_tokens(&dump).iter().sum::<usize>();
        assert!((steps.min(28)..=28).contains(&tokens), "{level:?}: {tokens}");

        let cpu = Target::cpu();
        let mut other = level.prefilling_on(&cpu, PIECE);
        let replay = other.replay(&dump).unwrap();
        assert_eq!(
            (replay.compared, replay.skipped, replay.first_difference),
            (replay.steps, 0, None)
        );
        assert_goes_on(&mut other, level, 1, 27);
        assert_matches!(
            level.on_cpu().replay(&dump),
            Err(Error::Stored { flaw: Flaw::OtherInputs, .. })
        );
    }
}

/// Each is of a prefill of the seeds 0 to 10 in pieces of 4, and is never written again.
const VERSION_2: [&[u8]; 3] = [
    include_bytes!("../../fixtures/state/step-v2.recording"),
    include_bytes!("../../fixtures/state/program-v2.recording"),
    include_bytes!("../../fixtures/state/model-v2.recording"),
];

#[test]
fn a_recording_of_version_2_replays() {
    for (level, dump) in Level::ALL.into_iter().zip(VERSION_2) {
        let expected: &[usize] = if level == Level::Model { &[4, 4, 2, 1] } else { &[4, 4, 3] };
        assert_eq!((dump[8], &recorded_tokens(dump)[..]), (2, expected));
        assert_eq!(
            Recording::open(dump).unwrap().capacity(),
            deltastep::Capacity::ONE.with_prefill(4)
        );
        let replay = level.prefilling_on(&Target::cpu(), 4).replay(dump).unwrap();
        assert_eq!((replay.compared, replay.first_difference), (expected.len() as u64, None));
    }
}
