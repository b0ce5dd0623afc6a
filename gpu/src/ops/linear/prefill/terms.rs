//! A warp's tokens times its rows, for one chunk.

use super::scratch::{notes, row_len};
use super::stage::Stage;
use super::{STRIPS, TILES, TURN};
use crate::ops::linear::tiles::rows_in;
use crate::ops::linear::tiling::{INTEGERS_LEN, LIMB_LEN};
use crate::simt::{Dtype, F32, Quad, Sums, TILE, U32, lane, own_row, routine};

/// For each of a warp's tiles of tokens, the sums with each of its tiles of rows.
#[derive(Clone, Copy, Default)]
pub(super) struct AllSums(pub [[Sums; TILES]; TILES]);

/// An integer that is added to the bits of this float is added to its value, up to 2²². Sums with a limb
/// stay below 2²⁰, so they need no conversion, which an SM does at a fraction of the rate.
const BASE: f32 = (3 << 22) as f32;

/// A tile of rows.
#[derive(Clone, Copy)]
struct Weights {
    codes: [U32; 4],
    /// The scale and the bias for each element of a lane's quads.
    scales: [[F32; 2]; 4],
}

/// A tile of tokens.
struct Inputs {
    high: [U32; 4],
    low: [U32; 4],
    /// The step and the sum of the integers, for each of a lane's tokens.
    notes: [[U32; 2]; 2],
}

impl AllSums {
    #[inline(always)]
    pub fn add(self, other: Self) -> Self {
        routine!({
            let mut all = self;
            for i in 0..2 * TILES * TILES {
                let (tokens, rows, half) = (i / 2 / TILES, i / 2 % TILES, i % 2);
                all.0[tokens][rows].0[half] =
                    all.0[tokens][rows].0[half] + other.0[tokens][rows].0[half];
            }
            all
        })
    }

    /// Adds the terms of one pass of a stage.
    #[inline(always)]
    pub fn add_terms(&mut self, stage: Stage, pass: u32, warp: u32, dtype: Dtype) {
        let (bits, first) = (stage.bits, warp % STRIPS * TILES as u32);
        let weights =
            [Weights::new(stage, first, pass, dtype), Weights::new(stage, first + 1, pass, dtype)];
        for own in 0..TILES {
            let rows = stage.rows_from(warp / STRIPS * TURN + own as u32 * TILE);
            let (start, offset) =
                (pass * INTEGERS_LEN, (lane() & 15) * row_len(bits) + (lane() >> 4) * 4);
            let notes = |half| rows.words(notes(bits, pass), own_row(half) * row_len(bits));
            let inputs = Inputs {
                high: rows.squares(start, offset, false),
                low: rows.squares(start + LIMB_LEN, offset, false),
                notes: [notes(0), notes(1)],
            };
            for tile in 0..TILES {
                self.0[own][tile] = routine!(add_term(self.0[own][tile], &weights[tile], &inputs));
            }
        }
    }
}

impl Weights {
    #[inline(always)]
    fn new(stage: Stage, tile: u32, pass: u32, dtype: Dtype) -> Self {
        routine!({
            let (chunk, group) = stage.chunk(tile, pass);
            let ([a, c, b, d], widen) =
                (group.words(0, (lane() & 3) * 4), |pair| dtype.widen_pair(pair));
            Self {
                codes: rows_in(chunk, stage.bits),
                scales: [widen(a), widen(b), widen(c), widen(d)],
            }
        })
    }
}

#[inline(always)]
fn add_term(mut sums: Sums, weights: &Weights, inputs: &Inputs) -> Sums {
    let bases = [U32::splat(BASE.to_bits()); 4];
    for octet in 0..2 {
        let codes = [weights.codes[octet], weights.codes[octet + 2]];
        let high = Quad::from_bits(U32::add_signed_tile_products(bases, inputs.high, codes));
        let low = Quad::from_bits(U32::add_signed_tile_products(bases, inputs.low, codes));
        // The multiply-add is exact, so this rounds once, as the conversion of the whole integer does.
        let dots = high.mul_add(256.0, Quad::splat(-257.0 * BASE)) + low;
        for i in 0..4 {
            let (half, column) = (i / 2, 2 * octet + i % 2);
            let ([scale, bias], [step, x_sum]) = (weights.scales[column], inputs.notes[half]);
            let (term, sum) = (
                dots.0[i].mul_add(scale, bias * F32::from_bits(x_sum)),
                &mut sums.0[half].0[column],
            );
            *sum = term.mul_add(F32::from_bits(step).abs(), *sum);
        }
    }
    sums
}
