//! The flight recorder keeps what explains a slot's state, and a replay finds the first difference.

use deltastep::{Capacity, DeltaStep, Device, Error, Event, Flaw, Origin, Recording, Residence};
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;
use deltastep_stand_in::Board;
use deltastep_tests::{Layer, Level, Reading, Rig, StandIn, Subject, test_on};

use crate::deadlines::steps_of;
use crate::{assert_matches, forgery};

test_on!([cpu, stand_in, gpu, unmapped, op_by_op]: a_dump_at_any_moment_replays_to_the_slots_state);
test_on!([mapped, gpu]: so_does_that_of_a_resident_kernel);
test_on!([cpu, stand_in, gpu]: every_event_is_on_record_and_only_those_of_its_slot);

fn names(dump: &[u8]) -> Vec<String> {
    let name = |event| format!("{event:?}").split(['(', ' ']).next().unwrap().to_owned();
    Recording::open(dump).unwrap().events().map(name).collect()
}

fn step_numbers(dump: &[u8]) -> Vec<u64> {
    let number = |event| if let Event::Step(step) = event { Some(step.number()) } else { None };
    Recording::open(dump).unwrap().events().filter_map(number).collect()
}

/// One of all that can happen to slot 0.
pub fn live(subject: &mut Subject<'_>, level: Level, rng: &mut Rng) {
    let seed = rng.below(1000) as u64;
    match rng.below(16) {
        0 => assert_matches!(subject.attempt(&[0], &[Reading::BAD]), Err(Error::NonFinite { .. })),
        1 => {
            subject.submit(&[0], &level.reading(&[seed])).unwrap();
            subject.discard().unwrap();
            steps_of(subject, 0);
        }
        2 | 3 => assert_matches!(subject.undo(0), Ok(()) | Err(Error::CannotUndo { .. })),
        4 => subject.reset(0).unwrap(),
        5 => subject.attempt(&[2, 0], &[seed + 1, seed]).unwrap(),
        6 => subject.attempt(&[2], &[seed]).unwrap(),
        _ => subject.attempt(&[0], &[seed]).unwrap(),
    }
}

fn assert_dumps_replay(device: &Device, residence: Option<Residence>) {
    for level in Level::ALL {
        let (mut cpu, rng) = (level.on_cpu(), &mut Rng::new(5));
        let mut ring = vec![0xa5; cpu.footprint.recording_bytes(6)];
        let mut subject = level.on(device);
        subject.run(0, 0..3);
        subject.record(0, &mut ring).unwrap();
        subject.set_resident(residence).unwrap();
        for _ in 0..50 {
            live(&mut subject, level, rng);
            // After an undo that goes back past a snapshot, the next step takes a new one.
            subject.run(0, [7]);
            let replay = cpu.replay(subject.recording().unwrap()).unwrap();
            assert_eq!((replay.first_difference, replay.skipped), (None, 0), "{level:?}");
            assert!(cpu.saved(1) == subject.saved(0), "{level:?}");
        }
        let numbers = step_numbers(subject.recording().unwrap());
        assert!(numbers[0] > 50 && numbers.is_sorted_by(|a, b| a + 1 == *b), "{numbers:?}");
    }
}

fn a_dump_at_any_moment_replays_to_the_slots_state(device: &Device) {
    assert_dumps_replay(device, None);
}

fn so_does_that_of_a_resident_kernel(device: &Device) {
    assert_dumps_replay(device, Some(Residence::new()));
}

fn every_event_is_on_record_and_only_those_of_its_slot(device: &Device) {
    for level in Level::ALL {
        let mut cpu = level.on_cpu();
        let mut ring = vec![0; cpu.footprint.recording_bytes(20)];
        let mut subject = level.on(device);
        subject.record(0, &mut ring).unwrap();
        subject.run(0, [0]);
        subject.undo(0).unwrap();
        subject.attempt(&[0], &[Reading::BAD]).unwrap_err();
        subject.submit(&[0], &level.reading(&[1])).unwrap();
        subject.discard().unwrap();
        steps_of(&mut subject, 0);
        subject.run(1, [2]);
        subject.reset(2).unwrap();
        subject.reset(0).unwrap();
        subject.fork(1, 0).unwrap();
        subject.run(0, [3]);

        let dump = subject.stop_recording().unwrap().unwrap().to_vec();
        let expected =
            "Snapshot Step Done Undone Step Failed Step Dropped Reset Replaced Snapshot Step Done";
        assert_eq!(names(&dump).join(" "), expected);
        assert_eq!(subject.recording(), None);
        let replay = cpu.replay(&dump).unwrap();
        assert_eq!((replay.steps, replay.compared), (4, 3));
        cpu.assert_state(1, [2, 3]);
    }
}

#[test]
fn the_ring_always_has_the_steps_that_it_was_sized_for() {
    for level in Level::ALL {
        let mut ring = vec![0; level.on_cpu().footprint.recording_bytes(10)];
        let mut subject = level.on_cpu();
        subject.record(0, &mut ring).unwrap();
        for seed in 0..60 {
            subject.run(0, [seed]);
            let kept = step_numbers(subject.recording().unwrap()).len() as u64;
            assert!((10.min(seed + 1)..=20).contains(&kept), "{level:?} keeps {kept}");
        }
    }
}

#[test]
fn the_first_step_after_a_restore_can_be_replayed_at_once() {
    for level in Level::ALL {
        let mut cpu = level.on_cpu();
        let mut ring = vec![0; cpu.footprint.recording_bytes(200)];
        let mut subject = level.on_cpu();
        subject.record(0, &mut ring).unwrap();
        cpu.run(0, 0..2);
        subject.restore(0, &cpu.saved(0)).unwrap();
        subject.run(0, [2]);
        let replay = cpu.replay(subject.recording().unwrap()).unwrap();
        assert_eq!((replay.compared, replay.first_difference), (1, None));
    }
}

/// Steps 0 to 5 of a slot.
pub fn six_steps(level: Level) -> Vec<u8> {
    let mut ring = vec![0; level.on_cpu().footprint.recording_bytes(8)];
    let mut subject = level.on_cpu();
    subject.record(0, &mut ring).unwrap();
    subject.run(0, 0..6);
    subject.recording().unwrap().to_vec()
}

#[test]
fn a_replay_names_the_first_step_that_differs_unless_the_arithmetic_does() {
    for level in Level::ALL {
        let (mut dump, mut cpu) = (six_steps(level), level.on_cpu());
        // One bit of the input of step 3, which is the seventh event.
        let event = forgery::events(&dump)[6];
        dump[event.payload_end() - 40] ^= u8::from(level != Level::Model) << 7;
        dump[event.payload_end() - 41] ^= 1;
        forgery::mend_recording(&mut dump);
        assert_eq!(cpu.replay(&dump).unwrap().first_difference, Some(3), "{level:?}");

        forgery::set_arithmetic(&mut dump, 0);
        let recording = Recording::open(&dump).unwrap();
        assert_eq!((recording.arithmetic_version(), recording.has_same_arithmetic()), (0, false));
        let replay = cpu.replay(&dump).unwrap();
        assert_eq!((replay.steps, replay.first_difference), (6, None));
    }
}

#[test]
fn the_recording_of_a_step_is_enough_to_make_the_step_again() {
    let (dump, cpu) = (six_steps(Level::Step), Device::cpu());
    let recording = Recording::open(&dump).unwrap();
    let Origin::Step { shape, weights, .. } = recording.origin() else { panic!() };
    let mut memory = vec![0; shape.footprint(Capacity::ONE).host_bytes];
    let mut step = DeltaStep::new(&cpu, &mut memory[..], shape, Capacity::ONE, &weights).unwrap();
    let mut outputs = Vec::new();
    let replay = step.replay(&recording, 0, |step| {
        let (words, _) = step.outputs().next().unwrap().1.as_chunks();
        outputs.push(words.iter().map(|&word| u32::from_le_bytes(word)).collect::<Vec<_>>());
    });
    assert_eq!((replay.unwrap().first_difference, outputs), (None, Level::Step.expected(0..6)));
}

#[test]
fn what_cannot_be_recorded_or_replayed_is_refused() {
    let (cpu, layer) = (Device::cpu(), Layer::seeded(Config::kda(1, 4), &mut Rng::new(1)));
    let other = Layer::seeded(layer.config, &mut Rng::new(2));
    let needed = layer.shape().footprint(Capacity::ONE.with_recorder()).recording_bytes(1);
    let attempt = |capacity, source: &Layer, slot, len| {
        let mut ring = vec![0; len];
        let mut rig = Rig::new(&layer, &cpu, capacity).unwrap();
        source.with_weights(|weights| (*rig).record(slot, &mut ring[..], weights))
    };
    let roomy = Capacity::ONE.with_recorder();
    assert_eq!(attempt(roomy, &layer, 0, needed), Ok(()));
    assert_matches!(attempt(roomy, &layer, 0, needed - 1), Err(Error::BufferTooSmall { .. }));
    assert_matches!(attempt(roomy, &layer, 1, needed), Err(Error::SlotOutOfRange { .. }));
    assert_matches!(attempt(roomy, &other, 0, needed), Err(Error::Unsupported { .. }));
    assert_matches!(attempt(Capacity::ONE, &layer, 0, needed), Err(Error::Unsupported { .. }));

    for level in [Level::Step, Level::Program] {
        let outcome = level.retrained_on(&cpu).replay(&six_steps(level));
        assert_matches!(outcome, Err(Error::Stored { flaw: Flaw::Foreign, .. }));
    }
}

#[test]
fn a_snapshot_is_spread_over_steps() {
    const CAPACITY: Capacity = Capacity::ONE.with_recorder();
    let (stand_in, rng) = (StandIn::new(Board::ORIN), &mut Rng::new(3));
    let (device, layer) = (stand_in.open().unwrap(), Layer::seeded(Config::kda(2, 128), rng));
    let mut ring = vec![0; layer.shape().footprint(CAPACITY).recording_bytes(100)];
    let (mut rig, token) = (Rig::new(&layer, &device, CAPACITY).unwrap(), layer.token(1, rng));
    layer.with_weights(|weights| (*rig).record(0, &mut ring[..], weights)).unwrap();
    let downloads = (0..250).map(|_| {
        let calls = stand_in.calls_during(|| drop(rig.advance(&[0], &token)));
        calls.get("cuMemcpyDtoHAsync_v2").copied().unwrap_or(0)
    });
    let busy: Vec<_> = downloads.filter(|&copies| copies > 0).collect();
    // Two snapshots. A step that begins one also reads the slot's record.
    assert!((16..60).contains(&busy.len()) && busy.iter().all(|&copies| copies <= 3), "{busy:?}");
}
