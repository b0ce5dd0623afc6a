//! One program of several ops, for the tests of what holds for any program.

use std::ops::Range;

use deltastep::{Capacity, Device, Dtype, Error};
use deltastep_check::{Rig, Room, Twin, network, slices};

use crate::assert_same_bits;

/// [`network`], with room for three slots and three tokens.
pub struct Sample(pub Twin);

/// The inputs of one step.
#[derive(Clone, Debug)]
pub struct Feed {
    /// Tokens of each slot.
    pub tokens: usize,
    /// `[slots, tokens, width]` of the first op's input, and of the last op's.
    pub inputs: Vec<Vec<f32>>,
}

impl Sample {
    /// What [`Self::on`] makes room for.
    pub const CAPACITY: Capacity = Capacity::new(3, 3).with_tokens(3);

    /// Its ops, each of which reads what the one before it wrote.
    pub const OPS: u64 = 6;

    /// With inputs and outputs of this type.
    pub fn new(dtype: Dtype) -> Self {
        Self(network().twin(dtype))
    }

    /// Set up, with every state at zero.
    #[track_caller]
    pub fn on<'a>(&'a self, device: &'a Device, room: &'a mut Room) -> Rig<'a> {
        self.0.start(device, Self::CAPACITY, room).unwrap()
    }

    /// The same on the CPU, as the yardstick for another device.
    #[track_caller]
    pub fn on_cpu<'a>(&'a self, room: &'a mut Room) -> Rig<'a> {
        static CPU: Device = Device::cpu();
        self.on(&CPU, room)
    }

    /// These tokens of these seeded sequences.
    pub fn feed(&self, sequences: Range<usize>, tokens: Range<usize>) -> Feed {
        Feed { tokens: tokens.len(), inputs: self.0.seeded_inputs(sequences, tokens) }
    }
}

impl Feed {
    /// Puts `value` at the end of the last row that the first op reads.
    #[must_use]
    pub fn with_early(mut self, value: f32) -> Self {
        *self.inputs[0].last_mut().unwrap() = value;
        self
    }

    /// Puts `value` at the end of the last row that only the last op reads.
    #[must_use]
    pub fn with_late(mut self, value: f32) -> Self {
        *self.inputs[1].last_mut().unwrap() = value;
        self
    }

    /// Steps `slots`, and returns the output whatever the outcome.
    pub fn attempt(&self, rig: &mut Rig<'_>, slots: &[usize]) -> (Result<(), Error>, Vec<f32>) {
        let (outcome, outputs) = rig.attempt(slots, self.tokens, &slices(&self.inputs));
        (outcome, outputs.concat())
    }

    /// The output of a step that must succeed.
    #[track_caller]
    pub fn advance(&self, rig: &mut Rig<'_>, slots: &[usize]) -> Vec<f32> {
        let (outcome, output) = self.attempt(rig, slots);
        assert_eq!(outcome, Ok(()));
        output
    }
}

/// All states of these slots, one after another.
#[track_caller]
pub fn all_states(rig: &mut Rig<'_>, slots: &[usize]) -> Vec<f32> {
    slots.iter().flat_map(|&slot| rig.states(slot).unwrap().concat()).collect()
}

/// Panics unless every slot of a [`Sample`] holds the same bits in both rigs.
#[track_caller]
pub fn assert_same_states(rig: &mut Rig<'_>, expected: &mut Rig<'_>) {
    assert_same_bits(&all_states(rig, &[0, 1, 2]), &all_states(expected, &[0, 1, 2]), "states");
}

/// A slot's steps, its failures, and whether the last step was one.
#[track_caller]
pub fn record(rig: &mut Rig<'_>, slot: usize) -> (u64, u64, bool) {
    let status = rig.status(slot).unwrap();
    (status.steps, status.failures, status.last_step_failed)
}
