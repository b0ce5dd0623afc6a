//! A function of one element, or of one element of each of two operands.
//!
//! A task is one pass of one row. A warp reads all of it before it writes, so the output may be an
//! input.

use super::padded;
use crate::math::{expm1_of_negative, gelu, gelu_tanh, sigmoid, silu, tanh};
use crate::op::{Context, Count, Op};
use crate::simt::{Loading, PASS, Quad, each};

/// The operand a.
const FIRST: u32 = 0;
/// The operand b, of [`Function::Add`] and [`Function::Multiply`] only.
const SECOND: u32 = 1;
/// The result.
const OUTPUT: u32 = 2;

/// What becomes of the elements a and b.
#[derive(Clone, Copy, Debug)]
#[repr(C, u32)]
pub enum Function {
    /// a + b.
    Add,
    /// a·b.
    Multiply,
    /// a, or the nearer of these two bounds. With infinite ones this is ReLU, or a copy.
    Clamp(f32, f32),
    /// a·σ(a).
    Silu,
    /// σ(a).
    Sigmoid,
    /// a above zero, and this factor times eᵃ − 1 below.
    Elu(f32),
    /// a·Φ(a).
    Gelu,
    /// GELU's tanh form.
    GeluTanh,
    /// tanh a.
    Tanh,
}

impl Function {
    #[inline(always)]
    fn apply(self, mut a: Quad, b: Quad) -> Quad {
        match self {
            Self::Add => a + b,
            Self::Multiply => a * b,
            Self::Clamp(min, max) => {
                for x in &mut a.0 {
                    *x = x.max(min).min(max);
                }
                a
            }
            Self::Silu => each!(silu(a)),
            Self::Sigmoid => each!(sigmoid(a)),
            Self::Elu(alpha) => {
                for x in &mut a.0 {
                    *x = x.less_than(0.0).select(expm1_of_negative(-x.abs()) * alpha, *x);
                }
                a
            }
            Self::Gelu => each!(gelu(a)),
            Self::GeluTanh => each!(gelu_tanh(a)),
            Self::Tanh => each!(tanh(a)),
        }
    }
}

/// The op.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Elementwise {
    passes: Count,
    width: u32,
    function: Function,
    is_broadcast: bool,
}

impl Elementwise {
    /// For rows of `width`. If b `is_broadcast`, it has one element for the whole row.
    pub const fn new(function: Function, width: u32, is_broadcast: bool) -> Self {
        Self { passes: Count::new(width.div_ceil(PASS)), width, function, is_broadcast }
    }

    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }
}

impl Op for Elementwise {
    const WARPS: u32 = 4;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        (sequences * tokens * self.passes.get()).div_ceil(Self::WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(cx.rows() * self.passes.get()), warp) {
                let (row, pass) = self.passes.split(task);
                let start = pass * PASS;
                let len = PASS.min(self.width - start);
                let a = cx.row(FIRST, row, start, len).load();
                let b = if !cx.has(SECOND) {
                    Loading::zeros()
                } else if self.is_broadcast {
                    cx.row(SECOND, row, 0, 1).load_first()
                } else {
                    cx.row(SECOND, row, start, len).load()
                };
                // Some functions would hide a bad a, but none a bad b.
                let a = a.widen();
                let result = padded(self.function.apply(a, b.widen()), len, 0.0);
                cx.check(
                    row,
                    a.is_finite() & cx.row(OUTPUT, row, start, len).store_checked(result),
                );
            }
        }
    }
}
