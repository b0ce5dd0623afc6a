//! Where the convolution of one vector finds its inputs.

use super::banks;
use crate::delta::{Step, Strip};
use crate::op::Context;
use crate::simt::{Elements, Quad, Span, Tensor};

/// Those of q (`part` 0), k (1) or v (2) in one head.
#[derive(Clone, Copy)]
pub(in crate::delta) struct Channels<'c> {
    pub step: &'c Step,
    pub cx: &'c Context<'c>,
    pub part: u32,
    pub head: u32,
    pub strip: Strip,
    /// In the committed bank, and in the spare one.
    pub windows: [Span<f32>; 2],
}

impl<'c> Channels<'c> {
    #[inline(always)]
    pub fn new(step: &'c Step, cx: &'c Context, part: u32, head: u32) -> Self {
        let (strip, [committed, spare]) = (step.layout.strip(part, head), banks(step, cx));
        let len = (step.layout.taps - 1) * strip.width;
        let windows = [committed.part(strip.window, len), spare.part(strip.window, len)];
        Self { step, cx, part, head, strip, windows }
    }

    /// That of `age` tokens before `token`, which may lie in the window.
    #[inline(always)]
    pub fn input_before(&self, token: u32, age: u32, start: u32) -> Quad {
        match token.checked_sub(age) {
            Some(earlier) => self.input(earlier, start).load().widen(),
            None => self.plane(self.windows[0], age - token - 1, start).load(),
        }
    }

    #[inline(always)]
    pub fn input(&self, token: u32, start: u32) -> Elements {
        let (first, len) = (self.head * self.strip.len, self.strip.len);
        self.tensor().part(token, first, len).pass(start)
    }

    #[inline(always)]
    pub fn tensor(&self) -> Tensor {
        match self.part {
            0 => self.cx.operand(0),
            1 => self.cx.operand(1),
            _ => self.cx.operand(2),
        }
    }

    #[inline(always)]
    pub fn plane(&self, planes: Span<f32>, index: u32, start: u32) -> Span<f32> {
        planes.part(index * self.strip.width, self.strip.width).pass(start)
    }
}
