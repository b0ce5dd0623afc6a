//! Each call of the driver fails in turn: the error names it, and nothing leaks. After a lost context
//! the last snapshot goes on elsewhere.

use deltastep::{
    Capacity, Device, Dtype, Error, Feed, Image, Model, ModelOptions, Residence, Results,
};
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;
use deltastep_stand_in::Board;
use deltastep_tests::caller::Caller;
use deltastep_tests::{LANGUAGE_IMAGE, Layer, Level, Rig, StandIn, Subject};

use crate::assert_matches;
use crate::deadlines::steps_of;

/// A status that no driver has yet.
const UNKNOWN: i32 = 12345;

const BOARDS: [Board; 3] = [
    Board::ORIN,
    Board { mapped_memory: false, ..Board::ORIN },
    Board { cooperative_launch: false, ..Board::ORIN },
];

/// Of each symbol, so many calls fail at most, evenly spread and with the first and the last.
const MAX_TRIES: u64 = 12;

/// Runs `work` again for each of its calls, with that one failing.
fn fail_each_call(stand_in: &StandIn, mut work: impl FnMut() -> Result<(), Error>) {
    let mut calls = stand_in.calls_during(|| work().unwrap());
    // Nothing can be done if a context cannot be put back or a resource given back.
    calls
        .retain(|call, _| !["Pop", "Destroy", "Free", "Unload"].iter().any(|it| call.contains(it)));
    let (idle, mut failures) = (stand_in.report().resources, 0);
    for (&symbol, &count) in &calls {
        let tries = count.min(MAX_TRIES);
        for skip in (0..tries).map(|number| number * (count - 1) / (tries - 1).max(1)) {
            stand_in.fail(symbol, skip, UNKNOWN);
            // How often an event is asked for depends on timing, and a recorder tries again.
            if let Err(error) = work() {
                assert_matches!(error, Error::Driver { call, status: UNKNOWN, .. } if call == symbol);
                assert!(!error.is_context_lost());
                failures += 1;
            }
            stand_in.fail("", 0, 0);
            assert_eq!(stand_in.report().resources, idle, "call {skip} of {symbol}");
        }
    }
    assert!(failures >= calls.len(), "{failures} failures for {calls:?}");
}

#[test]
fn in_set_up() {
    for board in BOARDS {
        let stand_in = StandIn::new(board);
        let device = stand_in.open().unwrap();
        for level in Level::ALL {
            // The first loads the modules, which stay with the device.
            drop(level.on(&device));
            fail_each_call(&stand_in, || {
                let outcome = level.try_on(&device);
                stand_in.fail("", 0, 0);
                outcome.map(drop)
            });
        }
    }
}

/// Every call that can follow set-up, up to the first that fails.
fn use_all(subject: &mut Subject<'_>, level: Level, can_reside: bool) -> Result<(), Error> {
    let mut snapshot = vec![0; subject.footprint.snapshot_bytes];
    subject.attempt(&[0], &[0])?;
    subject.snapshot(0, &mut snapshot)?;
    subject.attempt(&[0, 1], &[1, 2])?;
    subject.undo(1)?;
    subject.fork(0, 2)?;
    subject.restore(0, &snapshot)?;
    subject.submit(&[0], &level.reading(&[3]))?;
    subject.discard()?;
    subject.set_priority(1)?;
    subject.set_resident(can_reside.then(Residence::new))?;
    subject.attempt(&[0], &[4])?;
    subject.set_resident(None)
}

#[test]
fn in_stepping_and_the_op_works_again_from_a_snapshot() {
    for board in BOARDS {
        let stand_in = StandIn::new(board);
        let device = stand_in.open().unwrap();
        let can_reside = board.mapped_memory && board.cooperative_launch;
        for level in Level::ALL {
            let mut cpu = level.on_cpu();
            cpu.run(0, 0..2);
            let (snapshot, expected) = (cpu.saved(0), cpu.run(0, [2]));
            let mut ring = vec![0; cpu.footprint.recording_bytes(2)];
            let mut subject = level.on(&device);
            subject.record(0, &mut ring).unwrap();
            // These make the streams that it keeps.
            use_all(&mut subject, level, can_reside).unwrap();
            fail_each_call(&stand_in, || {
                let outcome = use_all(&mut subject, level, can_reside);
                stand_in.fail("", 0, 0);
                steps_of(&mut subject, 0);
                subject.set_resident(None).unwrap();
                subject.restore(0, &snapshot).unwrap();
                assert_eq!(subject.run(0, [2]), expected, "after {outcome:?}");
                (0..3).for_each(|slot| subject.reset(slot).unwrap());
                outcome
            });
            // Whatever failed, the recorder has not written down a state that never was.
            let dump = subject.recording().unwrap().to_vec();
            assert_eq!(cpu.replay(&dump).unwrap().first_difference, None);
        }
    }
}

#[test]
fn a_step_whose_end_could_not_be_seen_can_be_tried_again() {
    let stand_in = StandIn::new(Board { mapped_memory: false, ..Board::ORIN });
    let (device, rng) = (stand_in.open().unwrap(), &mut Rng::new(1));
    let layer = Layer::seeded(Config::kda(1, 8), rng);
    let (mut rig, token) = (Rig::new(&layer, &device, Capacity::ONE).unwrap(), layer.token(1, rng));
    stand_in.fail("cuEventQuery", 0, UNKNOWN);
    assert_matches!(rig.attempt(&[0], &token, Dtype::F32).0, Err(Error::Driver { .. }));
    rig.advance(&[0], &token);
    assert_eq!(rig.status(0).unwrap().steps, 1);
}

#[test]
fn a_lost_context_says_so_and_the_last_snapshot_goes_on_with_a_new_device_or_the_cpu() {
    for (level, residence) in Level::ALL.into_iter().zip([Some(Residence::new()), None, None]) {
        let (stand_in, expected) = (StandIn::new(Board::ORIN), level.expected(0..4));
        let device = stand_in.open().unwrap();
        let mut subject = level.on(&device);
        subject.set_resident(residence).unwrap();
        subject.run(0, 0..2);
        let snapshot = subject.saved(0);
        // The resident kernel is back, and dies with the context.
        subject.run(1, [0]);

        stand_in.lose_context();
        for outcome in [subject.attempt(&[0], &[2]), subject.reset(0), subject.fork(0, 1)] {
            let error = outcome.unwrap_err();
            assert!(error.is_context_lost() && error.to_string().contains("context is lost"));
        }
        drop(subject);
        drop(device);

        for device in [stand_in.open().unwrap(), Device::cpu()] {
            let mut subject = level.on(&device);
            subject.restore(0, &snapshot).unwrap();
            assert_eq!(subject.run(0, 2..4), expected[2..]);
        }
    }
}

#[test]
fn a_model_of_a_gibibyte_loads_though_little_is_said_to_be_free() {
    let stand_in = StandIn::new(Board::ORIN);
    let (device, image) = (stand_in.open().unwrap(), Image::open(LANGUAGE_IMAGE).unwrap());
    assert_eq!(Caller::new(stand_in.path()).free_bytes(), 200 << 20);
    let options = ModelOptions::new(Capacity::new(16, 1)).with_context(1 << 20);
    let mut memory = vec![0; 4 << 20];
    assert!(image.footprint(options, &mut memory).unwrap().device_bytes > 1 << 30);
    let mut model = Model::new(&device, &mut memory[..], &image, options).unwrap();
    model.decode(15, Feed::tokens(&[1]), Results::new()).unwrap();
    drop(model);

    let idle = stand_in.report().resources;
    stand_in.pose_as(Board { memory_bytes: 1 << 30, ..Board::ORIN });
    let outcome = Model::new(&device, &mut memory[..], &image, options).map(drop);
    assert_matches!(outcome, Err(Error::OutOfMemory { bytes, .. }) if bytes > 1 << 30);
    assert_eq!(stand_in.report().resources, idle);
}
