//! The rotary embedding, alone and as a part of attention.
//!
//! With h pairs, and θᵢ the position times the frequency of pair i:
//!
//! ```text
//! y[i]     = x[i]·cos θᵢ − x[i + h]·sin θᵢ
//! y[i + h] = x[i + h]·cos θᵢ + x[i]·sin θᵢ
//! ```
//!
//! The elements from 2h on stay as they are.
//!
//! A frequency is given in 2⁻³² of a turn: h whole numbers, and then h floats with the rest, from −½
//! to ½. A product of integers drops whole turns without error, so an angle is as exact at the last
//! position as at the first.

use crate::math::sin_cos;
use crate::op::{Context, Count, Op};
use crate::simt::{F32, Quad, Span, U32, lane, passes};

/// Positions are below this, and so exact as floats.
pub const MAX_POSITIONS: u32 = 1 << 24;

const POSITIONS: u32 = 0;
const X: u32 = 1;
const TURNS: u32 = 2;
const OUTPUT: u32 = 3;

/// The angles of one position.
#[derive(Clone, Copy)]
pub(super) struct Turns {
    frequencies: Span<u32>,
    pairs: u32,
    position: u32,
}

impl Turns {
    #[inline(always)]
    pub fn new(frequencies: Span<u32>, position: u32) -> Self {
        Self { frequencies, pairs: frequencies.len() / 2, position }
    }

    #[inline(always)]
    pub fn rotated_len(self) -> u32 {
        2 * self.pairs
    }

    /// The other element of a pair.
    #[inline(always)]
    pub fn partner(self, element: U32) -> U32 {
        (element + self.pairs.wrapping_neg()).min(element + self.pairs)
    }

    /// Rotates the four elements from each lane's `first` on. Past the pairs the angle is zero.
    #[inline(always)]
    pub fn rotate(self, first: U32, mut x: Quad, partners: Quad) -> Quad {
        let Self { frequencies, pairs, position } = self;
        for i in 0..4 {
            let element = first + i as u32;
            let pair = (element + pairs.wrapping_neg()).min(element);
            let whole = frequencies.part(0u32, pairs).pick(pair);
            let rest = F32::from_bits(frequencies.part(pairs, pairs).pick(pair));
            let (sin, cos) = sin_cos(whole * position, rest * position as f32);
            let sin = element.less_than(pairs).select(-sin, sin);
            x.0[i] = x.0[i].mul_add(cos, partners.0[i] * sin);
        }
        x
    }
}

/// The rotary embedding as an op. A task is one head of one token, for one warp.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rope {
    /// Heads in a row.
    pub heads: Count,
    /// Elements in a head.
    pub head_dim: u32,
}

impl Rope {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn rotate_head(&self, cx: &Context, row: u32, head: u32) {
        let (dim, position) = (self.head_dim, cx.flat::<u32>(POSITIONS).get(row));
        if position >= MAX_POSITIONS {
            return cx.fail(row);
        }
        let turns = Turns::new(cx.flat(TURNS), position);
        let (x, y) = (cx.row(X, row, head * dim, dim), cx.row(OUTPUT, row, head * dim, dim));
        // The pairs' first elements, their second ones, and the rest.
        let mut start = 0;
        while start < dim {
            let (partners, len) = if start < turns.rotated_len() {
                (x.part(turns.pairs - start, turns.pairs), turns.pairs)
            } else {
                (x.part(0, 0), dim - start)
            };
            for at in passes(len) {
                let own = x.part(start, len).pass(at).load();
                let partners = partners.pass(at.min(partners.len())).load();
                let turned = turns.rotate(lane() * 4 + (start + at), own.widen(), partners.widen());
                cx.check(row, y.part(start, len).pass(at).store_checked(turned));
            }
            start += len;
        }
    }
}

impl Op for Rope {
    const WARPS: u32 = 4;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        (sequences * tokens * self.heads.get()).div_ceil(Self::WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(cx.rows() * self.heads.get()), warp) {
                let (row, head) = self.heads.split(task);
                self.rotate_head(cx, row, head);
            }
        }
    }
}
