//! Copies bytes from one operand to the other.
//!
//! A step from host memory starts with this, so that the mailbox, which the GPU does not cache, is
//! read once and not by every block.

use crate::op::{Context, MAX_WARPS, Op};
use crate::simt::PASS;

const FROM: u32 = 0;
const TO: u32 = 1;

/// The copy. Its source is a whole number of 16 bytes, below 8 GiB.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Transfer {
    /// Floats in the longest copy.
    pub max_len: u32,
}

impl Transfer {
    pub(super) const fn shared_len(&self) -> u32 {
        0
    }
}

impl Op for Transfer {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, _sequences: u32, _tokens: u32) -> u32 {
        self.max_len.div_ceil(PASS * Self::WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let from = cx.flat::<f32>(FROM);
        let to = cx.flat::<f32>(TO).part(0u32, from.len());
        for warp in cx.phase() {
            for pass in cx.turns(cx.share.of(from.len().div_ceil(PASS)), warp) {
                to.pass(pass * PASS).store(from.pass(pass * PASS).load());
            }
        }
    }
}
