//! A launch with native bodies. It has no blocks to emulate: its work is cut into a piece or so for each
//! thread, and a stage ends when the threads return.

use super::isa::Set;
use super::tuning::PIECES_PER_THREAD;
use super::{Bodies, Body, Room};
use crate::op::{Batch, Share};
use crate::simt::{
    Block, CpuLaunch, Kernel, Table, Workers, run_on_cpu, with_standard_floats, workspace_bytes,
};

/// A kernel that the CPU can run without emulating its blocks.
pub trait NativeKernel: Kernel<Params: Sync> + Sync + Sized {
    /// Does all the work of a launch.
    fn run_natively(params: &Self::Params, threads: &mut Threads<'_>);
}

/// How a CPU runs a launch.
#[derive(Clone, Copy, Debug)]
pub struct NativeLaunch {
    /// If they are the plain ones, the launch is emulated.
    pub bodies: Bodies,
    /// The most threads that work at once.
    pub threads: u32,
    /// Its blocks.
    pub grid: CpuLaunch,
}

impl NativeLaunch {
    /// Runs a kernel that is not resident.
    ///
    /// # Safety
    ///
    /// As for [`run_on_cpu`].
    #[allow(unsafe_code)]
    pub unsafe fn run<K: NativeKernel>(
        self,
        kernel: &K,
        params: &K::Params,
        workers: &mut dyn Workers,
    ) {
        let Self { bodies, threads, grid } = self;
        let Some(set) = bodies.set() else {
            // SAFETY: the caller's contract.
            return unsafe { run_on_cpu(kernel, params, grid, workers) };
        };
        let max_pieces = if threads > 1 { grid.blocks.min(threads * PIECES_PER_THREAD) } else { 1 };
        let threads = &mut Threads { set, workers, max_pieces, grid };
        K::run_natively(params, threads);
    }
}

/// The threads of a launch. Only [`NativeLaunch::run`] makes one, whose caller vouches for the views.
pub struct Threads<'w> {
    set: Set,
    workers: &'w mut dyn Workers,
    max_pieces: u32,
    grid: CpuLaunch,
}

impl Threads<'_> {
    /// Blocks in the launch that these stand for.
    pub(crate) fn blocks(&self) -> u32 {
        self.grid.blocks
    }

    /// Calls `work` for each piece of something that would keep so many `blocks` busy, and returns when
    /// all calls have.
    pub(crate) fn share(&mut self, blocks: u32, work: &(dyn Fn(&Piece) + Sync)) {
        let (set, count, grid) = (self.set, blocks.clamp(1, self.max_pieces), self.grid);
        self.workers.run(count, &|index, workspace| {
            let block = Block::bare(grid, workspace);
            with_standard_floats(|| work(&Piece { index, count, block, set }));
        });
    }

    /// Ends the step, if this launch is its last. It commits only if all its launches were sound.
    pub(crate) fn leave(&mut self, batch: &Batch, is_sound: bool) {
        let mut workspace = [0; workspace_bytes(0, 0)];
        let block = Block::bare(CpuLaunch { warps: 1, ..self.grid }, &mut workspace);
        batch.leave(&block, 1, Table::in_copy(&batch.slots), is_sound);
    }
}

/// What one thread does of a stage at a time.
pub(crate) struct Piece {
    pub index: u32,
    pub count: u32,
    /// For the ops that have only a plain body.
    pub block: Block,
    set: Set,
}

impl Piece {
    /// Its part of an op that has the stage to itself.
    pub fn share(&self) -> Share {
        Share::of_block(self.index, Share::WHOLE.div_ceil(self.count))
    }

    pub fn perform<A>(&self, body: &impl Body<A>, argument: &A) {
        Room::lend(self.block.all_shared(), |room| self.set.perform(body, argument, room));
    }
}
