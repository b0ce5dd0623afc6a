//! From the tokens' inputs to their entries in the cache, or to their queries in the scratch.

use core::f32::consts::LOG2_E;

use super::{heads, queries, query_width};
use crate::math::quick;
use crate::op::{Context, MAX_WARPS, Op};
use crate::ops::attention::job::Place;
use crate::ops::attention::rope::Turns;
use crate::ops::attention::{
    Attention, ENTRIES, KEY, KEY_NORM, QUERY, QUERY_NORM, SECOND_PART, SECOND_QUERY, TURNS,
};
use crate::simt::{Elements, F32, Mask, NOWHERE, Quad, Span, TILE, TILE_LEN, Tile, lane, passes};

/// The op that readies the queries if its attention attends, and else the entries.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Vectors(pub Attention);

/// One head of one token.
struct Vector {
    token: u32,
    head: u32,
    position: u32,
}

impl Vectors {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn heads(&self) -> u32 {
        let layout = &self.0.layout;
        (if self.0.attends { heads(layout) } else { layout.kv_heads.get() }).max(1)
    }

    #[inline(always)]
    fn ready(&self, cx: &Context, vector: &Vector) -> Mask {
        let (op @ Attention { layout, attends, .. }, &Vector { token, head, .. }) =
            (&self.0, vector);
        let ([first, second], split) = (layout.parts, layout.second_start());
        let (parts, weight, norm, end);
        if *attends {
            let second = if layout.is_latent { second } else { 0 };
            let [first_start, second_start] = [head * op.query_steps[0], head * op.query_steps[1]];
            parts = [
                cx.row(QUERY, token, first_start, first),
                cx.row(SECOND_QUERY, token, second_start, second),
            ];
            (weight, norm, end) = (cx.flat(QUERY_NORM), op.query_norm, query_width(layout));
        } else {
            parts = [
                cx.row(KEY, token, head * first, first),
                cx.row(SECOND_PART, token, head * second, second),
            ];
            (weight, norm, end) = (cx.flat(KEY_NORM), op.key_norm, layout.entry_len());
        }

        let scale = if *attends { op.scale * LOG2_E } else { 1.0 };
        let (mut factor, mut shift) = (scale, 1.0);
        if weight.len() != 0 {
            let mut squares = F32::splat(0.0);
            for start in passes(first) {
                let x = parts[0].pass(start).load().widen();
                squares = x.dot(x, squares);
            }
            (factor, shift) =
                (scale * quick::inverse_norm(squares.sum() / first as f32, norm.eps), norm.shift);
        }
        let (turns, mut sound) = (Turns::new(cx.flat(TURNS), vector.position), Mask::splat(true));
        for start in passes(split) {
            let x = turned(parts[0], (weight, shift), turns, start);
            sound &= self.store(cx, vector, start..split, x * factor);
        }
        for start in passes(end - split) {
            let x = parts[1].pass(start.min(parts[1].len())).load().widen();
            sound &= self.store(cx, vector, split + start..end, x * scale);
        }
        sound
    }

    /// Writes the first pass of these `elements`.
    #[inline(always)]
    fn store(
        &self,
        cx: &Context,
        vector: &Vector,
        elements: core::ops::Range<u32>,
        x: Quad,
    ) -> Mask {
        let (layout, element) = (&self.0.layout, lane() * 4 + elements.start);
        let (is_inside, pairs) = (element.less_than(elements.end), x.to_pairs(layout.dtype));
        if self.0.attends {
            let to = queries(layout, cx, vector.token / TILE, vector.head).cast::<u32>();
            for i in 0..2 {
                let column = element + 2 * i as u32;
                let place = (column >> TILE.ilog2()) * TILE_LEN
                    + Tile::word_of(vector.token % TILE, column & (TILE - 1));
                to.put(is_inside.select_bits(place, NOWHERE), pairs[i]);
            }
        } else {
            let (head, size) =
                (layout.head_start(cx.slots.get(0).into(), vector.head), layout.entry_bytes());
            let start = head + u64::from(vector.position) * u64::from(size);
            let to: Span<f32> = cx.flat::<u8>(ENTRIES).part(start, size).cast();
            to.put_words(is_inside.select_bits(element >> 1, NOWHERE), pairs);
        }
        x.is_within(layout.dtype.overflow())
    }
}

/// A pass of `x`, times its weight with a shift, and rotated. Without a weight, the shift is 1.
#[inline(always)]
fn turned(x: Elements, (weight, shift): (Span<f32>, f32), turns: Turns, start: u32) -> Quad {
    let gain = weight.pass(start.min(weight.len())).load() + shift;
    let own = x.pass(start).load().widen() * gain;
    if start >= turns.rotated_len() {
        return own;
    }
    let (first, mut partners) = (lane() * 4 + start, Quad::default());
    for i in 0..4 {
        let partner = turns.partner(first + i as u32);
        let gain = F32::from_bits(weight.cast::<u32>().pick(partner)) + shift;
        partners.0[i] = x.dtype().widen(x.gather(partner)) * gain;
    }
    turns.rotate(first, own, partners)
}

impl Op for Vectors {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, _sequences: u32, tokens: u32) -> u32 {
        (tokens * self.heads()).div_ceil(Self::WARPS)
    }

    /// If the cache has no room, the gate fails the piece.
    #[inline(always)]
    fn run(&self, cx: &Context) {
        let first = Place::of(&self.0.layout, cx, 0);
        let count = if first.fits { cx.tokens() * self.heads() } else { 0 };
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(count), warp) {
                let (token, head) = (task / self.heads(), task % self.heads());
                cx.check(
                    0,
                    self.ready(cx, &Vector { token, head, position: first.position + token }),
                );
            }
        }
    }
}
