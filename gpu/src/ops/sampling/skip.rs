//! Moves a sampler's position past tokens that it is not to see, as those of a prompt.

use super::header::take_position;
use crate::op::{Context, Op};

const COUNTER: u32 = 0;

/// The op, for one sequence. Its operand is the sampler's state.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Skip {
    /// A kernel's argument may hold no empty struct.
    _filler: u8,
}

impl Skip {
    /// It has no settings.
    pub const fn new() -> Self {
        Self { _filler: 0 }
    }

    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }
}

impl Op for Skip {
    const WARPS: u32 = 1;

    fn blocks(&self, _sequences: u32, _tokens: u32) -> u32 {
        1
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for warp in cx.phase() {
            for _ in cx.turns(cx.share.of(1), warp) {
                if take_position(cx, COUNTER, cx.tokens() - 1).is_none() {
                    cx.fail(0);
                }
            }
        }
    }
}
