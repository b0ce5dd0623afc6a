//! Reads memory and does nothing with it. No op can move as many bytes in less time, so a profile
//! ends with this one, and holds the others against it.

#[cfg(not(target_arch = "nvptx64"))]
mod native;

use crate::op::{Context, MAX_WARPS, Op};
use crate::simt::{F32, MAX_SUMMED_BYTES, U32, WARP, lane};

const FROM: u32 = 0;

/// The read. A warp's task is as much as it can have in flight.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Read {
    /// A multiple of 16.
    pub bytes: u32,
}

impl Read {
    pub(super) const fn shared_len(&self) -> u32 {
        MAX_WARPS * WARP
    }
}

impl Op for Read {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, _sequences: u32, _tokens: u32) -> u32 {
        self.bytes.div_ceil(MAX_SUMMED_BYTES * Self::WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let from = cx.flat::<u8>(FROM).part(0u32, self.bytes);
        for warp in cx.phase() {
            let mut sum = U32::splat(0);
            for task in cx.turns(cx.share.of(self.bytes.div_ceil(MAX_SUMMED_BYTES)), warp) {
                let start = u64::from(task * MAX_SUMMED_BYTES);
                sum = sum + from.up_to(start, MAX_SUMMED_BYTES.into()).sum_words();
            }
            // A compiler would drop loads that nothing depends on.
            cx.shared.part(warp * WARP, WARP).scatter(lane(), F32::from_bits(sum));
        }
    }
}
