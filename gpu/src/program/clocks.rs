//! What a profiled launch notes: when each block entered each op, started it and ended it.

use super::desk::Desk;
use super::{Ticket, WAITING_WARP};
use crate::simt::{Block, lane};

/// Blocks from this number on note nothing. No GPU has so many SMs.
pub const MAX_NOTED_BLOCKS: u32 = 256;

/// The words that one block notes for one instruction. All but the last are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub enum Note {
    /// It has left the op before, and may fetch weights.
    Entered,
    /// The barrier has opened.
    Started,
    /// It has done its share.
    Ended,
    /// The sequence number of the step, which tells these notes from older ones.
    Step,
}

impl Note {
    /// How many there are.
    pub const COUNT: u32 = 4;
}

/// Notes that the block enters the ticket's op. Without a barrier, that is also its start.
#[inline(always)]
pub(super) fn note_entry(block: &Block, desk: Desk, ticket: Ticket) {
    if is_noted(block, desk) {
        let now_ns = block.now_ns();
        write(block, desk, ticket, Note::Entered, now_ns);
        write(block, desk, ticket, Note::Started, now_ns);
        write(block, desk, ticket, Note::Step, desk.params().batch.report.sequence);
    }
}

/// Notes the time, if the ticket has an op. Before the first, other warps are still copying the argument.
#[inline(always)]
pub(super) fn note(block: &Block, desk: Desk, ticket: Ticket, what: Note) {
    if ticket.has_op() && is_noted(block, desk) {
        write(block, desk, ticket, what, block.now_ns());
    }
}

#[inline(always)]
fn is_noted(block: &Block, desk: Desk) -> bool {
    block.is_warp(WAITING_WARP)
        && desk.params().clocks.len() != 0
        && block.index() < MAX_NOTED_BLOCKS
}

#[inline(always)]
fn write(block: &Block, desk: Desk, ticket: Ticket, what: Note, value: u64) {
    let number = desk.window(ticket.turn()).instruction(ticket.index()).number;
    let place = (number * MAX_NOTED_BLOCKS + block.index()) * Note::COUNT + what as u32;
    let halves = lane().equals(0).select_bits(value as u32, (value >> 32) as u32);
    desk.params().clocks.part(place, 1).cast::<u32>().put(lane(), halves);
}
