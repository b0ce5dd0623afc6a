//! From the raw inputs to the vectors in the scratch.

use core::ops::Range;

use super::scratch::Vectors;
use super::{BETA, Channels, G, WEIGHTS, Z, head_weights};
use crate::delta::convolve::{ByAge, store_normalised};
use crate::delta::{Decay, Gate, MAX_TAPS, Step};
use crate::math::silu;
use crate::op::{Context, MAX_WARPS, Op};
use crate::simt::{Loading, Mask, PASS, Quad, each, passes};

/// Tokens in a task. Its weights and the start of its window are loaded once for so many.
const RUN: u32 = 8;

/// The op that works out all that does not depend on the state.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Ready(pub Step);

impl Ready {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    /// For each run: q and k of each key head, and v and the gates of each value head.
    #[inline(always)]
    fn tasks_of_run(&self) -> u32 {
        (2 * (self.0.layout.key_heads + self.0.layout.value_heads)).max(1)
    }

    #[inline(always)]
    fn tasks(&self, tokens: u32) -> u32 {
        tokens.div_ceil(RUN) * self.tasks_of_run()
    }
}

impl Op for Ready {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, _sequences: u32, tokens: u32) -> u32 {
        self.tasks(tokens).div_ceil(Self::WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let (step, layout) = (&self.0, &self.0.layout);
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(self.tasks(cx.tokens())), warp) {
                let (first, number) =
                    (task / self.tasks_of_run() * RUN, task % self.tasks_of_run());
                let run = first..cx.tokens().min(first + RUN);
                let (is_key, number) = match number.checked_sub(2 * layout.key_heads) {
                    None => (true, number),
                    Some(rest) => (false, rest),
                };
                let heads = if is_key { layout.key_heads } else { layout.value_heads };
                let is_second = u32::from(number >= heads);
                let (part, head) =
                    (is_second + if is_key { 0 } else { 2 }, number - is_second * heads);
                let sound = if part < 3 {
                    Channels::new(step, cx, part, head).convolve(run)
                } else {
                    decays(step, cx, head, run.clone()) & gains(step, cx, head, run)
                };
                cx.check(first, sound);
            }
        }
    }
}

impl Channels<'_> {
    /// The last run also leaves the window.
    #[inline(always)]
    fn convolve(&self, run: Range<u32>) -> Mask {
        let (Self { step, cx, strip, .. }, taps) = (*self, self.step.layout.taps);
        let planes = cx.flat::<f32>(WEIGHTS).part(strip.weights, (taps + 1) * strip.width);
        let mut sound = Mask::splat(true);
        for start in passes(strip.width) {
            let (mut weights, mut inputs) = (ByAge::default(), ByAge::default());
            for age in 0..MAX_TAPS {
                if age < taps {
                    weights[age as usize] = self.plane(planes, age, start).load();
                    inputs[age as usize] = self.input_before(run.start, age, start);
                }
            }
            let bias = self.plane(planes, taps, start).load();
            for token in run.clone() {
                let (next, mut sum) =
                    (self.input((token + 1).min(run.end - 1), start).load(), bias);
                for age in (0..MAX_TAPS as usize).rev() {
                    if age < taps as usize {
                        sum = weights[age].mul_add(inputs[age], sum);
                    }
                }
                sound &= sum.is_finite() & inputs[0].is_within(step.rule.input_limit);
                sound &= self.store(token, start, each!(silu(sum)));
                for age in (1..MAX_TAPS as usize).rev() {
                    inputs[age] = inputs[age - 1];
                }
                inputs[0] = next.widen();
            }
            for age in 1..MAX_TAPS {
                if age < taps && run.end == cx.tokens() {
                    self.plane(self.windows[1], age - 1, start).store(inputs[age as usize]);
                }
            }
        }
        sound
    }

    #[inline(always)]
    fn store(&self, token: u32, start: u32, y: Quad) -> Mask {
        let vector = Vectors::new(&self.step.layout, self.cx, token).qkv(self.part, self.head);
        if self.part < 2 && start + PASS >= vector.len() {
            let scale = if self.part == 0 { self.step.rule.query_scale } else { 1.0 };
            return store_normalised(vector, start, y, scale);
        }
        vector.pass(start).store(y);
        Mask::splat(true)
    }
}

/// a.
#[inline(always)]
fn decays(step: &Step, cx: &Context, head: u32, run: Range<u32>) -> Mask {
    let (Step { layout, rule, .. }, weights) = (step, head_weights(step, cx, head));
    let (rate, mut sound) =
        (weights.get(layout.key_width() + layout.value_width()), Mask::splat(true));
    for start in passes(layout.key_width()) {
        let bias = weights.part(0u32, layout.key_width()).pass(start).load();
        for token in run.clone() {
            let g = if rule.decay == Decay::Head {
                cx.row(G, token, head, 1).load_first()
            } else {
                cx.row(G, token, head * layout.key_dim, layout.key_dim).pass(start).load()
            };
            let x = g.widen() + bias;
            Vectors::new(layout, cx, token).decay(head).pass(start).store(rule.decay_of(x, rate));
            sound &= x.is_finite();
        }
    }
    sound
}

/// β, and the gain.
#[inline(always)]
fn gains(step: &Step, cx: &Context, head: u32, run: Range<u32>) -> Mask {
    let (Step { layout, rule, .. }, mut sound) = (step, Mask::splat(true));
    let (len, width) = (layout.value_dim, layout.value_width());
    for start in passes(width) {
        let bias = head_weights(step, cx, head).part(layout.key_width(), width).pass(start).load();
        let weight = cx.flat::<f32>(WEIGHTS).part(layout.norm_weight(), width).pass(start).load();
        for token in run.clone() {
            let beta = cx.row(BETA, token, head, 1).load_first();
            let z = match rule.gate {
                Gate::None => Loading::zeros(),
                _ => cx.row(Z, token, head * len, len).pass(start).load(),
            };
            let (beta, z, to) =
                (beta.widen().0[0], z.widen() + bias, Vectors::new(layout, cx, token));
            to.gain(head).pass(start).store(weight * rule.gate_of(z));
            to.beta(head).cast::<u32>().set(0, rule.beta_of(beta).to_bits());
            sound &= z.is_finite() & beta.is_finite();
        }
    }
    sound
}
