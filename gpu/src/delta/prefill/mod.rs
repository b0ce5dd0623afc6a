//! The step for many tokens of one sequence, with the same bits.
//!
//! Only the update of the state has to go token by token. So there are three launches:
//!
//! | Op | A warp takes | And leaves in the `scratch` |
//! |---|---|---|
//! | [`Ready`] | one vector of one head, for a run of tokens | q, k, v, a, β and the gain |
//! | [`Scan`] | one tile of S, in its registers, through all tokens | Dᵀk and Dᵀq |
//! | [`Finish`] | one head of one token | |
//!
//! The state is read once and written once, and no warp waits for another.

mod channels;
mod ready;
mod scan;
mod scratch;

pub(super) use channels::Channels;
pub use ready::Ready;
pub use scan::Scan;
pub use scratch::scratch_len;

use super::Step;
use super::finish::{Head, products};
use crate::op::{Context, MAX_WARPS, Op};
use crate::simt::{Mask, Span};
use scratch::Vectors;

pub(super) const G: u32 = 3;
pub(super) const BETA: u32 = 4;
pub(super) const Z: u32 = 5;
pub(super) const OUTPUT: u32 = 6;
pub(super) const WEIGHTS: u32 = 7;
const STATE: u32 = 8;

/// The committed bank, and the spare one.
#[inline(always)]
pub(super) fn banks(step: &Step, cx: &Context) -> [Span<f32>; 2] {
    let (committed, stride) = (cx.committed_bank(0), u64::from(cx.operand(STATE).row_stride));
    let bank = |bank| cx.flat(STATE).part(u64::from(bank) * stride, step.layout.bank_len());
    [bank(committed), bank(committed ^ 1)]
}

#[inline(always)]
pub(super) fn head_weights(step: &Step, cx: &Context, head: u32) -> Span<f32> {
    cx.flat(WEIGHTS).part(step.layout.head_weights(head), step.layout.head_weights_len())
}

/// The op that writes the outputs.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Finish(pub Step);

impl Finish {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }
}

impl Op for Finish {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, _sequences: u32, tokens: u32) -> u32 {
        (tokens * self.0.layout.value_heads).div_ceil(Self::WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let Step { layout, rule, .. } = &self.0;
        let (heads, len) = (layout.value_heads.max(1), layout.value_dim);
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(cx.tokens() * heads), warp) {
                let (token, head) = (task / heads, task % heads);
                let (all, key_head) = (Vectors::new(layout, cx, token), self.0.key_head(head));
                let own = Head {
                    v: all.qkv(2, head),
                    gain: all.gain(head),
                    sums: all.sums(head),
                    beta: all.beta(head).get(0),
                    qk: products(all.qkv(0, key_head), all.qkv(1, key_head)).sum(),
                };
                if !own.finish(rule, cx.row(OUTPUT, token, head * len, len), Mask::splat(true)) {
                    cx.fail(token);
                }
            }
        }
    }
}
