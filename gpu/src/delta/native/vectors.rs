//! The small vectors of a head: from the raw inputs to what the state needs, and from its sums to the
//! output.

use super::super::convolve::L2_EPS;
use super::super::finish::MAX_CORRECTION;
use super::super::{Decay, Gate, Layout};
use super::Token;
use crate::math::{Floats, exp_of_negative, sigmoid, silu, softplus};
use crate::native::sums::{dot, pass_lines};
use crate::native::{Check, Line, Register, Room, Row, Vector, WIDTH, apart, apply};
use crate::ops::squares::inverse_rms;
use crate::simt::{Span, sqrt};

/// Each is padded to whole passes: the decay and the gate with finite numbers, and the others with
/// zeros. A head that fails must leave the padding so.
pub struct Vectors<'r> {
    pub q: &'r mut [Line],
    pub k: &'r mut [Line],
    pub decay: &'r mut [Line],
    pub v: &'r mut [Line],
    /// Dᵀk and Dᵀq.
    pub along_k: &'r mut [Line],
    pub along_q: &'r mut [Line],
    pub beta: f32,
    /// o, before its norm.
    o: &'r mut [Line],
    gate: &'r mut [Line],
    qk: f32,
}

impl<'r> Vectors<'r> {
    pub const fn lines(layout: &Layout) -> u32 {
        3 * pass_lines(layout.key_dim) + 5 * pass_lines(layout.value_dim)
    }

    pub fn new(layout: &Layout, mut room: Room<'r>) -> Self {
        let (keys, values) = (pass_lines(layout.key_dim), pass_lines(layout.value_dim));
        let [q, k, decay, v, along_k, along_q, o, gate] =
            [keys, keys, keys, values, values, values, values, values].map(|len| {
                let lines = room.take(len);
                lines.fill(Line::default());
                lines
            });
        Self { q, k, decay, v, along_k, along_q, beta: 0.0, o, gate, qk: 0.0 }
    }

    /// Readies q and k. Like the next two, it says whether all was finite.
    #[inline(always)]
    pub fn ready_keys<R: Register>(
        &mut self,
        token: &Token,
        head: u32,
        keeps_window: bool,
    ) -> bool {
        let (mut is_sound, scale) = (true, token.params.rule.query_scale);
        for (part, lines, scale) in [(0, &mut *self.q, scale), (1, &mut *self.k, 1.0)] {
            is_sound &= convolve::<R>(token, part, head, keeps_window, lines);
            let squares = dot::<R>(lines, lines);
            let inverse_norm = 1.0 / sqrt(squares + L2_EPS);
            // Not the padding, where a NaN would stay for the next row.
            for (_, line) in starts(token.params.layout.key_dim).zip(lines) {
                *line = (Vector::<R>::from(*line) * inverse_norm * scale).line();
            }
            is_sound &= squares.is_finite();
        }
        self.qk = dot::<R>(self.q, self.k);
        is_sound
    }

    /// Readies v, the decay and β.
    #[inline(always)]
    pub fn ready_head<R: Register>(&mut self, token: &Token, head: u32) -> bool {
        let (params, mut check) = (token.params, Check::<R>::new());
        let (layout, rule) = (&params.layout, &params.rule);
        let weights = params.weights.part(layout.head_weights(head), layout.head_weights_len());
        let bias = weights.part(0u32, layout.key_width());
        let rate = weights.get(layout.key_width() + layout.value_width());
        let len = if rule.decay == Decay::Head { 1 } else { layout.key_dim };
        let g = Row::from(params.g.part(token.row, head * len, len));
        let of_head = Vector::from(g.load::<R>(0).first());
        for (start, line) in starts(layout.key_dim).zip(&mut *self.decay) {
            let x = if rule.decay == Decay::Head { of_head } else { g.load(start) }
                + bias.vector(start);
            check.finite(x);
            *line = x.line();
        }
        apply::<R>(
            self.decay,
            layout.key_dim,
            #[inline(always)]
            |x| {
                exp_of_negative(if rule.decay == Decay::BoundedChannel {
                    sigmoid(x * rate) * rule.lower_bound
                } else {
                    softplus(x) * -rate
                })
            },
        );

        let beta = Row::from(params.beta.part(token.row, head, 1)).load(0);
        check.finite(beta);
        self.beta = sigmoid(beta).first() * rule.beta_scale;
        convolve::<R>(token, 2, head, true, self.v) & check.has_passed()
    }

    /// Writes the output.
    #[inline(always)]
    pub fn finish<R: Register>(&mut self, token: &Token, head: u32) -> bool {
        let (params, mut check) = (token.params, Check::<R>::new());
        let (layout, rule, len) = (&params.layout, &params.rule, params.layout.value_dim);
        for i in 0..len.div_ceil(WIDTH) as usize {
            let u = (Vector::from(self.v[i]) - self.along_k[i]) * self.beta;
            check.within(u, MAX_CORRECTION);
            self.o[i] = u.mul_add(self.qk, self.along_q[i]).line();
        }
        let squares = dot::<R>(self.o, self.o);
        let r = inverse_rms(squares, len, rule.norm_eps);

        let norm_weight = params.weights.part(layout.norm_weight(), layout.value_width());
        let is_gate_sound = rule.gate == Gate::None || self.ready_gate::<R>(token, head);
        let output = Row::from(params.output.part(token.row, head * len, len));
        for ((start, &o), &gate) in starts(len).zip(&*self.o).zip(&*self.gate) {
            let weight = norm_weight.vector::<R>(start);
            let y =
                Vector::from(o) * r * if rule.gate == Gate::None { weight } else { weight * gate };
            check.within(y, output.overflow());
            output.store(start, y);
        }
        check.has_passed() && squares.is_finite() && is_gate_sound
    }

    #[inline(always)]
    fn ready_gate<R: Register>(&mut self, token: &Token, head: u32) -> bool {
        let (params, mut check) = (token.params, Check::<R>::new());
        let (layout, len) = (&params.layout, params.layout.value_dim);
        let z = Row::from(params.z.part(token.row, head * len, len));
        let bias = params
            .weights
            .part(layout.head_weights(head) + layout.key_width(), layout.value_width());
        for (start, line) in starts(len).zip(&mut *self.gate) {
            let z = z.load(start) + bias.vector(start);
            check.finite(z);
            *line = z.line();
        }
        let is_silu = params.rule.gate == Gate::Silu;
        apply::<R>(
            self.gate,
            len,
            #[inline(always)]
            |z| (if is_silu { z } else { 1.0.into() }) * sigmoid(z),
        );
        check.has_passed()
    }
}

/// Where each line of `len` floats starts.
#[inline(always)]
fn starts(len: u32) -> impl Iterator<Item = u32> {
    (0..len.div_ceil(WIDTH)).map(|line| line * WIDTH)
}

/// The convolution and the SiLU of a head of q (`part` 0), k (1) or v (2).
#[inline(always)]
#[expect(clippy::redundant_closure, reason = "only a closure is sure to be inlined")]
fn convolve<R: Register>(
    token: &Token,
    part: u32,
    head: u32,
    keeps_window: bool,
    to: &mut [Line],
) -> bool {
    apart!(R, {
        let (params, mut check) = (token.params, Check::<R>::new());
        let (strip, taps) = (params.layout.strip(part, head), params.layout.taps);
        let newest =
            Row::from(params.qkv[part as usize].part(token.row, head * strip.len, strip.len));
        let plane = |all: Span<f32>, first: u32, number: u32| {
            all.part(first + number * strip.width, strip.width)
        };

        let bias = plane(params.weights, strip.weights, taps);
        for (start, line) in starts(strip.len).zip(&mut *to) {
            *line = bias.vector::<R>(start).line();
        }
        // From the oldest input on, so that a window can move on in place.
        for age in (0..taps).rev() {
            let weights = plane(params.weights, strip.weights, age);
            let inputs =
                if age == 0 { newest } else { plane(token.before, strip.window, age - 1).into() };
            let is_kept = keeps_window && age + 1 < taps;
            let kept = is_kept.then(|| plane(token.after, strip.window, age));
            for (start, line) in starts(strip.len).zip(&mut *to) {
                let input = inputs.load::<R>(start);
                *line = weights.vector(start).mul_add(input, *line).line();
                if let Some(kept) = kept {
                    kept.set_vector(start, input);
                }
                if age == 0 {
                    check.within(input, params.rule.input_limit);
                }
            }
        }
        for (_, &line) in starts(strip.len).zip(&*to) {
            check.finite(line.into());
        }
        apply::<R>(
            to,
            strip.len,
            #[inline(always)]
            |x| silu(x),
        );
        check.has_passed()
    })
}
