//! The step's entry points, and the constants that tune them.
//!
//! All variants run the same source and give the same bits. A tuned one knows the size of a head,
//! the number of taps and that tensors are aligned, so that its loops unroll and its masks vanish.

use core::ffi::CStr;

use super::job::Jobs;
use super::stage::Stage;
use super::{DEPTH, Layout, MAX_KEY_DIM, MAX_VALUE_DIM, Params, VECTOR_WARPS};
use crate::simt::{Block, Kernel, WARP, entry_point, perform};

/// One entry point.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    /// Its name in the PTX.
    pub name: &'static CStr,
    /// Blocks that must fit on an SM, which caps the registers of a thread.
    pub blocks_per_sm: u32,
    /// K and V, or 0 for any.
    head_dim: u32,
    max_state_warps: u32,
    /// Tiles that each state warp has in flight.
    pub(super) landings: u32,
}

impl Variant {
    /// A whole head of 64 KiB is in flight. A warp for each tile would be as quick for one job, but
    /// in a long run they crowd out the warps that prepare the next.
    pub(super) const HEAD_128: Self = Self {
        name: c"delta_step_128",
        blocks_per_sm: 1,
        head_dim: 128,
        max_state_warps: 8,
        landings: 2,
    };

    /// A head is only 16 KiB, so two blocks share an SM.
    const HEAD_64: Self = Self {
        name: c"delta_step_64",
        blocks_per_sm: 2,
        head_dim: 64,
        max_state_warps: 4,
        landings: 2,
    };

    /// For any shape and alignment. Twelve warps leave a thread the registers for K = 256 and for
    /// eight taps, and the tiles of six fit beside the stages in a Xavier's shared memory.
    pub const GENERAL: Self = Self {
        name: c"delta_step_any",
        blocks_per_sm: 1,
        head_dim: 0,
        max_state_warps: 6,
        landings: 1,
    };

    /// Every entry point.
    pub const ALL: [Self; 3] = [Self::HEAD_128, Self::HEAD_64, Self::GENERAL];

    /// The taps of the tuned variants. A layer with fewer runs on them with zeros for the rest.
    pub const TUNED_TAPS: u32 = 4;

    /// The best entry point for a layout, if its tensors are [aligned](Params::is_aligned).
    #[inline]
    pub const fn of(layout: &Layout) -> Self {
        match (layout.key_dim, layout.value_dim, layout.taps) {
            (128, 128, Self::TUNED_TAPS) => Self::HEAD_128,
            (64, 64, Self::TUNED_TAPS) => Self::HEAD_64,
            _ => Self::GENERAL,
        }
    }

    /// Whether it is specialised.
    #[inline(always)]
    pub const fn is_tuned(&self) -> bool {
        self.head_dim != 0
    }

    /// The most threads that a block is launched with.
    #[inline]
    pub const fn max_threads(&self) -> u32 {
        (VECTOR_WARPS + self.max_state_warps) * WARP
    }

    /// Threads in a block.
    #[inline]
    pub const fn threads(&self, layout: &Layout) -> u32 {
        (VECTOR_WARPS + self.state_warps(layout)) * WARP
    }

    /// The most shared memory that a block is launched with.
    #[inline]
    pub const fn max_shared_bytes(&self) -> u32 {
        let (key_dim, value_dim) = (MAX_KEY_DIM, MAX_VALUE_DIM);
        let largest = Layout { key_heads: 1, value_heads: 1, key_dim, value_dim, taps: 1 };
        self.shared_bytes(&self.specialise(largest))
    }

    /// Shared memory of a block.
    #[inline(always)]
    pub const fn shared_bytes(&self, layout: &Layout) -> u32 {
        let landings = self.state_warps(layout) * self.landings;
        4 * (DEPTH * Stage::len(layout) + landings * layout.tile_len())
    }

    #[inline(always)]
    pub(super) const fn state_warps(&self, layout: &Layout) -> u32 {
        if layout.tiles() < self.max_state_warps { layout.tiles() } else { self.max_state_warps }
    }

    /// The same layout, with constants for what the variant knows.
    #[inline(always)]
    pub(super) const fn specialise(&self, layout: Layout) -> Layout {
        let (key_dim, value_dim, taps) = (self.head_dim, self.head_dim, Self::TUNED_TAPS);
        if self.is_tuned() { Layout { key_dim, value_dim, taps, ..layout } } else { layout }
    }

    /// What a block keeps between phases on the CPU executor.
    #[cfg(not(target_arch = "nvptx64"))]
    pub const fn register_bytes(&self, layout: &Layout) -> usize {
        super::register_bytes(self.state_warps(layout))
    }
}

/// On the GPU the variant is a constant. On the CPU one copy of the code serves all of them.
impl Kernel for Variant {
    type Params = Params;

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn run(&self, block: &Block, params: &Params) {
        perform(&Jobs::new(block, params, *self), block);
    }
}

entry_point!("delta_step", delta_step_128, |block, params: &Params| {
    Variant::HEAD_128.run(block, params)
});
entry_point!("delta_step", delta_step_64, |block, params: &Params| {
    Variant::HEAD_64.run(block, params)
});
entry_point!("delta_step", delta_step_any, |block, params: &Params| {
    Variant::GENERAL.run(block, params)
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_variant_fits_the_shared_memory_of_a_xavier() {
        assert!(Variant::ALL.iter().all(|variant| variant.max_shared_bytes() <= 96 << 10));
    }
}
