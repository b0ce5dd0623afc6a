//! Snapshots and forks hold all that a slot remembers.

use deltastep::{Device, Error, Flaw, Image, Model};
use deltastep_reference::delta::Config;
use deltastep_tests::{LANGUAGE_IMAGE, Level, Probe, Rig, test_on};

use crate::assert_matches;

test_on!([cpu, stand_in, gpu, unmapped]:
    a_rewind_restores_the_state,
    a_rewind_restores_the_window,
    a_fork_leaves_its_parent_alone,
    a_snapshot_has_the_same_bytes_everywhere_and_continues_anywhere,
    a_fork_goes_on_as_its_source_would,
    a_refused_snapshot_changes_nothing,
);

/// The first element of the last output.
fn feed(probe: &Probe, rig: &mut Rig<'_>, slot: usize, inputs: &[f32]) -> f32 {
    inputs.iter().fold(f32::NAN, |_, &v| rig.advance(&[slot], &probe.token(v))[0])
}

fn rewound(probe: &Probe, device: &Device, [before, between, after]: [&[f32]; 3]) -> f32 {
    let (mut rig, mut bytes) = (probe.layer.on(device, 1), [0; 4096]);
    feed(probe, &mut rig, 0, before);
    let len = (*rig).snapshot(0, &mut bytes).unwrap();
    feed(probe, &mut rig, 0, between);
    (*rig).restore(0, &bytes[..len]).unwrap();
    feed(probe, &mut rig, 0, after)
}

fn a_rewind_restores_the_state(device: &Device) {
    let probe = Probe::delta_rule(Config::kda(1, 4));
    assert_eq!(rewound(&probe, device, [&[2.0], &[6.0, 8.0], &[4.0]]), 2.25);
}

fn a_rewind_restores_the_window(device: &Device) {
    let probe = Probe::convolution(Config::kda(1, 4));
    assert_eq!(rewound(&probe, device, [&[1.0], &[7.0, 8.0], &[2.0]]), 11.0);
}

fn a_fork_leaves_its_parent_alone(device: &Device) {
    let probe = Probe::convolution(Config::kda(1, 4));
    let mut rig = probe.layer.on(device, 2);
    feed(&probe, &mut rig, 0, &[1.0, 2.0, 3.0]);
    rig.fork(0, 1).unwrap();
    assert_eq!(
        [feed(&probe, &mut rig, 1, &[4.0]), feed(&probe, &mut rig, 0, &[9.0])],
        [30.0, 50.0]
    );
}

fn a_snapshot_has_the_same_bytes_everywhere_and_continues_anywhere(device: &Device) {
    for level in Level::ALL {
        let (mut subject, mut cpu, expected) =
            (level.on(device), level.on_cpu(), level.expected(0..9));
        subject.run(2, 0..5);
        subject.assert_state(2, 0..5);
        let snapshot = subject.saved(2);

        // Into slots that have longer histories of their own, and whatever follows the snapshot.
        for target in [&mut subject, &mut cpu] {
            target.run(1, 20..27);
            target.restore(1, &[&snapshot[..], b"more"].concat()).unwrap();
            assert_eq!(target.status(1).unwrap().steps, 5);
            assert_eq!(target.run(1, 5..9), expected[5..], "{level:?}");
        }
    }
}

fn a_fork_goes_on_as_its_source_would(device: &Device) {
    for level in Level::ALL {
        let mut subject = level.on(device);
        subject.run(0, 20..26);
        subject.run(2, 0..3);
        subject.fork(2, 0).unwrap();
        assert_eq!(subject.run(0, [7, 8]), level.expected([0, 1, 2, 7, 8])[3..]);
        assert_eq!(subject.run(2, [3, 4]), level.expected(0..5)[3..]);
        subject.assert_state(1, []);
        assert_matches!(subject.fork(1, 1), Err(Error::SlotRepeated { slot: 1, .. }));
        // The recorder's own slot is out of reach.
        assert_matches!(subject.fork(0, 3), Err(Error::SlotOutOfRange { slot: 3, .. }));
        assert_matches!(subject.fork(3, 0), Err(Error::SlotOutOfRange { slot: 3, .. }));
    }
}

fn flaw(outcome: Result<(), Error>) -> Flaw {
    match outcome {
        Err(Error::Stored { what: "snapshot", flaw, .. }) => flaw,
        other => panic!("{other:?}"),
    }
}

fn a_refused_snapshot_changes_nothing(device: &Device) {
    for level in Level::ALL {
        let mut subject = level.on(device);
        subject.run(0, 0..2);
        let sound = subject.saved(0);
        subject.run(0, [2]);

        for at in (0..sound.len()).filter(|at| *at < 200 || at % 61 == 0) {
            let mut flipped = sound.clone();
            flipped[at] ^= 1 << (at % 8);
            let expected = match at {
                0..8 => Flaw::NotOne,
                8..12 => Flaw::Version(u32::from_le_bytes(flipped[8..12].try_into().unwrap())),
                _ => Flaw::Damaged,
            };
            assert_eq!(flaw(subject.restore(0, &flipped)), expected);
            let expected = if at < 8 { Flaw::NotOne } else { Flaw::Damaged };
            assert_eq!(flaw(subject.restore(0, &sound[..at])), expected);
        }
        for other in Level::ALL.into_iter().filter(|&other| other != level) {
            assert_eq!(flaw(subject.restore(0, &other.on_cpu().saved(0))), Flaw::Foreign);
        }
        assert_matches!(
            subject.snapshot(0, &mut [0; 100]),
            Err(Error::BufferTooSmall { needed_bytes, .. }) if needed_bytes >= sound.len() as u64
        );
        subject.assert_state(0, 0..3);
        subject.undo(0).unwrap();
        assert!(subject.saved(0) == sound);
    }
}

#[test]
fn other_weights_of_the_same_shape_refuse_a_snapshot() {
    let cpu = Device::cpu();
    for level in [Level::Step, Level::Program] {
        let (snapshot, mut retrained) = (level.on_cpu().saved(0), level.retrained_on(&cpu));
        assert_eq!(retrained.saved(0).len(), snapshot.len());
        assert_eq!(flaw(retrained.restore(0, &snapshot)), Flaw::Foreign);
    }
}

#[test]
fn a_snapshot_fits_any_cache_that_holds_its_tokens() {
    let (cpu, image) = (Device::cpu(), Image::open(LANGUAGE_IMAGE).unwrap());
    let mut source = Level::Model.on_cpu();
    source.run(0, 0..5);
    let snapshot = source.saved(0);
    let restored_with = |options| {
        let mut memory = vec![0; source.footprint.host_bytes];
        let mut model = Model::new(&cpu, &mut memory[..], &image, options).unwrap();
        model.restore(0, &snapshot).map(|()| model.context_len(0).unwrap())
    };
    assert_eq!(restored_with(Level::OPTIONS.with_context(5)), Ok(Some(5)));
    assert_matches!(
        restored_with(Level::OPTIONS.with_context(4)),
        Err(Error::Shape { value: 5, max: 4, .. })
    );
    let without_sampler = deltastep::ModelOptions::new(Level::CAPACITY);
    assert_eq!(flaw(restored_with(without_sampler).map(drop)), Flaw::OtherStates);
}

#[test]
fn the_footprint_names_the_size_with_full_caches() {
    for level in Level::ALL {
        let mut subject = level.on_cpu();
        subject.run(0, 0..256);
        assert_eq!(subject.saved(0).len(), subject.footprint.snapshot_bytes);
    }
}
