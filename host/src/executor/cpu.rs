//! The CPU as a device: its memory and its mailbox are pieces of the arena.

use deltastep_gpu::simt::{CpuLaunch, Kernel, run_on_cpu};

use super::plan::{ALIGN, Plan, Region};
use super::threads::Team;
use super::{Addresses, Grid};
use crate::{Memory, Threads};

/// Blocks for each thread. With a few, each takes several jobs through its pipeline, as on a
/// Jetson, and a thread that is held up leaves some of its blocks to the others.
pub(super) const BLOCKS_PER_THREAD: u32 = 4;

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
    pub fn launcher(
        self,
        threads: Option<&'m dyn Threads>,
        seed: u64,
    ) -> (Addresses, CpuLauncher<'m>) {
        let (front, back) = self.bytes.split_at_mut(self.plan.cpu_mailbox.offset as usize);
        let mailbox = back.as_mut_ptr().expose_provenance() as u64;
        let memory = mailbox + (self.plan.cpu_memory.offset - self.plan.cpu_mailbox.offset);
        let workspaces = &mut front[self.plan.workspaces.range()];
        let team = Team::new(threads, workspaces, self.plan.capacity.threads);
        (Addresses { memory, mailbox }, CpuLauncher { team, seed })
    }
}

/// While it lives, it borrows the whole arena for its kernels.
pub(super) struct CpuLauncher<'m> {
    pub team: Team<'m>,
    seed: u64,
}

impl CpuLauncher<'_> {
    /// # Safety
    ///
    /// Every view in `params` is a piece of the plan.
    #[allow(unsafe_code)]
    pub unsafe fn launch<K: Kernel<Params: Sync> + Sync>(
        &mut self,
        kernel: &K,
        grid: Grid,
        params: &K::Params,
    ) {
        let Grid { blocks, warps, shared_bytes, .. } = grid;
        let launch = CpuLaunch { blocks, warps, shared_bytes, seed: self.seed };
        // SAFETY: the plan's pieces are aligned, and borrowed exclusively.
        unsafe { run_on_cpu(kernel, params, launch, &mut self.team) };
    }
}
