//! The kernel that walks a list of ops.
//!
//! The list is cut into stages. The ops of a stage are independent of each other, and a barrier
//! across the grid follows it. They share the blocks in proportion to their cost, so a block of a
//! large GPU runs only one of them.
//!
//! Between two stages, one warp of each block waits at the barrier. Meanwhile the others have the L2
//! cache fetch the weights of the stage ahead, and copy the instructions of the one after that to
//! shared memory. Once the barrier opens, nothing but the activations is missing.

mod barrier;
mod instruction;
mod window;

use core::mem::offset_of;

pub use instruction::{Instruction, MAX_STAGE_OPS, Operand, Portion};

use crate::op::{Batch, Context, MAX_WARPS, Operands};
use crate::ops::{Entry, Image};
use crate::simt::{Block, Kernel, Shared, Span, Tensor, entry_point};
use barrier::Barrier;
use window::Window;

/// The most inputs and outputs of a program, together.
pub const MAX_PORTS: usize = 32;

/// The program's own device memory, the mailbox's inputs, and then each port.
pub const BASES: usize = 2 + MAX_PORTS;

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
    pub const ENTRY: Entry = Entry::new("program\0", MAX_WARPS, Image::Forward);

    /// Floats of shared memory that it needs beside those of its ops: two windows, and a flag.
    pub const SHARED_LEN: u32 = 2 * Window::LEN + 4;
}

impl Kernel for Program {
    type Params = Params;

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn run(&self, block: &Block, params: &Params) {
        let shared = block.shared(Self::SHARED_LEN + params.shared_len);
        let walk = Walk { block, params, shared, barrier: Barrier::new(params.barrier, block) };
        let (mut first, mut turn) = (block.resumes_at().unwrap_or(0), 0);
        for warp in block.phase() {
            walk.window(turn).fill(block, params.instructions, first, warp);
        }
        let (barriers, is_sound) = loop {
            let window = walk.window(turn);
            let Instruction { portion, stage, .. } = window.instruction(0);
            let count = portion.count.min(params.instructions.len() - first);
            let barriers = stage - params.first_stage;
            let is_last = first + count == params.instructions.len();
            let flag = shared.part(2 * Window::LEN, 1);
            for warp in block.phase() {
                if let Some(warp) = warp.checked_sub(1) {
                    walk.prefetch(window, count, warp);
                    walk.window(turn + 1).fill(block, params.instructions, first + count, warp);
                } else {
                    let is_open = walk.barrier.wait(barriers, is_last, params.patience);
                    flag.set(0, if is_open { 1.0 } else { 0.0 });
                }
            }
            if flag.get(0) != 1.0 {
                break (barriers, false);
            }
            walk.run(window, count);
            if is_last {
                break (barriers, true);
            }
            if block.is_leader() {
                walk.barrier.arrive();
            }
            (first, turn) = (first + count, turn + 1);
            if block.pauses_at(first) {
                return;
            }
        };
        if block.is_leader() {
            walk.barrier.leave(barriers);
            if !is_sound {
                params.batch.report.stall();
            }
        }
        params.batch.leave(block, MAX_WARPS, walk.slots(), is_sound);
    }
}

entry_point!("program", program, |block, params: &Params| Program.run(block, params));

/// One block's way through the list.
struct Walk<'w> {
    block: &'w Block,
    params: &'w Params,
    shared: Shared,
    barrier: Barrier,
}

impl Walk<'_> {
    #[inline(always)]
    fn window(&self, turn: u32) -> Window {
        Window::new(self.shared.part(turn % 2 * Window::LEN, Window::LEN))
    }

    #[inline(always)]
    fn slots(&self) -> crate::simt::Table<u16> {
        self.params.batch.slots(self.block, offset_of!(Params, batch))
    }

    /// `warp` is one of all warps but the one that waits.
    #[inline(always)]
    fn prefetch(&self, window: Window, count: u32, warp: u32) {
        for index in 0..count {
            let cx = self.context(&window, index);
            if !cx.share.is_empty() {
                window.instruction(index).settings.prefetch(&cx, warp, MAX_WARPS - 1);
            }
        }
    }

    #[inline(always)]
    fn run(&self, window: Window, count: u32) {
        for index in 0..count {
            let cx = self.context(&window, index);
            if !cx.share.is_empty() {
                window.instruction(index).settings.run(&cx);
            }
        }
        // A block without tasks has passed no barrier, and its other warps may still be reading.
        self.block.phase().for_each(drop);
    }

    #[inline(always)]
    fn context<'c>(&'c self, window: &'c Window, index: u32) -> Context<'c> {
        let bases = self.block.table(offset_of!(Params, bases), &self.params.bases);
        Context {
            block: self.block,
            warps: MAX_WARPS,
            share: window.share(index),
            shared: self.shared.after(Program::SHARED_LEN),
            batch: &self.params.batch,
            slots: self.slots(),
            operands: Operands::Relative(&window.instruction(index).operands, bases),
        }
    }
}
