//! Snapshots and recordings of format version 1, which every release must read. They are never written
//! again.
//!
//! Each snapshot is that of a [`Level`] after the seeds 0 to 4. Each recording has wrapped, has an
//! undo, a failure and a drop, and ends with a reset and the same five steps.

use deltastep::{Event, Recording};
use deltastep_tests::Level;

macro_rules! fixtures {
    ($($name:literal),+) => {
        [$((
            include_bytes!(concat!("../../fixtures/state/", $name, "-v1.snapshot")).as_slice(),
            include_bytes!(concat!("../../fixtures/state/", $name, "-v1.recording")).as_slice(),
        )),+]
    };
}

const FIXTURES: [(&[u8], &[u8]); 3] = fixtures!("step", "program", "model");

/// The order of a sum may change, so the bits need not agree. The sampled token must.
fn assert_goes_on(level: Level, actual: &[Vec<u32>]) {
    for (&actual, &expected) in actual[0].iter().zip(&level.expected(0..6)[5]) {
        let [actual, expected] = [actual, expected].map(f32::from_bits);
        let is_near = expected.is_normal() && (actual - expected).abs() < 5e-3;
        assert!(actual == expected || is_near, "{level:?}: {actual} is not {expected}");
    }
}

#[test]
fn a_snapshot_goes_on_where_it_was_taken_and_is_written_back_unchanged() {
    for (level, (snapshot, _)) in Level::ALL.into_iter().zip(FIXTURES) {
        let mut subject = level.on_cpu();
        subject.restore(0, snapshot).unwrap();
        assert!(subject.saved(0) == snapshot);
        assert_goes_on(level, &subject.run(0, [5]));
    }
}

#[test]
fn a_recording_replays() {
    for (level, (_, dump)) in Level::ALL.into_iter().zip(FIXTURES) {
        let recording = Recording::open(dump).unwrap();
        let steps = recording.events().filter(|event| matches!(event, Event::Step(_))).count();
        assert_eq!((recording.arithmetic_version(), steps), (1, 12));

        let mut subject = level.on_cpu();
        let replay = subject.replay(dump).unwrap();
        assert_eq!((replay.steps, replay.skipped, replay.first_difference), (12, 0, None));
        assert_goes_on(level, &subject.run(1, [5]));
    }
}
