//! The convolution of each channel over time: y = bias + Σⱼ w\[j\]·x\[t−W+1+j\], then SiLU or nothing.
//!
//! The taps are one plane of channels for each age of an input, the newest first, and so is the
//! state, which starts at age 1. Planes are padded to a multiple of four floats. A task is 128
//! channels of one sequence. The sum starts from the bias, and goes from the oldest input to the
//! newest.
//!
//! # Huge inputs
//!
//! An input stays in the window for W steps, and a failed step does not move the window. One that
//! is harmless under its first tap but overflows under a later one would so fail every step from
//! then on. It fails its own step instead.

use super::{WARPS, floats, rows_of};
use crate::delta::MAX_TAPS;
use crate::math::silu;
use crate::op::{Context, Count, Op};
use crate::simt::{F32, PASS, Quad, Span, each};

const X: u32 = 0;
const OUT: u32 = 1;
const STATE: u32 = 2;
const TAPS: u32 = 3;
const BIAS: u32 = 4;

/// The most that the window may add to an output. It is far above real use, and leaves later ops
/// room to multiply and to square.
const WINDOW_LIMIT: f32 = (1u64 << 40) as f32;

/// A plane for each age.
type ByAge = [Quad; MAX_TAPS as usize];

/// The op. Its operands are x, the output, the state, the taps and an optional bias.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Convolve {
    channels: u32,
    taps: u32,
    passes: Count,
    has_silu: bool,
}

impl Convolve {
    /// There is at least one channel, and there are 1 to [`MAX_TAPS`] taps.
    pub const fn new(channels: u32, taps: u32, has_silu: bool) -> Self {
        Self { channels, taps, passes: Count::new(channels.div_ceil(PASS)), has_silu }
    }

    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    /// A task's channels in one plane of a row of the taps or the state.
    #[inline(always)]
    fn plane(&self, cx: &Context, operand: u32, row: u32, plane: u32, start: u32) -> Span<f32> {
        let width = (self.channels + 3) & !3;
        floats(cx, operand, row, plane * width, width).pass(start)
    }

    /// The planes of a row, which begin with that of age `youngest`.
    #[inline(always)]
    fn load(&self, cx: &Context, operand: u32, row: u32, youngest: u32, start: u32) -> ByAge {
        let mut planes = ByAge::default();
        for age in youngest..MAX_TAPS {
            if age < self.taps {
                planes[age as usize] = self.plane(cx, operand, row, age - youngest, start).load();
            }
        }
        planes
    }

    #[inline(always)]
    fn convolve(&self, cx: &Context, sequence: u32, start: u32) {
        let (rows, len) = (rows_of(cx, sequence), (self.channels - start).min(PASS));
        let mut next = cx.row(X, rows.start, start, len).load();
        let weights = self.load(cx, TAPS, 0, 0, start);
        let bias = if cx.has(BIAS) { self.plane(cx, BIAS, 0, 0, start).load() } else { 0.0.into() };
        let bank = cx.committed_bank(sequence);
        let mut inputs = self.load(cx, STATE, bank, 1, start);

        let mut later_gain = Quad::default();
        for age in 1..MAX_TAPS as usize {
            let magnitude = F32::abs;
            later_gain = later_gain + each!(magnitude(weights[age]));
        }
        // The other half of a narrow output's range is for the bias and the newest input.
        let limit = WINDOW_LIMIT.min(0.5 * cx.operand(OUT).dtype.overflow());

        for row in rows.clone() {
            inputs[0] = next.widen();
            if row + 1 < rows.end {
                next = cx.row(X, row + 1, start, len).load();
            }
            let mut sum = bias;
            for age in (0..MAX_TAPS as usize).rev() {
                if age < self.taps as usize {
                    sum = weights[age].mul_add(inputs[age], sum);
                }
                if age > 0 {
                    inputs[age] = inputs[age - 1];
                }
            }
            let y = if self.has_silu { each!(silu(sum)) } else { sum };
            let is_stored = cx.row(OUT, row, start, len).store_checked(y);
            cx.check(row, is_stored & (inputs[0] * later_gain).is_within(limit));
        }

        for age in 1..MAX_TAPS {
            if age < self.taps {
                self.plane(cx, STATE, bank ^ 1, age - 1, start).store(inputs[age as usize]);
            }
        }
    }
}

impl Op for Convolve {
    const WARPS: u32 = WARPS;

    fn blocks(&self, sequences: u32, _tokens: u32) -> u32 {
        (sequences * self.passes.get()).div_ceil(WARPS)
    }

    /// Fetches both banks of the small state, so as not to wait for the ledger.
    #[inline(always)]
    fn prefetch(&self, cx: &Context, warp: u32, warps: u32) {
        for task in crate::op::turns(cx.share.of(cx.sequences() * self.passes.get()), warp, warps) {
            let (sequence, pass) = self.passes.split(task);
            let banks = 2 * u32::from(cx.slots.get(sequence));
            for age in 0..self.taps {
                self.plane(cx, TAPS, 0, age, pass * PASS).prefetch();
                if age > 0 {
                    self.plane(cx, STATE, banks, age - 1, pass * PASS).prefetch();
                    self.plane(cx, STATE, banks + 1, age - 1, pass * PASS).prefetch();
                }
            }
        }
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(cx.sequences() * self.passes.get()), warp) {
                let (sequence, pass) = self.passes.split(task);
                self.convolve(cx, sequence, pass * PASS);
            }
        }
    }
}
