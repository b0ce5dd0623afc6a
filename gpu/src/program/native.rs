//! The CPU's walk through the list: one call of the threads for each stage, and no barrier.

use super::instruction::fraction;
use super::{Head, Instruction, MAX_NOTED_BLOCKS, Note, Params, Program};
use crate::native::{NativeKernel, Piece, Threads};
use crate::op::Share;
use crate::simt::Span;

impl NativeKernel for Program {
    fn run_natively(params: &Params, threads: &mut Threads<'_>) {
        let (all, blocks, mut first) = (as_slice(&params.instructions), threads.blocks(), 0);
        while first < all.len() {
            // No thread waits here, but a limit of zero must stall a step on any device.
            if params.patience == 0 && first > 0 && blocks > 1 {
                params.batch.report.stall();
                return threads.leave(&params.batch, false);
            }
            let end = all.len().min(first + all[first].head.portion.count as usize);
            let busy = all[first..end].iter().map(|op| op.head.settings.busy_blocks(&params.batch));
            threads.share(busy.sum(), &|piece| {
                let edges =
                    [piece.index, piece.index + 1].map(|at| edge(params, blocks, at, piece.count));
                (first..end).for_each(|number| run(params, number, &all[number], piece, edges));
            });
            first = end;
        }
        threads.leave(&params.batch, true);
    }
}

/// Where in its stage a piece starts, from 0 to 1. The launch has so many `blocks` of the stage's team.
fn edge(params: &Params, blocks: u32, piece: u32, pieces: u32) -> f32 {
    let (team, pieces) = (params.team, f64::from(pieces));
    let before = f64::from(team.first) * pieces + f64::from(piece * blocks);
    (before / (f64::from(team.count) * pieces)) as f32
}

/// Runs what lies between a piece's `edges` of an instruction.
fn run(params: &Params, number: usize, instruction: &Instruction, piece: &Piece, edges: [f32; 2]) {
    let Instruction { head: Head { portion, settings, .. }, operands } = instruction;
    let [from, to] = edges.map(|edge| fraction(edge, portion.from, portion.to));
    if from == to {
        return;
    }
    let is_noted = params.clocks.len() != 0 && piece.index < MAX_NOTED_BLOCKS;
    let started_ns = is_noted.then(|| piece.block.now_ns());
    let operands = operands.map(|it| it.link(params.bases[usize::from(it.base)]));
    piece.run_op(settings, &operands, &params.batch, Share { from, to });
    if let Some(started_ns) = started_ns {
        // A thread gets a piece only once the stage before has ended, so it never waits.
        let first = (number as u32 * MAX_NOTED_BLOCKS + piece.index) * Note::COUNT;
        let note = |what: Note, value| params.clocks.announce(first + what as u32, value);
        note(Note::Entered, started_ns);
        note(Note::Started, started_ns);
        note(Note::Ended, piece.block.now_ns());
        note(Note::Step, params.batch.report.sequence);
    }
}

#[allow(unsafe_code)]
fn as_slice(instructions: &Span<Instruction>) -> &[Instruction] {
    let first = core::ptr::with_exposed_provenance(instructions.address() as usize);
    // SAFETY: the launch's caller vouches for the view, and no op writes to the list.
    unsafe { core::slice::from_raw_parts(first, instructions.len() as usize) }
}
