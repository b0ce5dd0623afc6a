//! From a chunk's raw q, k or v to f16. A lane has four channels of every token.

use super::{TAPS, VALUE_SCALE};
use crate::delta::convolve::L2_EPS;
use crate::delta::prefill::{Channels, WEIGHTS};
use crate::math::quick::{self, silu};
use crate::simt::{Dtype, F32, Mask, PASS, Quad, TILE, U32, each, lane, routine};

const TOKENS: usize = TILE as usize;

/// Inputs ahead of a chunk that its first token meets.
const AHEAD: usize = TAPS - 1;

/// One pass of each token of the chunk that starts at token `first`. Past the last, the inputs are zero.
/// Also tells whether they are within their limit; what else is not finite shows in the results.
#[inline(always)]
pub(super) fn convolve(channels: &Channels, first: u32, start: u32) -> ([[U32; 2]; TOKENS], Mask) {
    let (&Channels { step, cx, part, head, strip, windows }, taps) =
        (channels, channels.step.layout.taps);
    let ahead = first.min(AHEAD as u32);
    let rows = (first - ahead, (cx.tokens() - first).min(TILE) + ahead);
    let patch =
        channels.tensor().patch(rows, (head * strip.len + start, PASS.min(strip.len - start)));
    let mut inputs: [Quad; AHEAD + TOKENS] = patch.load(
        #[inline(always)]
        |i| (U32::splat(i as u32 + ahead) - AHEAD as u32, lane() * 4, 0),
    );

    let planes = cx.flat::<f32>(WEIGHTS).part(strip.weights, (taps + 1) * strip.width);
    let (bias, mut weights) = (channels.plane(planes, taps, start).load(), [Quad::default(); TAPS]);
    for age in 0..TAPS {
        if (age as u32) < taps {
            weights[age] = channels.plane(planes, age as u32, start).load();
            if age > 0 && first == 0 {
                inputs[AHEAD - age] = channels.plane(windows[0], age as u32 - 1, start).load();
            }
        }
    }

    let (mut sound, mut outputs) = (Mask::splat(true), [[U32::splat(0); 2]; TOKENS]);
    let (mut all, mut factors) = ([Quad::default(); TOKENS], [VALUE_SCALE; TOKENS]);
    for token in 0..TOKENS {
        sound &= inputs[AHEAD + token].is_within(step.rule.input_limit);
        all[token] = routine!({
            let mut sum = bias;
            for age in (0..TAPS).rev() {
                sum = weights[age].mul_add(inputs[AHEAD + token - age], sum);
            }
            each!(silu(sum))
        });
    }
    if part < 2 {
        for token in 0..TOKENS {
            let squares = routine!(all[token].dot(all[token], F32::splat(0.0)).sum());
            factors[token] = quick::inverse_norm(squares, L2_EPS);
        }
    }
    for token in 0..TOKENS {
        outputs[token] = routine!((all[token] * factors[token]).to_pairs(Dtype::F16));
    }
    (outputs, sound)
}

/// Writes one pass of the window that follows the last token.
#[inline(always)]
pub(super) fn leave_window(channels: &Channels, start: u32) {
    for age in 1..channels.step.layout.taps {
        let input = channels.input_before(channels.cx.tokens(), age, start);
        channels.plane(channels.windows[1], age - 1, start).store(input);
    }
}
