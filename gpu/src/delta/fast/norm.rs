//! From O to the output: its RMS norm, and the gate.
//!
//! All that is not finite in the inputs or in S, or beyond the range of f16, shows in O and so fails here.

use super::VALUE_SCALE;
use super::scratch::results;
use crate::delta::prefill::{OUTPUT, WEIGHTS, Z, head_weights};
use crate::delta::{Gate, Step};
use crate::math::quick::{self, sigmoid};
use crate::op::{Context, MAX_WARPS, Op};
use crate::simt::{F32, Mask, NOWHERE, PASS, Quad, Span, U32, each, lane, passes, routine};

/// Tokens in a task, whose loads are in flight together.
const RUN: usize = 8;

/// The op that writes the outputs.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Norm(pub Step);

impl Norm {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn tasks(&self, tokens: u32) -> u32 {
        tokens.div_ceil(RUN as u32) * self.0.layout.value_heads
    }

    #[inline(always)]
    fn norm(&self, cx: &Context, head: u32, first: u32) -> Mask {
        let (step @ Step { layout, rule, .. }, dim) = (&self.0, self.0.layout.value_dim);
        let (rows, scale) =
            (results(layout, cx, head, first, RUN as u32), rule.query_scale / VALUE_SCALE);
        let (mut squares, mut factors, mut sound) =
            ([F32::splat(0.0); RUN], [0.0; RUN], Mask::splat(true));
        for start in passes(dim) {
            let o = load(rows, dim, start);
            for token in 0..RUN {
                squares[token] = o[token].dot(o[token], squares[token]);
            }
        }
        let to_mean = scale * scale / dim as f32;
        for token in 0..RUN {
            factors[token] =
                scale * quick::inverse_norm(squares[token].sum() * to_mean, rule.norm_eps);
        }

        let (tokens, width) =
            ((first, (RUN as u32).min(cx.tokens() - first)), layout.value_width());
        let place = |token: usize| (U32::splat(token as u32), lane() * 4, 0);
        for start in passes(dim) {
            let (columns, mut y) =
                ((head * dim + start, PASS.min(dim - start)), load(rows, dim, start));
            let weight =
                cx.flat::<f32>(WEIGHTS).part(layout.norm_weight(), width).pass(start).load();
            if rule.gate != Gate::None {
                let bias =
                    head_weights(step, cx, head).part(layout.key_width(), width).pass(start).load();
                let z: [Quad; RUN] = cx.operand(Z).patch(tokens, columns).load(place);
                for token in 0..RUN {
                    y[token] = routine!(y[token] * gate(rule.gate, z[token] + bias));
                }
            }
            for token in 0..RUN {
                y[token] = routine!(y[token] * factors[token] * weight);
            }
            sound &= cx.operand(OUTPUT).patch(tokens, columns).store(place, y);
        }
        sound
    }
}

/// One pass of each row.
#[inline(always)]
fn load(rows: Span<f32>, dim: u32, start: u32) -> [Quad; RUN] {
    let (column, mut all) = (lane() * 4 + start, [Quad::default(); RUN]);
    for token in 0..RUN {
        let place = column.less_than(dim).select_bits(column + token as u32 * dim, NOWHERE);
        all[token] = Quad::from_bits(rows.pick_words(place));
    }
    all
}

/// A NaN for a z that is not finite.
#[inline(always)]
fn gate(gate: Gate, z: Quad) -> Quad {
    let [slope, offset] = if gate == Gate::Silu { [1.0, 0.0] } else { [0.0, 1.0] };
    z.mul_add(slope, offset.into()) * each!(sigmoid(z))
}

impl Op for Norm {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, _sequences: u32, tokens: u32) -> u32 {
        self.tasks(tokens).div_ceil(Self::WARPS / 2)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let heads = self.0.layout.value_heads.max(1);
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(self.tasks(cx.tokens())), warp) {
                cx.check(0, self.norm(cx, task % heads, task / heads * RUN as u32));
            }
        }
    }
}
