//! The CPU as a device: its memory and its mailbox are pieces of the arena.

use deltastep_gpu::simt::{CpuLaunch, Kernel, run_on_cpu};

use super::plan::{ALIGN, Plan, Region};
use super::{Addresses, Grid};
use crate::Memory;

/// Blocks run in turn, so their number does not affect the speed. With a few, each takes several
/// jobs through its pipeline, as on a Jetson.
pub(super) const DEFAULT_BLOCKS: u32 = 4;

/// An arena that is large enough for its plan.
pub(super) struct CpuArena<'m> {
    bytes: &'m mut [u8],
    plan: &'m Plan,
}

impl<'m> CpuArena<'m> {
    pub fn new(memory: &'m mut Memory<'_>, plan: &'m Plan) -> Self {
        let padding = memory.as_ptr().addr().wrapping_neg() % ALIGN as usize;
        Self { bytes: &mut memory[padding..], plan }
    }

    pub fn mailbox(self) -> &'m mut [u8] {
        &mut self.bytes[self.plan.cpu_mailbox.range()]
    }

    pub fn device_memory(self, region: Region) -> &'m mut [u8] {
        &mut self.bytes[self.plan.cpu_memory.range()][region.range()]
    }

    /// Where kernels find the two allocations, and what runs them. `seed` picks the order of blocks
    /// and warps.
    pub fn launcher(self, seed: u64) -> (Addresses, CpuLauncher<'m>) {
        let (front, back) = self.bytes.split_at_mut(self.plan.cpu_mailbox.offset as usize);
        let mailbox = back.as_mut_ptr().expose_provenance() as u64;
        let memory = mailbox + (self.plan.cpu_memory.offset - self.plan.cpu_mailbox.offset);
        let workspace = &mut front[self.plan.workspace.range()];
        (Addresses { memory, mailbox }, CpuLauncher { workspace, seed })
    }
}

/// While it lives, it borrows the whole arena for its kernels.
pub(super) struct CpuLauncher<'m> {
    workspace: &'m mut [u8],
    seed: u64,
}

impl CpuLauncher<'_> {
    /// # Safety
    ///
    /// Every view in `params` is a piece of the plan.
    #[allow(unsafe_code)]
    pub unsafe fn launch<K: Kernel>(&mut self, kernel: &K, grid: Grid, params: &K::Params) {
        let Grid { blocks, warps, shared_bytes, .. } = grid;
        let launch = CpuLaunch { blocks, warps, shared_bytes, seed: self.seed };
        // SAFETY: the plan's pieces are aligned, and borrowed exclusively.
        unsafe { run_on_cpu(kernel, params, launch, self.workspace) };
    }
}
