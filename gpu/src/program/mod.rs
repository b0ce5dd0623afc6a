//! The kernel that walks a list of ops.
//!
//! The list is cut into stages. The ops of a stage are independent of each other, and a barrier
//! across the grid follows it. They share the blocks in proportion to their cost, so a block of a
//! large GPU runs only one of them.
//!
//! A block does not wait as soon as it has arrived at a barrier. It first copies the instructions of
//! the stage after next to shared memory, enters its next op, and has the L2 cache fetch that op's
//! weights. Once the barrier opens, nothing but the activations is missing.

mod barrier;
mod desk;
mod instruction;
mod ticket;
mod window;

use core::mem::offset_of;

pub(crate) use desk::{Gate, enter};
pub use instruction::{Head, Instruction, MAX_STAGE_OPS, Operand, Portion};
pub(crate) use ticket::Ticket;

use crate::op::{Batch, MAX_WARPS};
use crate::ops::{Entry, Image};
use crate::simt::{Block, Kernel, Span, Table, Tensor, entry_point};
use barrier::Barrier;
use desk::Desk;
use window::Window;

/// The most inputs and outputs of a program, together.
pub const MAX_PORTS: usize = 32;

/// The program's own device memory, the mailbox's inputs, and then each port.
pub const BASES: usize = 2 + MAX_PORTS;

/// Ops give their first tasks to the first warps, so the last ones have the chores between stages.
/// Each of those stalls its warp for a trip to memory.
const WAITING_WARP: u32 = MAX_WARPS - 1;
const ARRIVING_WARP: u32 = WAITING_WARP - 1;
const FIRST_FETCHING_WARP: u32 = ARRIVING_WARP - MAX_STAGE_OPS;

/// The argument of a launch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// The instructions to run. The first is the first of a stage, or else the only one.
    pub instructions: Span<Instruction>,
    /// The barrier's word, which is zero between launches.
    pub barrier: Span<u64>,
    /// The stage of the first instruction.
    pub first_stage: u32,
    /// How often a block looks at the barrier before it gives up.
    pub patience: u32,
    /// Floats of shared memory for the ops.
    pub shared_len: u32,
    /// Whether a block that has no task is idle hardware, as on a GPU, and not time that could be saved.
    pub blocks_are_free: bool,
    /// What the operands are relative to.
    pub bases: [Tensor; BASES],
    /// The sequences.
    pub batch: Batch,
}

/// The program kernel. With more than one stage and one block, its launch must be cooperative.
#[derive(Clone, Copy, Debug)]
pub struct Program;

impl Program {
    /// Its entry point.
    pub const ENTRY: Entry = Entry::new("program\0", MAX_WARPS, Image::Program);

    /// Floats of shared memory that it needs beside those of its ops.
    pub const SHARED_LEN: u32 = Desk::LEN;
}

impl Kernel for Program {
    type Params = Params;

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn run(&self, block: &Block, params: &Params) {
        let (desk, barrier) = (Desk::new(block), Barrier::new(params.barrier, block));
        let (mut first, mut turn) = (block.resumes_at().unwrap_or(0), 0);
        for warp in block.phase() {
            desk.set_up(params, (warp + MAX_WARPS - ARRIVING_WARP) % MAX_WARPS);
            let bases = block.table(offset_of!(Params, bases), &params.bases);
            fetch(block, params.instructions, bases, desk.window(turn), first, warp);
        }
        let is_sound = loop {
            let mut ticket = Ticket(block.apart(first, turn, begin_stage));
            first += desk.window(turn).instruction(0).head.portion.count;
            let is_sound = loop {
                if ticket.has_op() {
                    desk.window(ticket.turn())
                        .instruction(ticket.index())
                        .head
                        .settings
                        .run(block, ticket);
                }
                let is_sound = !desk.has_stalled();
                // Shared memory is rewritten only after all warps have read it.
                block.phase().for_each(drop);
                ticket = ticket.next();
                if !ticket.has_op() {
                    break is_sound;
                }
            };
            if ticket.is_last() || !is_sound {
                break is_sound;
            }
            if block.is_warp(ARRIVING_WARP) {
                barrier.arrive();
            }
            turn += 1;
            if block.pauses_at(first) {
                return;
            }
        };
        if block.is_warp(ARRIVING_WARP) {
            barrier.leave(desk.window(turn).instruction(0).head.stage - params.first_stage);
            if !is_sound {
                params.batch.report.stall();
            }
        }
        let slots = params.batch.slots(block, offset_of!(Params, batch));
        params.batch.leave(block, MAX_WARPS, slots, is_sound);
    }
}

entry_point!("program", program, |block, params: &Params| Program.run(block, params));

/// Gives the ticket for the stage that starts at instruction `first`, and fetches the next stage.
#[inline(always)]
fn begin_stage(block: &Block, first: u32, turn: u32) -> u32 {
    let desk = Desk::new(block);
    let (params, window) = (desk.params(), desk.window(turn));
    let (head, left) = (&window.instruction(0).head, params.instructions.len() - first);
    let (count, barrier) = (head.portion.count.min(left), head.stage - params.first_stage);
    let ticket = Ticket::new(window.ops_with_tasks(count), turn, count == left, barrier);
    for warp in block.warps() {
        let bases = Table::in_copy(&params.bases);
        fetch(block, params.instructions, bases, desk.window(turn + 1), first + count, warp);
    }
    if !ticket.has_op() {
        // Even so it must not arrive at the next barrier before this one has opened.
        desk.gate(ticket).pass();
    }
    ticket.0
}

/// A warp's part in filling a window with the instructions from `first` on. Those past the end of the
/// stage come too, as its length is in the first, and the L2 cache fetches as many again.
#[inline(always)]
fn fetch(
    block: &Block,
    all: Span<Instruction>,
    bases: Table<Tensor>,
    window: Window,
    first: u32,
    warp: u32,
) {
    let index = warp.wrapping_sub(FIRST_FETCHING_WARP);
    if index < MAX_STAGE_OPS && first + index < all.len() {
        all.part((first + index + MAX_STAGE_OPS).min(all.len() - 1), 1).prefetch();
        window.fill(block, all.part(first + index, 1), bases, index);
    }
}
