//! The vectors that pass from op to op. Lengths count floats.
//!
//! A token has q for each key head, and then k. For each value head follow a, v, the gain, Dᵀk, Dᵀq and
//! β. Vectors over K fill whole groups of rows, so that all lanes can load from them.

use crate::delta::Layout;
use crate::delta::layout::GROUP_ROWS;
use crate::op::Context;
use crate::prefill::SCRATCH;
use crate::simt::Span;

/// β, and what keeps the next head on a sector of the cache.
const BETA_LEN: u32 = 8;

/// The scratch that so many tokens take.
pub const fn scratch_len(layout: &Layout, tokens: u32) -> u64 {
    tokens as u64 * token_len(layout) as u64
}

#[inline(always)]
const fn key_len(layout: &Layout) -> u32 {
    layout.groups() * GROUP_ROWS
}

#[inline(always)]
const fn head_len(layout: &Layout) -> u32 {
    key_len(layout) + 4 * layout.value_width() + BETA_LEN
}

#[inline(always)]
const fn token_len(layout: &Layout) -> u32 {
    2 * layout.key_heads * key_len(layout) + layout.value_heads * head_len(layout)
}

/// Those of one token.
#[derive(Clone, Copy)]
pub(super) struct Vectors<'l> {
    layout: &'l Layout,
    all: Span<f32>,
}

impl<'l> Vectors<'l> {
    #[inline(always)]
    pub fn new(layout: &'l Layout, cx: &Context, token: u32) -> Self {
        Self { layout, all: cx.flat(SCRATCH).part(scratch_len(layout, token), token_len(layout)) }
    }

    /// q (`part` 0) or k (1) of a key head, or v (2) of a value head.
    #[inline(always)]
    pub fn qkv(&self, part: u32, head: u32) -> Span<f32> {
        if part == 2 {
            return self.over_values(head, 0, 1);
        }
        let len = key_len(self.layout);
        self.all.part((part * self.layout.key_heads + head) * len, len)
    }

    #[inline(always)]
    pub fn decay(&self, head: u32) -> Span<f32> {
        self.head(head).part(0u32, key_len(self.layout))
    }

    #[inline(always)]
    pub fn gain(&self, head: u32) -> Span<f32> {
        self.over_values(head, 1, 1)
    }

    /// Dᵀk and then Dᵀq.
    #[inline(always)]
    pub fn sums(&self, head: u32) -> Span<f32> {
        self.over_values(head, 2, 2)
    }

    #[inline(always)]
    pub fn beta(&self, head: u32) -> Span<f32> {
        self.head(head).part(head_len(self.layout) - BETA_LEN, 1)
    }

    /// `count` of a head's vectors over V, from number `first` on.
    #[inline(always)]
    fn over_values(&self, head: u32, first: u32, count: u32) -> Span<f32> {
        let width = self.layout.value_width();
        self.head(head).part(key_len(self.layout) + first * width, count * width)
    }

    #[inline(always)]
    fn head(&self, head: u32) -> Span<f32> {
        let (keys, len) = (2 * self.layout.key_heads * key_len(self.layout), head_len(self.layout));
        self.all.part(keys + head * len, len)
    }
}
