//! Copies a state that no op changes to its spare bank, which the commit makes the current one.
//!
//! A task is a stretch of one sequence's state.

use super::{WARPS, floats};
use crate::op::{Context, Count, Op};
use crate::simt::{PASS, Quad};

const STATE: u32 = 0;

/// Passes that a warp has in flight at once.
const PASSES: u32 = 4;
const STRETCH: u32 = PASSES * PASS;

/// The op. Its operand is the state.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Keep {
    len: u32,
    stretches: Count,
}

impl Keep {
    /// For `len` floats in a bank: a multiple of four, and not zero.
    pub const fn new(len: u32) -> Self {
        Self { len, stretches: Count::new(len.div_ceil(STRETCH)) }
    }

    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn copy(&self, cx: &Context, sequence: u32, start: u32) {
        let (bank, len) = (cx.committed_bank(sequence), (self.len - start).min(STRETCH));
        let from = floats(cx, STATE, bank, start, len);
        let to = floats(cx, STATE, bank ^ 1, start, len);
        let mut passes = [Quad::default(); PASSES as usize];
        for pass in 0..PASSES {
            passes[pass as usize] = from.pass(len.min(pass * PASS)).load();
        }
        for pass in 0..PASSES {
            to.pass(len.min(pass * PASS)).store_once(passes[pass as usize]);
        }
    }
}

impl Op for Keep {
    const WARPS: u32 = WARPS;

    fn blocks(&self, sequences: u32, _tokens: u32) -> u32 {
        (sequences * self.stretches.get()).div_ceil(WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(cx.sequences() * self.stretches.get()), warp) {
                let (sequence, stretch) = self.stretches.split(task);
                self.copy(cx, sequence, stretch * STRETCH);
            }
        }
    }
}
