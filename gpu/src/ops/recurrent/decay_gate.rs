//! The logarithm of the delta rule's decay. With x = g + `dt_bias`:
//!
//! ```text
//! ln a = −exp(A_log[h])·softplus(x),   or with a lower bound L,   L·σ(exp(A_log[h])·x)
//! ```
//!
//! A row is cut into strips: its heads, or all of it where each head has one value. A task is 128
//! elements of a strip.

use super::{WARPS, first};
use crate::math::{exp, sigmoid, softplus};
use crate::op::{Context, Count, Op};
use crate::simt::{F32, Loading, PASS, Quad, each};

const G: u32 = 0;
const OUT: u32 = 1;
const A_LOG: u32 = 2;
const DT_BIAS: u32 = 3;

/// The op. Its operands are g, the output, `A_log` and an optional `dt_bias`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DecayGate {
    strips: Count,
    /// Of one strip.
    passes: Count,
    strip_len: u32,
    /// L, or zero for none.
    lower_bound: f32,
    is_per_head: bool,
}

impl DecayGate {
    /// Each of at least one head has `head_len` values, at least one.
    pub const fn new(heads: u32, head_len: u32, lower_bound: Option<f32>) -> Self {
        let is_per_head = head_len == 1;
        let (strips, strip_len) = if is_per_head { (1, heads) } else { (heads, head_len) };
        Self {
            strips: Count::new(strips),
            passes: Count::new(strip_len.div_ceil(PASS)),
            strip_len,
            lower_bound: if let Some(bound) = lower_bound { bound } else { 0.0 },
            is_per_head,
        }
    }

    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    #[inline(always)]
    const fn tasks(&self, rows: u32) -> u32 {
        rows * self.strips.get() * self.passes.get()
    }

    #[inline(always)]
    fn gate(&self, cx: &Context, row: u32, strip: u32, start: u32) {
        let (start, len) = (strip * self.strip_len + start, (self.strip_len - start).min(PASS));
        let g = cx.row(G, row, start, len).load();
        let bias =
            if cx.has(DT_BIAS) { cx.row(DT_BIAS, 0, start, len).load() } else { Loading::zeros() };
        let a_log: Quad = if self.is_per_head {
            cx.flat::<f32>(A_LOG).pass(start).load()
        } else {
            cx.flat::<f32>(A_LOG).get(strip).into()
        };

        let (x, rate) = (g.widen() + bias.widen(), each!(rate(a_log)));
        let log_decay = if self.lower_bound < 0.0 {
            each!(sigmoid(x * rate)) * self.lower_bound
        } else {
            // Lanes past the end have x = 0 and the head's rate, whose product may be out of range.
            first(len, each!(softplus(x)) * rate * -1.0)
        };
        cx.check(row, x.is_finite() & cx.row(OUT, row, start, len).store_checked(log_decay));
    }
}

/// exp(`A_log`), kept finite so that its product with zero is zero.
#[inline(always)]
pub(super) fn rate(a_log: F32) -> F32 {
    exp(a_log).min(f32::MAX)
}

impl Op for DecayGate {
    const WARPS: u32 = WARPS;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        self.tasks(sequences * tokens).div_ceil(WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(self.tasks(cx.rows())), warp) {
                let (rest, pass) = self.passes.split(task);
                let (row, strip) = self.strips.split(rest);
                self.gate(cx, row, strip, pass * PASS);
            }
        }
    }
}
