//! The step's entry points, and every tuning constant.
//!
//! All variants run the same source. A tuned one knows the size of a head, so that its loops unroll
//! and its masks vanish. The choice follows from the shape alone.

use core::ffi::CStr;

use super::stage::Stage;
use super::{DEPTH, Layout, Params, VECTOR_WARPS, run};
use crate::simt::{Block, Kernel, WARP, entry_point};
#[cfg(not(target_arch = "nvptx64"))]
use crate::simt::{CpuLaunch, run_on_cpu, workspace_bytes};

/// One entry point.
///
/// - `DIM` is K and V, or 0 for any.
/// - `GROUPS` groups of 64 rows cover K.
/// - A state warp holds `TILES` tiles at a time, in 16·`GROUPS`·`TILES` registers of each lane.
/// - `TAPS` is the most taps.
/// - `WARPS` is the most state warps.
/// - `BLOCKS` blocks must fit on an SM.
struct Step<
    const DIM: u32,
    const GROUPS: usize,
    const TILES: usize,
    const TAPS: usize,
    const WARPS: u32,
    const BLOCKS: u32,
>;

/// A whole head, 64 KiB, is in flight at once.
type Head128 = Step<128, 2, 2, 4, 8, 1>;

/// A head is only 16 KiB, so two blocks share an SM.
type Head64 = Step<64, 1, 2, 4, 4, 2>;

/// Sized for K = 256 and 8 taps. Its warps go round until the tiles of a head are done.
type AnyHead = Step<0, 4, 1, 8, 7, 1>;

entry_point!(delta_step_128, Head128);
entry_point!(delta_step_64, Head64);
entry_point!(delta_step_any, AnyHead);

impl<
    const DIM: u32,
    const GROUPS: usize,
    const TILES: usize,
    const TAPS: usize,
    const WARPS: u32,
    const BLOCKS: u32,
> Step<DIM, GROUPS, TILES, TAPS, WARPS, BLOCKS>
{
    const fn variant(name: &'static CStr) -> Variant {
        Variant {
            name,
            dim: DIM,
            max_taps: TAPS as u32,
            max_state_warps: WARPS,
            blocks_per_sm: BLOCKS,
            #[cfg(not(target_arch = "nvptx64"))]
            held_bytes: size_of::<super::update::Held<GROUPS, TILES>>(),
        }
    }
}

impl<
    const DIM: u32,
    const GROUPS: usize,
    const TILES: usize,
    const TAPS: usize,
    const WARPS: u32,
    const BLOCKS: u32,
> Kernel for Step<DIM, GROUPS, TILES, TAPS, WARPS, BLOCKS>
{
    type Params = Params;

    #[inline(always)]
    fn run(block: &mut Block, params: &Params) {
        let mut layout = params.layout;
        if DIM != 0 {
            (layout.key_dim, layout.value_dim) = (DIM, DIM);
        }
        run::<GROUPS, TILES, TAPS>(block, params, layout, WARPS.min(layout.tiles()));
    }
}

/// What the host needs to know of an entry point.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    /// Its name in the PTX.
    pub name: &'static CStr,
    /// Blocks that must fit on an SM, which caps the registers of a thread.
    pub blocks_per_sm: u32,
    dim: u32,
    max_taps: u32,
    max_state_warps: u32,
    #[cfg(not(target_arch = "nvptx64"))]
    held_bytes: usize,
}

impl Variant {
    /// Every entry point, the general one last.
    pub const ALL: [Self; 3] = [
        Head128::variant(c"delta_step_128"),
        Head64::variant(c"delta_step_64"),
        AnyHead::variant(c"delta_step_any"),
    ];

    /// The entry point for a shape.
    pub const fn of(layout: &Layout) -> Self {
        let [head_128, head_64, any] = Self::ALL;
        if head_128.is_tuned_for(layout) {
            head_128
        } else if head_64.is_tuned_for(layout) {
            head_64
        } else {
            any
        }
    }

    const fn is_tuned_for(&self, layout: &Layout) -> bool {
        layout.key_dim == self.dim && layout.value_dim == self.dim && layout.taps <= self.max_taps
    }

    /// The most threads that a block is launched with.
    pub const fn max_threads(&self) -> u32 {
        (VECTOR_WARPS + self.max_state_warps) * WARP
    }

    /// Threads in a block.
    pub const fn threads(&self, layout: &Layout) -> u32 {
        (VECTOR_WARPS + self.state_warps(layout)) * WARP
    }

    /// Shared memory of a block.
    pub const fn shared_bytes(&self, layout: &Layout) -> u32 {
        DEPTH * Stage::len(layout) * size_of::<f32>() as u32
    }

    const fn state_warps(&self, layout: &Layout) -> u32 {
        if layout.tiles() < self.max_state_warps { layout.tiles() } else { self.max_state_warps }
    }
}

#[cfg(not(target_arch = "nvptx64"))]
impl Variant {
    /// The workspace that [`Self::run_on_cpu`] needs.
    pub const fn workspace_bytes(&self, layout: &Layout) -> usize {
        let held_bytes = self.state_warps(layout) as usize * self.held_bytes;
        let ahead_bytes = VECTOR_WARPS as usize * size_of::<Option<crate::commit::Ledger>>();
        workspace_bytes(self.shared_bytes(layout), held_bytes + ahead_bytes)
    }

    /// Runs a launch on the CPU executor.
    ///
    /// # Safety
    ///
    /// As for [`run_on_cpu`].
    #[allow(unsafe_code)]
    pub unsafe fn run_on_cpu(&self, params: &Params, launch: CpuLaunch, workspace: &mut [u8]) {
        // SAFETY: the caller's contract.
        unsafe {
            match self.dim {
                128 => run_on_cpu::<Head128>(params, launch, workspace),
                64 => run_on_cpu::<Head64>(params, launch, workspace),
                _ => run_on_cpu::<AnyHead>(params, launch, workspace),
            }
        }
    }
}
