//! The CPU as a device: its memory and its mailbox are pieces of the arena.

use deltastep_gpu::native::{Bodies, NativeKernel, NativeLaunch};
use deltastep_gpu::simt::CpuLaunch;

use super::plan::{ALIGN, Plan, Region};
use super::threads::Team;
use super::{Addresses, Grid};
use crate::deadline::now_ns;
use crate::{Memory, Threads, bytes};

/// Blocks for each thread, with the plain bodies. With a few, each takes several jobs through its
/// pipeline, as on a Jetson, and a thread that is held up leaves some of its blocks to the others.
pub(super) const BLOCKS_PER_THREAD: u32 = 4;

/// An arena that is large enough for its plan.
pub(super) struct CpuArena<'m> {
    bytes: &'m mut [u8],
    plan: &'m Plan,
}

impl<'m> CpuArena<'m> {
    pub fn new(memory: &'m mut Memory<'_>, plan: &'m Plan) -> Self {
        let padding = memory.as_ptr().addr().wrapping_neg() % ALIGN as usize;
        Self { bytes: memory.get_mut(padding..).unwrap_or_default(), plan }
    }

    pub fn mailbox(self) -> &'m mut [u8] {
        self.plan.cpu_mailbox.of_mut(self.bytes)
    }

    pub fn device_memory(self, region: Region) -> &'m mut [u8] {
        region.of_mut(self.plan.cpu_memory.of_mut(self.bytes))
    }

    /// Copies device memory to other device memory, from offset `to` on.
    pub fn duplicate(self, from: Region, to: u64) {
        let (memory, upper) = (self.plan.cpu_memory.of_mut(self.bytes), from.offset.max(to));
        let (low, high) = memory.split_at_mut_checked(upper as usize).unwrap_or_default();
        let in_high = Region::first(from.bytes);
        if to == upper {
            bytes::copy(in_high.of_mut(high), from.of(low));
        } else {
            bytes::copy(Region { offset: to, ..from }.of_mut(low), in_high.of(high));
        }
    }

    /// Where kernels find the two allocations, and what runs them. `seed` picks the order of blocks
    /// and warps.
    pub fn launcher(
        self,
        threads: Option<&'m dyn Threads>,
        bodies: Bodies,
        seed: u64,
    ) -> (Addresses, CpuLauncher<'m>) {
        let split = self.bytes.split_at_mut_checked(self.plan.cpu_mailbox.offset as usize);
        let (front, back) = split.unwrap_or_default();
        let mailbox = back.as_mut_ptr().expose_provenance() as u64;
        let memory = mailbox + (self.plan.cpu_memory.offset - self.plan.cpu_mailbox.offset);
        let workspaces = self.plan.workspaces.of_mut(front);
        let team = Team::new(threads, workspaces, self.plan.capacity.threads);
        (Addresses { memory, mailbox }, CpuLauncher { team, bodies, seed })
    }
}

/// While it lives, it borrows the whole arena for its kernels.
pub(super) struct CpuLauncher<'m> {
    pub team: Team<'m>,
    bodies: Bodies,
    seed: u64,
}

/// [`launch`] for one type of kernel. Steps reach the CPU executor only through such a pointer, so a
/// linker can show that those on a GPU have none of its checks, which panic.
pub(super) type Launch = unsafe fn(&mut CpuLauncher<'_>, *const (), Grid, *const ());

/// # Safety
///
/// `kernel` is a `K`, and `params` its argument, whose every view is a piece of the plan.
#[allow(unsafe_code)]
pub(super) unsafe fn launch<K: NativeKernel>(
    cpu: &mut CpuLauncher<'_>,
    kernel: *const (),
    Grid { blocks, warps, shared_bytes, .. }: Grid,
    params: *const (),
) {
    let grid = CpuLaunch { blocks, warps, shared_bytes, seed: cpu.seed, now_ns };
    let launch = NativeLaunch { bodies: cpu.bodies, threads: cpu.team.size(), grid };
    // SAFETY: the caller's contract. The plan's pieces are aligned, and borrowed exclusively.
    unsafe { launch.run(&*kernel.cast::<K>(), &*params.cast(), &mut cpu.team) };
}
