//! What the native bodies need of the CPU executor.

use super::{ALIGN, Block, CpuLaunch, WIDTH};
use crate::simt::lanes::Lanes;
use crate::simt::{Shared, Span};

impl Block {
    /// A block that is the whole of its launch and never pauses. All of `workspace` is its shared
    /// memory, with any contents, and must stay borrowed while it runs.
    pub(crate) fn bare(grid: CpuLaunch, workspace: &mut [u8]) -> Self {
        let shared_bytes = ((workspace.len() - (ALIGN - 1)) / ALIGN * ALIGN) as u32;
        let launch = CpuLaunch { blocks: 1, shared_bytes, ..grid };
        Self::new(0, launch, 0, None, workspace)
    }

    pub(crate) fn warp_count(&self) -> u32 {
        self.launch.warps
    }

    pub(crate) fn all_shared(&self) -> Shared {
        self.shared(self.launch.shared_bytes / 4)
    }
}

impl Shared {
    pub(crate) fn as_span(self) -> Span<f32> {
        Span::new(self.address, self.len.into())
    }
}

impl<T> Lanes<T> {
    pub(crate) fn into_array(self) -> [T; WIDTH] {
        self.0
    }
}
