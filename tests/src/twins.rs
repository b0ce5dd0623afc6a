//! What the tests of single ops ask of a program.

use deltastep::{Builder, Capacity, Device, Error, Node};
use deltastep_check::{Room, Schedule, Trace, Twin};

use crate::assert_same_results;

/// Runs seeded sequences, and holds them to the reference and to the bits of the CPU's quickest bodies.
#[track_caller]
pub fn assert_right(twin: &Twin, device: &Device, schedule: &Schedule, what: &str) -> Trace {
    let trace = twin.run(device, schedule).unwrap_or_else(|error| panic!("{error}: {what}"));
    if let Err(wrong) = twin.compare(&trace) {
        panic!("{wrong}: {what}, {schedule:?}");
    }
    assert_same_results(&trace, &twin.run(&Device::cpu(), schedule).unwrap(), what);
    trace
}

/// Steps one token of each of the first `batch` slots. Returns those that failed, and the outputs.
#[track_caller]
pub fn step_once(
    twin: &Twin,
    device: &Device,
    batch: usize,
    inputs: &[&[f32]],
) -> (Vec<usize>, Vec<Vec<f32>>) {
    let (room, slots) = (&mut Room::default(), Vec::from_iter(0..batch));
    let mut rig = twin.start(device, Capacity::new(batch, batch), room).unwrap();
    let (outcome, outputs) = rig.attempt(&slots, 1, inputs);
    let failed: Vec<_> = rig.failed_slots().collect();
    match outcome {
        Ok(()) => assert!(failed.is_empty(), "{failed:?}"),
        Err(Error::NonFinite { .. }) => assert!(!failed.is_empty()),
        Err(error) => panic!("{error}"),
    }
    (failed, outputs)
}

/// The message of the first mistake that `build` makes.
#[track_caller]
pub fn mistake_in(build: impl FnOnce(&mut Builder<'_>)) -> String {
    let mut nodes = [Node::EMPTY; 32];
    let mut builder = Builder::new(&mut nodes, Capacity::ONE);
    build(&mut builder);
    builder.try_footprint().unwrap_err().to_string()
}

/// A schedule of so many `tokens` gives the bits that the CPU gives token by token.
#[track_caller]
pub fn assert_as_stepping(
    twin: &Twin,
    device: &Device,
    schedule: &Schedule,
    tokens: usize,
    what: &str,
) {
    let expected = twin
        .run(&Device::cpu(), &Schedule::split(vec![1; tokens]).with_batch(schedule.slots().len()));
    let actual = twin.run(device, schedule).unwrap_or_else(|error| panic!("{error}: {what}"));
    assert_same_results(&actual, &expected.unwrap(), format!("{what}, {schedule:?}"));
}
