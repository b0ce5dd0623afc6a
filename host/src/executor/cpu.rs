//! The CPU as a device: its memory and its mailbox are pieces of the arena.

use deltastep_gpu::delta::{Params, Variant};
use deltastep_gpu::simt::{CpuLaunch, WARP};

use super::plan::{ALIGN, Plan, Region};
use super::{Addresses, Launch};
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

    /// `params` must make views of the plan's pieces only.
    #[allow(unsafe_code)]
    pub fn run(self, variant: &Variant, launch: Launch, params: impl FnOnce(Addresses) -> Params) {
        let (front, back) = self.bytes.split_at_mut(self.plan.cpu_mailbox.offset as usize);
        let mailbox = back.as_mut_ptr().expose_provenance() as u64;
        let memory = mailbox + (self.plan.cpu_memory.offset - self.plan.cpu_mailbox.offset);
        let params = params(Addresses { memory, mailbox });
        let launch = CpuLaunch {
            blocks: launch.blocks,
            warps: variant.threads(&params.layout) / WARP,
            shared_bytes: variant.shared_bytes(&params.layout),
            seed: params.report.sequence,
        };
        // SAFETY: the views lie in `back`, which is aligned and borrowed exclusively.
        unsafe { variant.run_on_cpu(&params, launch, &mut front[self.plan.workspace.range()]) };
    }
}
