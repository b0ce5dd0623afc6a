//! The profiler: what it reports, and that it changes nothing.

use deltastep::{BlockTimes, Capacity, Device, Dtype, Error, Program};
use deltastep_check::Room;
use deltastep_stand_in::Board;
use deltastep_tests::sample::{Sample, assert_same_states};
use deltastep_tests::{StandIn, allocations, assert_same_bits, test_on};

test_on!([cpu, stand_in, gpu, older_images, op_by_op]: profiling_changes_no_bit);
test_on!([cpu, gpu, unmapped]: clocks_follow_the_order_of_the_stages, only_a_profiled_step_is_shown);

const CAPACITY: Capacity = Sample::CAPACITY.with_profiler();

#[derive(Debug)]
struct Noted {
    name: &'static str,
    stage: usize,
    bytes: u64,
    blocks: Vec<BlockTimes>,
}

fn noted(program: &mut Program<'_>) -> Vec<Noted> {
    let mut ops = Vec::new();
    let outcome = program.profile(|op| {
        assert_eq!(op.is_limit, op.name == "limit");
        let blocks = op.blocks().collect();
        ops.push(Noted { name: op.name, stage: op.stage, bytes: op.bytes, blocks });
    });
    assert_eq!(outcome, Ok(()));
    ops.retain(|op| op.name != "transfer");
    ops
}

fn profiling_changes_no_bit(device: &Device) {
    let (sample, [room, twin_room]) = (Sample::new(Dtype::Bf16), &mut <[Room; 2]>::default());
    let (mut rig, mut twin) =
        (sample.0.start(device, CAPACITY, room).unwrap(), sample.on_cpu(twin_room));
    for (token, is_on) in [false, true, true, false].into_iter().enumerate() {
        rig.set_profiling(is_on).unwrap();
        let feed = sample.feed(0..2, token..token + 1);
        let expected = feed.advance(&mut twin, &[2, 0]);
        assert_same_bits(&feed.advance(&mut rig, &[2, 0]), &expected, token);
    }
    rig.set_profiling(true).unwrap();
    let (outcome, _) = sample.feed(0..1, 4..5).with_late(f32::NAN).attempt(&mut rig, &[0]);
    assert!(matches!(outcome, Err(Error::NonFinite { .. })), "{outcome:?}");
    assert_same_states(&mut rig, &mut twin);
}

fn clocks_follow_the_order_of_the_stages(device: &Device) {
    let (sample, room) = (Sample::new(Dtype::F32), &mut Room::default());
    let mut rig = sample.0.start(device, CAPACITY, room).unwrap();
    rig.set_profiling(true).unwrap();
    sample.feed(0..1, 0..1).advance(&mut rig, &[1]);
    let ops = noted(&mut rig);
    assert_eq!(ops.len() as u64, Sample::OPS + 1, "{ops:#?}");
    assert_eq!(ops.last().unwrap().name, "limit");

    let mut ready_ns = 0;
    for (stage, op) in (1..).zip(&ops) {
        assert_eq!(op.stage, stage);
        for it in &op.blocks {
            assert!(it.entered_ns <= it.started_ns && it.started_ns <= it.ended_ns, "{op:?}");
            assert!(it.ended_ns >= ready_ns, "{op:?} ends before the stage ahead of it");
        }
        ready_ns = op.blocks.iter().map(|it| it.ended_ns).min().unwrap();
    }
    assert!(ready_ns > ops[0].blocks[0].entered_ns, "the clock stands still");
}

fn only_a_profiled_step_is_shown(device: &Device) {
    let (sample, room) = (Sample::new(Dtype::F32), &mut Room::default());
    let mut rig = sample.0.start(device, CAPACITY, room).unwrap();
    for (token, is_on) in [false, true, false].into_iter().enumerate() {
        rig.set_profiling(is_on).unwrap();
        sample.feed(0..1, token..token + 1).advance(&mut rig, &[0]);
        assert_eq!(noted(&mut rig).is_empty(), !is_on);
        assert_eq!(allocations::during(|| rig.profile(|_| ()).unwrap()), 0);
    }
}

#[test]
fn state_is_counted_for_each_slot_and_weights_once() {
    let (sample, room, cpu) = (Sample::new(Dtype::F32), &mut Room::default(), Device::cpu());
    let mut rig = sample.0.start(&cpu, CAPACITY, room).unwrap();
    rig.set_profiling(true).unwrap();
    let [one, three] = [&[0][..], &[0, 1, 2]].map(|slots| {
        sample.feed(0..slots.len(), 0..1).advance(&mut rig, slots);
        noted(&mut rig).iter().map(|op| op.bytes).sum::<u64>()
    });
    // Each is read and written, and stored with some padding.
    let state_bytes = 2 * 4 * rig.states(0).unwrap().concat().len() as u64;
    let each = (three - one) / 2;
    assert!((state_bytes..2 * state_bytes).contains(&each), "{each} for {state_bytes}");
}

/// So it costs nothing, but for the kernel's look at whether there is room for clocks.
#[test]
fn a_profiler_that_is_off_adds_no_call_and_no_barrier() {
    let sample = Sample::new(Dtype::F32);
    let [without, with] = [Sample::CAPACITY, CAPACITY].map(|capacity| {
        let stand_in = StandIn::new(Board::ORIN);
        let (device, room) = (stand_in.open().unwrap(), &mut Room::default());
        let mut rig = sample.0.start(&device, capacity, room).unwrap();
        let mut calls =
            stand_in.calls_during(|| drop(sample.feed(0..1, 0..1).advance(&mut rig, &[0])));
        calls.retain(|call, _| call.contains("Launch") || call.contains("Memcpy"));
        (calls, rig.barriers(), stand_in.report().last_blocks)
    });
    assert_eq!(with, without);
}

#[test]
fn it_needs_room_and_whole_launches() {
    let (sample, room, cpu) = (Sample::new(Dtype::F32), &mut Room::default(), Device::cpu());
    let message = sample.on(&cpu, room).set_profiling(true).unwrap_err().to_string();
    assert!(message.contains("with_profiler"), "{message}");

    let mut rig = sample.0.start(&cpu, CAPACITY, room).unwrap();
    rig.set_launch_limit(Some(1 << 20)).unwrap();
    assert!(matches!(rig.set_profiling(true), Err(Error::Unsupported { .. })));
    rig.set_launch_limit(None).unwrap();
    rig.set_profiling(true).unwrap();
    assert!(matches!(rig.set_launch_limit(Some(1 << 20)), Err(Error::Unsupported { .. })));
}
