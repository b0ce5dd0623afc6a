//! Seeded sequences, and what a device makes of them.

use std::ops::Range;

use deltastep::{Capacity, Device, Error, Prefill, PrefillMode};
use deltastep_reference::{Digest, Rng};

use crate::twin::{Kind, Role};
use crate::{Rig, Room, Twin, Values};

/// How seeded sequences are cut into launches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// The tokens that each launch takes.
    pub(crate) launches: Vec<usize>,
    batch: usize,
    blocks: Option<usize>,
    /// Unless zero, each launch is a prefill of each sequence, in pieces of so many tokens.
    piece_tokens: usize,
    mode: PrefillMode,
}

impl Schedule {
    /// One sequence of `tokens`, in one launch.
    pub fn new(tokens: usize) -> Self {
        Self::split(vec![tokens])
    }

    /// One sequence, in launches of these numbers of tokens.
    pub fn split(launches: Vec<usize>) -> Self {
        Self { launches, batch: 1, blocks: None, piece_tokens: 0, mode: PrefillMode::Exact }
    }

    /// Steps sequences 0 to `batch − 1` together.
    #[must_use]
    pub fn with_batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// Confines each launch to this many blocks.
    #[must_use]
    pub fn with_blocks(self, blocks: usize) -> Self {
        Self { blocks: Some(blocks), ..self }
    }

    /// Makes each launch a prefill of each sequence, in pieces of so many tokens.
    #[must_use]
    pub fn as_prefills(self, piece_tokens: usize) -> Self {
        Self { piece_tokens, ..self }
    }

    /// Asks for those prefills in this mode.
    #[must_use]
    pub fn in_mode(self, mode: PrefillMode) -> Self {
        Self { mode, ..self }
    }

    /// The least that can run it.
    pub fn capacity(&self) -> Capacity {
        if self.piece_tokens > 0 {
            return Capacity::new(self.batch + 1, 1)
                .with_prefill(self.piece_tokens)
                .with_prefill_mode(self.mode);
        }
        let tokens = self.launches.iter().copied().max().unwrap_or(1);
        Capacity::new(self.batch + 1, self.batch).with_tokens(tokens)
    }

    /// Each sequence's slot. They run backwards and leave out slot 0, so that a row of the batch
    /// that is mistaken for a slot shows.
    pub fn slots(&self) -> Vec<usize> {
        (1..=self.batch).rev().collect()
    }

    /// The tokens of each launch.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.launches.iter().scan(0, |end, tokens| {
            *end += tokens;
            Some(*end - tokens..*end)
        })
    }
}

/// What a device gave for one sequence.
#[derive(Clone, Debug)]
pub struct Results {
    /// Each output, with its launches one after another.
    pub outputs: Vec<Vec<f32>>,
    /// Each state at the end.
    pub states: Vec<Vec<f32>>,
}

/// What a device gave for a schedule.
#[derive(Clone, Debug)]
pub struct Trace {
    pub(crate) schedule: Schedule,
    /// In the order of the batch.
    pub sequences: Vec<Results>,
    /// The tokens that a fast prefill took again in the exact mode.
    pub redone: usize,
}

impl Trace {
    /// Of all its bits.
    pub fn digest(&self) -> Digest {
        let mut digest = Digest::new();
        self.add_to(&mut digest);
        digest
    }

    /// Appends them to a digest of several traces.
    pub fn add_to(&self, digest: &mut Digest) {
        let tensors = self.sequences.iter().flat_map(|it| it.outputs.iter().chain(&it.states));
        tensors.for_each(|tensor| digest.update(tensor));
    }
}

impl Twin {
    /// The states from which the sequence with this number starts.
    pub fn seeded_states(&self, sequence: usize) -> Vec<Vec<f32>> {
        let draw = |(item, kind): (usize, &Kind)| match kind {
            Kind::State { len, start } => {
                Some(self.rng(item, sequence, 0).uniform(*len, start.start, start.end))
            }
            Kind::Cache { shape, start_len } => {
                let len = (start_len + sequence) * shape.entry_len();
                let values = self.rng(item, sequence, 0).uniform(len, -2.0, 2.0);
                Some(Values::new(&values, shape.dtype()).widened())
            }
            _ => None,
        };
        self.items.iter().map(|it| &it.kind).enumerate().filter_map(draw).collect()
    }

    /// Each input for these tokens of these sequences, `[sequences, tokens, width]`.
    pub fn seeded_inputs(&self, sequences: Range<usize>, tokens: Range<usize>) -> Vec<Vec<f32>> {
        let draw = |(item, kind): (usize, &Kind)| {
            let Kind::Buffer { role: Role::Input(draw_row), .. } = kind else { return None };
            let rows = sequences.clone().flat_map(|it| tokens.clone().map(move |at| (it, at)));
            Some(rows.flat_map(|(it, token)| draw_row(&mut self.rng(item, it, token))).collect())
        };
        self.items.iter().map(|it| &it.kind).enumerate().filter_map(draw).collect()
    }

    /// Sets the program up on `device`, and runs seeded sequences through it.
    ///
    /// # Errors
    ///
    /// Any of the set-up or of a step.
    pub fn run(&self, device: &Device, schedule: &Schedule) -> Result<Trace, Error> {
        self.start(device, schedule.capacity(), &mut Room::default())?.run(schedule)
    }

    /// Whether its program may have room for a prefill. One whose calls do not continue a sequence may not.
    pub fn prefills(&self) -> bool {
        self.try_footprint(Capacity::ONE.with_prefill(1)).is_ok()
    }

    /// Each row has a generator of its own, so that it does not depend on the schedule.
    fn rng(&self, item: usize, sequence: usize, token: usize) -> Rng {
        let mix = |seed: u64, number: usize| Rng::new(seed ^ number as u64).next_u64();
        Rng::new([item, sequence, token].into_iter().fold(self.seed, mix))
    }
}

impl Rig<'_> {
    /// Runs seeded sequences from their start, in the slots that `schedule` names.
    ///
    /// # Errors
    ///
    /// Any of a step.
    pub fn run(&mut self, schedule: &Schedule) -> Result<Trace, Error> {
        let (twin, slots) = (self.twin, schedule.slots());
        self.set_sm_limit(schedule.blocks)?;
        for (sequence, &slot) in slots.iter().enumerate() {
            self.restart(slot, &twin.seeded_states(sequence))?;
        }
        let mut outputs = vec![vec![Vec::new(); twin.outputs().len()]; slots.len()];
        let mut redone = 0;
        for tokens in schedule.ranges() {
            if schedule.piece_tokens > 0 {
                for (sequence, (all, &slot)) in outputs.iter_mut().zip(&slots).enumerate() {
                    let inputs = twin.seeded_inputs(sequence..sequence + 1, tokens.clone());
                    let mut prefill = Prefill::new(tokens.len());
                    let (outcome, own) =
                        self.attempt_prefill(slot, &mut prefill, tokens.len(), &slices(&inputs));
                    outcome?;
                    redone += prefill.redone();
                    all.iter_mut().zip(own).for_each(|(all, own)| all.extend(own));
                }
                continue;
            }
            let inputs = twin.seeded_inputs(0..slots.len(), tokens.clone());
            let launch = self.advance(&slots, tokens.len(), &slices(&inputs))?;
            for (index, output) in launch.iter().enumerate() {
                for (all, part) in outputs.iter_mut().zip(output.chunks(output.len() / slots.len()))
                {
                    all[index].extend_from_slice(part);
                }
            }
        }
        let results = |(outputs, slot)| Ok(Results { outputs, states: self.states(slot)? });
        let sequences =
            outputs.into_iter().zip(slots).map(results).collect::<Result<_, Error>>()?;
        Ok(Trace { schedule: schedule.clone(), sequences, redone })
    }
}

/// Borrows each tensor, as [`Rig::advance`] takes them.
pub fn slices(tensors: &[Vec<f32>]) -> Vec<&[f32]> {
    tensors.iter().map(Vec::as_slice).collect()
}
