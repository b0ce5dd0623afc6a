//! From each token's inputs to its terms in the scratch. A warp takes a token.
//!
//! Nothing is checked here. An input that is not finite makes its chunk's sum a NaN, and so every output.

use super::scratch::{CHUNK_LEN, NOTES, OCTET, PASS_LEN, Scratch, TURN};
use crate::op::{Context, MAX_WARPS, Op};
use crate::ops::linear::rounding::Term;
use crate::ops::linear::tiling::{QUARTERS, segment_passes};
use crate::ops::linear::{Linear, NORM_WEIGHT, X};
use crate::ops::squares::{self, PASSES};
use crate::simt::{Elements, F32, MULTIPLIES_TILES, PASS, Quad, Span, U32, lane, routine};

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
        let (op, is_real) = (&self.0, token < cx.tokens());
        let x = if is_real { cx.row(X, token, 0, op.layout.inputs) } else { cx.row(X, 0, 0, 0) };
        let (r, shift) =
            if cx.has(NORM_WEIGHT) { (self.norm(cx, x, warp), op.shift) } else { (1.0, 1.0) };
        let weight = cx.flat::<f32>(NORM_WEIGHT);
        for stretch in 0..op.sizes.stretches {
            let (loading, mut weights) = (squares::load(x, stretch), [Quad::default(); PASSES]);
            let first = stretch * PASSES as u32;
            for i in 0..PASSES {
                weights[i] = weight.pass(weight.len().min((first + i as u32) * PASS)).load();
            }
            for i in 0..PASSES {
                let x = loading[i].widen() * r * (weights[i] + shift);
                routine!(self.place(cx, token, first + i as u32, x));
            }
        }
    }

    #[inline(always)]
    fn place(&self, cx: &Context, token: u32, pass: u32, x: Quad) {
        let (bits, turn) = (self.0.layout.bits, token / TURN);
        let (scratch, segment) =
            (Scratch::new(&self.0, cx, bits), pass >> segment_passes(bits).ilog2());
        let start = (pass & (segment_passes(bits) - 1)) * PASS_LEN
            + token % TURN / OCTET * QUARTERS * CHUNK_LEN;
        let term = Term::of(x, true);
        let rest = if term.has_rest {
            Term::of(term.rest, false)
        } else {
            Term { high: U32::splat(0), low: U32::splat(0), note: F32::splat(0.0), ..term }
        };
        let chunks = |all: Span<f32>| all.part(start, QUARTERS * CHUNK_LEN).cast();
        store(chunks(scratch.terms(segment, turn, 1)), bits, token % OCTET, &term);
        store(chunks(scratch.rests(segment, turn)), bits, token % OCTET, &rest);
    }
}

/// Writes a term as one column of the chunks of a pass.
#[inline(always)]
fn store(chunks: Span<u32>, bits: u32, column: u32, term: &Term) {
    let (start, four) = ((lane() >> 3) * CHUNK_LEN, lane() & 7);
    // The lane that meets this four with its codes, and which of its two it is.
    let (holder, half) = if bits == 4 { (four >> 1, four & 1) } else { (four & 3, four >> 2) };
    let high = start + (holder + column * 4) * 4 + half;
    chunks.put(high, term.high);
    chunks.put(high + 2, term.low);
    // The first two lanes of a chunk write its notes, and the others aim past the end.
    chunks.put(start + (NOTES + 2 * column) + (four & 1) + (four >> 1 << 16), term.note.to_bits());
}

impl Op for Round {
    const WARPS: u32 = MAX_WARPS;

    /// A token is one chain of latencies, so each of an SM's four schedulers needs only one.
    fn blocks(&self, _sequences: u32, tokens: u32) -> u32 {
        tokens.next_multiple_of(TURN) / 4
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        if !MULTIPLIES_TILES {
            return;
        }
        for warp in cx.phase() {
            for token in cx.turns(cx.share.of(cx.tokens().next_multiple_of(TURN)), warp) {
                self.round(cx, token, warp);
            }
        }
    }
}
