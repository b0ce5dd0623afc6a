//! The kernel that walks a list of ops.
//!
//! The list is cut into stages. The ops of a stage are independent of each other, and a barrier
//! across the grid follows it. They share the blocks in proportion to their cost, so a block of a
//! large GPU runs only one of them.
//!
//! A block does not wait as soon as it has arrived at a barrier. It first copies the instructions of
//! the stage after next to shared memory, enters its next op, and starts to fetch that op's weights.
//! Once the barrier opens, nothing but the activations is missing.
//!
//! - `walk` leads from one op to the next, with a `ticket` for where it is.
//! - `desk` holds what ops need from the launch, and a `window` each stage's instructions.
//! - `barrier` makes blocks wait for each other, and `vigil` a resident kernel for the host.
//! - `clocks` notes the time around each op, if the host asks for that.

mod barrier;
mod clocks;
mod desk;
mod instruction;
#[cfg(not(target_arch = "nvptx64"))]
mod native;
mod ticket;
mod vigil;
mod walk;
mod window;

use core::mem::offset_of;

pub use clocks::{MAX_NOTED_BLOCKS, Note};
pub(crate) use desk::{Gate, enter};
pub use instruction::{Head, Instruction, MAX_STAGE_OPS, Operand, Portion};
pub(crate) use ticket::Ticket;
pub use vigil::{Call, Vigil};

use crate::op::{Batch, MAX_WARPS};
use crate::ops::{Entry, Image, Settings};
use crate::simt::{Block, Kernel, Span, Tensor, entry_point};
use desk::Desk;

/// The most inputs and outputs of a program, together.
pub const MAX_PORTS: usize = 32;

/// The program's own device memory, the mailbox's inputs, and then each port.
pub const BASES: usize = 2 + MAX_PORTS;

/// Ops give their first tasks to the first warps, so the last ones have the chores between stages.
/// Each of those stalls its warp for a trip to memory.
const WAITING_WARP: u32 = MAX_WARPS - 1;
const ARRIVING_WARP: u32 = WAITING_WARP - 1;
const FIRST_FETCHING_WARP: u32 = ARRIVING_WARP - 1;

/// The argument of a launch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// The instructions to run. The first is the first of a stage, or else the only one.
    pub instructions: Span<Instruction>,
    /// The barrier's word, which is zero between launches.
    pub barrier: Span<u64>,
    /// Empty, or `[instructions, MAX_NOTED_BLOCKS, Note::COUNT]`.
    pub clocks: Span<u64>,
    /// The blocks among which the ops' tasks are shared.
    pub team: Team,
    /// The stage of the first instruction.
    pub first_stage: u32,
    /// How often a block looks at the barrier before it gives up.
    pub patience: u32,
    /// Floats of shared memory for the ops.
    pub shared_len: u32,
    /// Whether a block that has no task is idle hardware, as on a GPU, and not time that could be saved.
    pub blocks_are_free: bool,
    /// How a resident kernel waits for its next step.
    pub vigil: Vigil,
    /// What the operands are relative to.
    pub bases: [Tensor; BASES],
    /// The sequences.
    pub batch: Batch,
}

/// The blocks that share a stage: those of one launch, or of several that each do a part of it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Team {
    /// The number of this launch's first block among them.
    pub first: u32,
    /// How many there are.
    pub count: u32,
}

/// The program kernel. With more than one block, its launch must be cooperative if it is resident or
/// has more than one stage.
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
        let (desk, first) = (Desk::new(block), walk::first_instruction(block));
        for warp in block.warps() {
            desk.set_up(params, warp);
            let bases = block.table(offset_of!(Params, bases), &params.bases);
            desk.window(0).fetch(block, params, bases, first, warp);
        }
        let mut ticket = if params.vigil.is_resident() { Ticket::ASLEEP } else { Ticket::START };
        loop {
            ticket = Ticket(block.apart(ticket.0, 0, walk::advance));
            if !ticket.has_op() {
                break;
            }
            ticket = Settings::run(block, ticket);
        }
    }
}

entry_point!("program", program, |block, params: &Params| Program.run(block, params));
