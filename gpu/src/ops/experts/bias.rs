//! Starts each route's output at its expert's bias, or at zero.
//!
//! ```text
//! output[r] = bias[ids[r]]
//! ```
//!
//! A route whose id names no expert gets zeros, and fails its step.

use super::pieces::{self, Pieces};
use crate::op::{Context, Op};
use crate::simt::Quad;

const IDS: u32 = 0;
const OWNERS: u32 = 1;
const OUTPUT: u32 = 2;
const BIAS: u32 = 3;

/// The settings of the bias stage.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ExpertBias {
    /// Of the output.
    pub pieces: Pieces,
    /// Rows of the bias.
    pub experts: u32,
}

impl ExpertBias {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }
}

impl Op for ExpertBias {
    const WARPS: u32 = pieces::WARPS;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        self.pieces.blocks(sequences * tokens)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let len = self.pieces.len;
        for warp in cx.phase() {
            for task in cx.turns(self.pieces.tasks(cx), warp) {
                let pass = self.pieces.pass(task);
                let id = cx.flat::<u32>(IDS).get(pass.route);
                let (is_expert, mut bias) = (id < self.experts, Quad::default());
                if is_expert && cx.has(BIAS) {
                    bias = cx.row(BIAS, 0, id * len + pass.start, pass.len).load().widen();
                }
                if !(pass.within(cx, OUTPUT, len).store_checked(bias).all() && is_expert) {
                    cx.fail_route(OWNERS, pass.route, pass.row);
                }
            }
        }
    }
}
