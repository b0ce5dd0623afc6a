//! From the end of one op to the start of the next: across barriers, stages in which the block has no
//! task, and in a resident kernel from one step to the next.

use super::barrier::Barrier;
use super::clocks::{Note, note, note_entry};
use super::desk::Desk;
use super::{ARRIVING_WARP, Ticket, WAITING_WARP};
use crate::op::MAX_WARPS;
use crate::simt::{Block, Table};

/// The CPU executor pauses a block wherever it would wait for another: at the first instruction of a
/// stage, and at these two points.
const LISTENS: u32 = u32::MAX - 1;
const FOLLOWS: u32 = u32::MAX - 2;

/// The instruction at which the block starts or resumes.
#[inline(always)]
pub(super) fn first_instruction(block: &Block) -> u32 {
    block.resumes_at().filter(|&point| point < FOLLOWS).unwrap_or(0)
}

/// Gives the ticket of the block's next op, or one without any if the block is to return.
#[inline(always)]
pub(super) fn advance(block: &Block, ticket: u32, _: u32) -> u32 {
    let desk = Desk::new(block);
    note(block, desk, Ticket(ticket), Note::Ended);
    let mut ticket = Ticket(ticket).next();
    let turn = loop {
        // Even a block without a task must not arrive at a barrier before the last one has opened.
        // And shared memory is rewritten only after all warps have read it.
        desk.end_turn(ticket);
        if ticket.has_op() {
            ticket = ticket.without_barrier();
            break ticket.turn();
        }
        let turn = if ticket == Ticket::START {
            0
        } else if ticket.is_last() || desk.has_stalled(ticket) {
            if !block.apart(ticket.0, 0, between_steps) {
                return Ticket::END.0;
            }
            0
        } else {
            if block.is_warp(ARRIVING_WARP) {
                Barrier::new(desk.params().barrier, block).arrive();
            }
            if block.pauses_at(desk.window(ticket.turn() ^ 1).instruction(0).number) {
                return Ticket::END.0;
            }
            ticket.turn() ^ 1
        };
        ticket = begin_stage(block, desk, turn);
        if ticket.has_op() {
            break turn;
        }
    };
    note_entry(block, desk, ticket);
    ticket.with_kind(desk.window(turn).instruction(ticket.index()).head.settings.kind()).0
}

/// Gives the ticket for the stage in window `turn`, and fetches the next stage to the other.
#[inline(always)]
fn begin_stage(block: &Block, desk: Desk, turn: u32) -> Ticket {
    let (params, window) = (desk.params(), desk.window(turn));
    let first = window.instruction(0);
    let left = params.instructions.len() - first.number;
    let count = u32::from(first.head.portion.count).min(left);
    let has_barrier = first.head.stage != params.first_stage;
    let ticket = Ticket::new(window.ops_with_tasks(count), turn, count == left, has_barrier);
    for warp in block.warps() {
        let bases = Table::in_copy(&params.bases);
        desk.window(turn ^ 1).fetch(block, params, bases, first.number + count, warp);
    }
    ticket
}

/// Ends the step, if one has run. Then says whether another is to follow, and readies it in window 0.
#[inline(always)]
fn between_steps(block: &Block, ticket: u32, _: u32) -> bool {
    let (desk, ticket) = (Desk::new(block), Ticket(ticket));
    if ticket != Ticket::ASLEEP {
        end_step(block, desk, ticket);
        if !desk.params().vigil.is_resident() || block.pauses_at(LISTENS) {
            return false;
        }
        block.phase().for_each(drop);
    }
    await_call(block, desk)
}

#[inline(always)]
fn end_step(block: &Block, desk: Desk, ticket: Ticket) {
    let (params, is_sound) = (desk.params(), !desk.has_stalled(ticket));
    if block.is_warp(ARRIVING_WARP) {
        let arrivals = desk.barrier_number(ticket);
        Barrier::new(params.barrier, block).leave(arrivals);
        if !is_sound {
            params.batch.report.stall();
        }
    }
    params.batch.leave(block, MAX_WARPS, Table::in_copy(&params.batch.slots), is_sound);
}

/// Says whether the host has called for a step.
#[inline(always)]
fn await_call(block: &Block, desk: Desk) -> bool {
    let (vigil, is_leader) = (desk.params().vigil, block.index() == 0);
    if let Some(point) = block.resumes_at() {
        // A block that resumes has lost its shared memory.
        let call = vigil.last_call();
        desk.adopt(call);
        if point != LISTENS {
            return !call.has_left();
        }
    }
    for warp in block.phase() {
        let params = desk.params();
        desk.window(0).fetch(block, params, Table::in_copy(&params.bases), 0, warp);
        if warp == WAITING_WARP {
            let last = vigil.call_of(params.batch.report.sequence);
            let call = is_leader.then(|| vigil.listen(block, last));
            if !block.pauses_at(FOLLOWS) {
                desk.adopt(call.unwrap_or_else(|| vigil.follow(last)));
            }
        }
    }
    !block.pauses_at(FOLLOWS) && !desk.has_left()
}
