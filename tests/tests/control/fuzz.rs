//! Spoilt snapshots and recordings, also with their checksums put right, are refused or run. Nothing
//! panics, allocates or, which the CPU executor checks, reaches out of bounds.
//!
//! `FUZZ_ROUNDS=100000 cargo test -p deltastep-tests --test control fuzz` searches for longer.

use deltastep::{Error, Event, Origin, Recording};
use deltastep_reference::Rng;
use deltastep_tests::fuzz::{SIZES, fuzz, pick};
use deltastep_tests::{Level, allocations};

use crate::{assert_matches, forgery, recorder};

/// Changes a few bytes, most often just after one of `starts`.
fn spoil(bytes: &mut Vec<u8>, starts: &[usize], rng: &mut Rng) {
    for _ in 0..1 + rng.below(2) {
        let anywhere = rng.below(bytes.len());
        let at = if rng.below(5) == 0 { anywhere } else { pick(rng, starts) + rng.below(64) };
        let at = at.min(bytes.len() - 8);
        match rng.below(4) {
            0 => bytes[at] ^= 1 << rng.below(8),
            1 => bytes[at] = rng.next_u64() as u8,
            2 => bytes[at / 4 * 4..][..4].copy_from_slice(&pick(rng, &SIZES).to_le_bytes()),
            _ => bytes[at..][..4].copy_from_slice(&pick(rng, &SIZES).to_le_bytes()),
        }
    }
    if rng.below(16) == 0 {
        bytes.truncate(rng.below(bytes.len()));
    }
}

#[test]
fn a_spoilt_snapshot_is_restored_or_changes_nothing() {
    for level in Level::ALL {
        let mut subject = level.on_cpu();
        subject.run(0, 0..3);
        let sound = subject.saved(0);
        // A section starts with a small kind, a small type and a small size.
        let is_small = |at: usize| sound[at] > 0 && sound[at + 1..at + 4] == [0; 3];
        let sections =
            (64..sound.len() - 12).step_by(2).filter(|&at| is_small(at) && is_small(at + 8));
        let starts: Vec<_> = [0].into_iter().chain(sections).collect();
        fuzz(500, |rng| {
            let mut bytes = sound.clone();
            spoil(&mut bytes, &starts, rng);
            forgery::mend_snapshot(&mut bytes);
            subject.restore(0, &sound).unwrap();
            let mut outcome = Ok(());
            assert_eq!(allocations::during(|| outcome = subject.restore(0, &bytes)), 0);
            match outcome {
                Ok(()) => assert_matches!(
                    subject.attempt(&[0], &[3]),
                    Ok(()) | Err(Error::NonFinite { .. })
                ),
                Err(_) => assert!(subject.saved(0) == sound),
            }
            outcome.is_ok()
        });
    }
}

fn eventful_dump(level: Level) -> Vec<u8> {
    let mut ring = vec![0; level.on_cpu().footprint.recording_bytes(4)];
    let (mut subject, rng) = (level.on_cpu(), &mut Rng::new(5));
    subject.record(0, &mut ring).unwrap();
    (0..30).for_each(|_| recorder::live(&mut subject, level, rng));
    subject.stop_recording().unwrap().unwrap().to_vec()
}

#[test]
fn a_spoilt_recording_with_right_checksums_does_no_harm() {
    for level in Level::ALL {
        let (sound, mut subject) = (eventful_dump(level), level.on_cpu());
        let events = forgery::events(&sound).into_iter().map(|place| place.start);
        let starts: Vec<_> =
            [0, 32, 88, 120].into_iter().chain(forgery::halves(&sound)).chain(events).collect();
        fuzz(400, |rng| {
            let mut bytes = sound.clone();
            spoil(&mut bytes, &starts, rng);
            forgery::mend_recording(&mut bytes);
            let mut has_run = false;
            let allocations = allocations::during(|| {
                if let Ok(Origin::Step { shape, .. }) =
                    Recording::open(&bytes).map(|it| it.origin())
                {
                    shape.try_footprint(deltastep::Capacity::ONE).unwrap();
                }
                has_run = subject.replay(&bytes).is_ok();
            });
            assert_eq!(allocations, 0);
            has_run
        });
    }
}

#[test]
fn no_flipped_bit_of_a_recording_passes_unless_it_is_unused() {
    let (sound, mut subject) = (eventful_dump(Level::Step), Level::Step.on_cpu());
    let contents = |bytes: &[u8]| -> Result<String, Error> {
        let recording = Recording::open(bytes)?;
        let is_whole = |event: &Event<'_>| match event {
            Event::Snapshot { bytes: Some(bytes), .. } => Level::Step.on_cpu().restore(0, bytes),
            _ => Ok(()),
        };
        let events: Vec<_> = recording.events().collect();
        events.iter().try_for_each(is_whole)?;
        Ok(format!("{recording:?} {:?} {events:?}", recording.origin()))
    };
    let (expected, replay) = (contents(&sound).unwrap(), subject.replay(&sound));
    let refused = (0..sound.len()).step_by(3).filter(|&at| {
        let mut bytes = sound.clone();
        bytes[at] ^= 1 << (at % 8);
        let found = contents(&bytes);
        assert!(
            found.is_err() || (found == Ok(expected.clone()) && subject.replay(&bytes) == replay),
            "{at}"
        );
        found.is_err()
    });
    assert!(refused.count() > sound.len() / 6);
}
