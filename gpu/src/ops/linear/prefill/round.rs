//! From each token's inputs to its terms in the scratch. A warp takes a token.
//!
//! Nothing is checked here. An input that is not finite makes its chunk's sum a NaN, and so every output.

use super::scratch::{Scratch, notes, row_len};
use crate::op::{Context, MAX_WARPS, Op};
use crate::ops::linear::rounding::Term;
use crate::ops::linear::tiling::{INTEGERS_LEN, LIMB_LEN};
use crate::ops::linear::{Linear, NORM_WEIGHT, X};
use crate::ops::squares::{self, PASSES};
use crate::simt::{
    Elements, F32, NOWHERE, PASS, PREFILLS_ON_TILES, Quad, Span, U32, lane, routine,
};

/// The op that readies the inputs.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Round(pub Linear);

impl Round {
    /// Each warp's sums of squares.
    pub(crate) const fn shared_len(&self) -> u32 {
        Self::WARPS * self.0.sizes.stretches
    }

    /// What a token's inputs are multiplied by, beside the weight.
    #[inline(always)]
    fn norm(&self, cx: &Context, x: Elements, warp: u32) -> f32 {
        let (op, stretches) = (&self.0, self.0.sizes.stretches);
        let sums = cx.shared.part(warp * stretches, stretches);
        for stretch in 0..stretches {
            sums.set(stretch, squares::of_stretch(&squares::widen(&squares::load(x, stretch))));
        }
        cx.block.join_lanes();
        let squares = squares::total(sums);
        cx.block.join_lanes();
        // An overflow must not hide in an r of zero.
        squares::inverse_rms(squares, op.layout.inputs, op.eps) + squares * 0.0
    }

    #[inline(always)]
    fn round(&self, cx: &Context, token: u32, warp: u32) {
        let (op, x) = (&self.0, cx.row(X, token, 0, self.0.layout.inputs));
        let (r, shift) =
            if cx.has(NORM_WEIGHT) { (self.norm(cx, x, warp), op.shift) } else { (1.0, 1.0) };
        let (weight, passes, mut rests) = (cx.flat::<f32>(NORM_WEIGHT), op.sizes.segment_passes, 0);
        let scratch = Scratch::new(op, cx, op.layout.bits);
        for stretch in 0..op.sizes.stretches {
            let (loading, mut weights) = (squares::load(x, stretch), [Quad::default(); PASSES]);
            let first = stretch * PASSES as u32;
            for i in 0..PASSES {
                weights[i] = weight.pass(weight.len().min((first + i as u32) * PASS)).load();
            }
            for i in 0..PASSES {
                let (segment, pass) =
                    ((first + i as u32) >> passes.trailing_zeros(), i as u32 & (passes - 1));
                if segment < op.sizes.segments {
                    let x = loading[i].widen() * r * (weights[i] + shift);
                    let has_rest = routine!(self.place(scratch, token, (segment, pass), x));
                    rests = if pass == 0 { 0 } else { rests } | u32::from(has_rest) << pass;
                    if pass + 1 == passes {
                        scratch.rests(segment).set(token, rests);
                    }
                }
            }
        }
    }

    /// Tells whether the pass has a rest.
    #[inline(always)]
    fn place(&self, scratch: Scratch, token: u32, (segment, pass): (u32, u32), x: Quad) -> bool {
        let (bits, term) = (self.0.layout.bits, Term::of(x, true));
        let rest = if term.has_rest {
            Term::of(term.rest, false)
        } else {
            Term { high: U32::splat(0), low: U32::splat(0), note: F32::splat(0.0), ..term }
        };
        let row = (lane() >> 3) * scratch.class_len() + token * row_len(bits);
        store(scratch.terms(segment, false).cast(), bits, row, pass, &term);
        store(scratch.terms(segment, true).cast(), bits, row, pass, &rest);
        term.has_rest
    }
}

/// Writes each chunk of a term to its `row`.
#[inline(always)]
fn store(rows: Span<u32>, bits: u32, row: U32, pass: u32, term: &Term) {
    // A tensor core's lane t takes words t and t + 4, and at 4 bits it has the codes of two neighbours.
    let four = lane() & 7;
    let high =
        row + pass * INTEGERS_LEN + if bits == 4 { (four & 1) * 4 + (four >> 1) } else { four };
    rows.put(high, term.high);
    rows.put(high + LIMB_LEN, term.low);
    rows.put(
        four.less_than(2).select_bits(row + four + notes(bits, pass), NOWHERE),
        term.note.to_bits(),
    );
}

impl Op for Round {
    const WARPS: u32 = MAX_WARPS;

    /// A token is one chain of latencies, so each of an SM's four schedulers needs only one.
    fn blocks(&self, _sequences: u32, tokens: u32) -> u32 {
        tokens.div_ceil(4)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        if !PREFILLS_ON_TILES {
            return;
        }
        for warp in cx.phase() {
            for token in cx.turns(cx.share.of(cx.tokens()), warp) {
                self.round(cx, token, warp);
            }
        }
    }
}
