//! A random program as plain data, which can be built whole or op by op.

use std::ops::Range;

use deltastep::{Device, Dtype};
use deltastep_check::{DTYPES, Rig, Room, Rows, Twin, slices};
use deltastep_reference::Rng;
use deltastep_tests::shapes::pick;

use super::menu::{MAX_WIDTH, MENU, Op};
use super::{CAPACITY, SLOTS, TOKENS};

const STEPS: usize = 24;
const ROWS: usize = SLOTS.len() * TOKENS;

pub struct Script {
    buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
}

struct Buffer {
    role: Role,
    dtype: Dtype,
    /// For each column, whether an op may read it by now.
    is_written: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Input,
    Output,
    Scratch,
}

pub struct Step {
    /// Its place in the menu.
    pub kind: usize,
    op: Op,
    /// Of its weights.
    seed: u64,
    pub reads: Vec<Slice>,
    pub output: Slice,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Slice {
    buffer: usize,
    columns: Range<usize>,
}

/// The outputs of a program, and each of its states in all slots.
pub struct Outcome {
    pub outputs: Vec<Vec<f32>>,
    pub states: Vec<Vec<f32>>,
    /// The stages that it took, in all its launches.
    pub stages: usize,
}

impl Outcome {
    /// Of one step.
    pub fn of(rig: &mut Rig<'_>, inputs: &[&[f32]]) -> Self {
        let outputs = rig.advance(&SLOTS, TOKENS, inputs).unwrap();
        let [first, second] = SLOTS.map(|slot| rig.states(slot).unwrap());
        Self {
            outputs,
            states: first.into_iter().zip(second).map(|(a, b)| [a, b].concat()).collect(),
            stages: rig.barriers() + 1,
        }
    }
}

impl Script {
    pub fn seeded(rng: &mut Rng) -> Self {
        let input = |dtype| Buffer { role: Role::Input, dtype, is_written: vec![true; MAX_WIDTH] };
        let mut script = Self { buffers: DTYPES.map(input).into(), steps: Vec::new() };
        for number in 1..=STEPS {
            let kind = rng.below(MENU.len());
            let op = MENU[kind](script.recent_width(rng), rng);
            let reads: Vec<_> = op.reads.iter().map(|&width| script.source(width, rng)).collect();
            let output = match number % 4 {
                0 => script.declare(Role::Output, op.width, 0, rng),
                _ => script.destination(&op, &reads, rng),
            };
            script.buffers[output.buffer].is_written[output.columns.clone()].fill(true);
            script.steps.push(Step { kind, op, seed: rng.next_u64(), reads, output });
        }
        script
    }

    /// One program of all the ops.
    pub fn whole(&self) -> Twin {
        let mut t = Twin::new();
        let declare = |Buffer { role, dtype, is_written }: &Buffer| match role {
            Role::Input => t.input(is_written.len(), *dtype),
            Role::Output => t.output(is_written.len(), *dtype),
            Role::Scratch => t.scratch(is_written.len(), *dtype),
        };
        let buffers: Vec<Rows> = self.buffers.iter().map(declare).collect();
        let rows = |it: &Slice| buffers[it.buffer].slice(it.columns.start, it.columns.len());
        for step in &self.steps {
            let reads: Vec<_> = step.reads.iter().map(rows).collect();
            (step.op.add)(&mut t, &mut Rng::new(step.seed), &reads, rows(&step.output));
        }
        t
    }

    /// Runs each op as a program of its own on the CPU, and keeps the buffers here.
    pub fn one_at_a_time(&self, inputs: &[Vec<f32>]) -> Outcome {
        let unwritten = |buffer: &Buffer| vec![f32::NAN; ROWS * buffer.is_written.len()];
        let mut memory = inputs.to_vec();
        memory.extend(self.buffers[inputs.len()..].iter().map(unwritten));
        let (cpu, mut states, mut stages) = (Device::cpu(), Vec::new(), 0);
        for Step { op, seed, reads, output, .. } in &self.steps {
            let (mut t, dtype) = (Twin::new(), |it: &Slice| self.buffers[it.buffer].dtype);
            let ports: Vec<_> =
                reads.iter().map(|it| t.input(it.columns.len(), dtype(it))).collect();
            let port = t.output(op.width, dtype(output));
            (op.add)(&mut t, &mut Rng::new(*seed), &ports, port);

            let gather = |it: &Slice| self.places(it).map(|at| memory[it.buffer][at]).collect();
            let inputs: Vec<Vec<f32>> = reads.iter().map(gather).collect();
            let room = &mut Room::default();
            let own = Outcome::of(&mut t.start(&cpu, CAPACITY, room).unwrap(), &slices(&inputs));
            self.places(output)
                .zip(&own.outputs[0])
                .for_each(|(at, &x)| memory[output.buffer][at] = x);
            states.extend(own.states);
            stages += own.stages;
        }
        let buffers = memory.into_iter().zip(&self.buffers);
        let outputs = buffers.filter(|(_, it)| it.role == Role::Output).map(|(values, _)| values);
        Outcome { outputs: outputs.collect(), states, stages }
    }

    /// One row of all scratch buffers, if none shared its memory.
    pub fn scratch_row_bytes(&self) -> usize {
        let scratch = self.buffers.iter().filter(|buffer| buffer.role == Role::Scratch);
        scratch.map(|buffer| buffer.is_written.len() * buffer.dtype.bytes()).sum()
    }

    /// Where each element of a slice lies in its buffer.
    fn places(&self, slice: &Slice) -> impl Iterator<Item = usize> + use<> {
        let (width, columns) = (self.buffers[slice.buffer].is_written.len(), slice.columns.clone());
        (0..ROWS).flat_map(move |row| columns.clone().map(move |column| row * width + column))
    }

    /// One of the last few outputs.
    fn recent(&self, rng: &mut Rng) -> Option<&Slice> {
        self.steps.iter().rev().nth(rng.below(4)).map(|step| &step.output)
    }

    /// A width that often lets an op read all that a recent one wrote.
    fn recent_width(&self, rng: &mut Rng) -> usize {
        let any = 1 + rng.below(MAX_WIDTH);
        self.recent(rng).filter(|_| rng.below(4) > 0).map_or(any, |it| it.columns.len())
    }

    /// Written columns, mostly of a recent output's buffer. They may span what several ops wrote.
    fn source(&self, width: usize, rng: &mut Rng) -> Slice {
        let recent: Vec<_> = (0..4).filter_map(|_| self.recent(rng)).map(|it| it.buffer).collect();
        let candidates = recent.into_iter().chain([rng.below(self.buffers.len()), rng.below(3)]);
        let is_written =
            |it: &Slice| !self.buffers[it.buffer].is_written[it.columns.clone()].contains(&false);
        candidates.filter_map(|buffer| self.slice(buffer, width, is_written, rng)).next().unwrap()
    }

    /// In place, over columns that earlier ops may have read or written, or in new scratch.
    fn destination(&mut self, op: &Op, reads: &[Slice], rng: &mut Rng) -> Slice {
        let overlaps = |it: &Slice| {
            let meets = |a: &Range<usize>, b: &Range<usize>| a.start < b.end && b.start < a.end;
            reads
                .iter()
                .filter(|read| read.buffer == it.buffer && meets(&read.columns, &it.columns))
                .count()
        };
        let old = match rng.below(3) {
            0 => op.in_place.map(|read| reads[read].clone()).filter(|it| overlaps(it) == 1),
            1 => self.slice(rng.below(self.buffers.len()), op.width, |it| overlaps(it) == 0, rng),
            _ => None,
        };
        let old = old.filter(|it| self.buffers[it.buffer].role != Role::Input);
        old.unwrap_or_else(|| self.declare(Role::Scratch, op.width, pick(&[0, 0, 3, 64], rng), rng))
    }

    /// Some `width` columns of a buffer that are `fit`.
    fn slice(
        &self,
        buffer: usize,
        width: usize,
        is_fit: impl Fn(&Slice) -> bool,
        rng: &mut Rng,
    ) -> Option<Slice> {
        // Ops have quicker paths for aligned columns, which would be too rare by chance.
        let starts = (0..=self.buffers[buffer].is_written.len().checked_sub(width)?)
            .step_by(pick(&[1, 4], rng));
        let slices = starts.map(|start| Slice { buffer, columns: start..start + width });
        let fit: Vec<_> = slices.filter(is_fit).collect();
        fit.get(rng.below(fit.len())).cloned()
    }

    /// `width` columns of a new buffer that has `spare` more.
    fn declare(&mut self, role: Role, width: usize, spare: usize, rng: &mut Rng) -> Slice {
        let is_written = vec![false; width + spare];
        self.buffers.push(Buffer { role, dtype: pick(&DTYPES, rng), is_written });
        self.slice(self.buffers.len() - 1, width, |_| true, rng).unwrap()
    }
}
