//! What holds for a whole row: its settings, its position, and the random numbers that follow.

use crate::op::Context;
use crate::simt::{F32, Quad, Shared, Span};

/// Floats in a sampler's state, before padding: its position, as two digits of base 2²⁴, lower first.
/// So the state is floats like every other, and still exact.
pub const COUNTER_LEN: u32 = 2;

/// Bits of a whole number that every float can hold.
const DIGIT_BITS: u32 = f32::MANTISSA_DIGITS;
const BASE: u32 = 1 << DIGIT_BITS;

/// The settings of one row. They are data, so they can change from step to step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rule {
    /// Zero chooses the best token, whatever the others are.
    pub temperature: f32,
    /// Zero keeps all.
    pub top_k: u32,
    /// One keeps all.
    pub top_p: f32,
    /// With the position, it decides the random numbers.
    pub seed: u64,
}

impl Rule {
    /// Its size in a row of indices.
    pub const WORDS: u32 = 5;

    /// That row.
    pub const fn words(&self) -> [u32; Self::WORDS as usize] {
        let Self { temperature, top_k, top_p, seed } = *self;
        [temperature.to_bits(), top_k, top_p.to_bits(), seed as u32, (seed >> 32) as u32]
    }

    /// Whether the temperature is finite and not negative.
    #[inline(always)]
    pub const fn has_sound_temperature(&self) -> bool {
        (self.temperature >= 0.0) & (self.temperature < f32::INFINITY)
    }

    /// Whether top-p is above 0 and at most 1.
    #[inline(always)]
    pub const fn has_sound_top_p(&self) -> bool {
        (self.top_p > 0.0) & (self.top_p <= 1.0)
    }

    #[inline(always)]
    pub(super) fn read(words: Span<u32>) -> Self {
        Self {
            temperature: f32::from_bits(words.get(0)),
            top_k: words.get(1),
            top_p: f32::from_bits(words.get(2)),
            seed: u64::from(words.get(3)) | u64::from(words.get(4)) << 32,
        }
    }

    /// Whether it is sound, and not greedy.
    #[inline(always)]
    pub(super) fn draws(&self) -> bool {
        (self.temperature > 0.0) & self.has_sound_temperature() & self.has_sound_top_p()
    }

    /// What logits are multiplied by. It is finite, so the best logit's mass is exactly 1.
    #[inline(always)]
    pub(super) fn scale(&self) -> f32 {
        1.0 / if self.temperature < f32::MIN_POSITIVE {
            f32::MIN_POSITIVE
        } else {
            self.temperature
        }
    }
}

/// The start of a row's summary.
#[derive(Clone, Copy)]
pub(super) struct Header {
    /// As [`Rule::scale`], or zero to choose the best token.
    pub scale: f32,
    pub top_k: u32,
    pub top_p: f32,
    /// A hash of the seed and the position.
    key: u64,
}

impl Header {
    /// Its words.
    pub const LEN: u32 = 5;

    #[inline(always)]
    pub fn new(rule: &Rule, position: u64) -> Self {
        let scale = if rule.draws() { rule.scale() } else { 0.0 };
        Self { scale, top_k: rule.top_k, top_p: rule.top_p, key: hash(hash(rule.seed) ^ position) }
    }

    #[inline(always)]
    pub fn write(&self, to: Span<u32>) {
        let Self { scale, top_k, top_p, key } = *self;
        to.set(0, scale.to_bits());
        to.set(1, top_k);
        to.set(2, top_p.to_bits());
        to.set(3, key as u32);
        to.set(4, (key >> 32) as u32);
    }

    #[inline(always)]
    pub fn read(from: Shared) -> Self {
        Self {
            scale: from.get(0),
            top_k: from.get(1).to_bits(),
            top_p: from.get(2),
            key: u64::from(from.get(3).to_bits()) | u64::from(from.get(4).to_bits()) << 32,
        }
    }

    /// The number from 0 to 1 for the row's draw number `draw`.
    #[inline(always)]
    pub fn uniform(&self, draw: u32) -> f32 {
        (hash(self.key ^ u64::from(draw)) >> (64 - DIGIT_BITS)) as u32 as f32 * (1.0 / BASE as f32)
    }
}

/// The position of a row, or `None` if the state `counter` holds none. A sequence's last row also
/// writes the spare bank.
#[inline(always)]
pub(super) fn take_position(cx: &Context, counter: u32, row: u32) -> Option<u64> {
    let sequence = row / cx.tokens().max(1);
    let token = row - sequence * cx.tokens();
    let (banks, stride) = (cx.flat::<f32>(counter), u64::from(cx.operand(counter).row_stride));
    let bank = u64::from(cx.committed_bank(sequence));
    let committed = banks.part(bank * stride, COUNTER_LEN);
    let (low, high) = (committed.get(0), committed.get(1));
    let position =
        (u64::from(high as u32) << DIGIT_BITS) + u64::from(low as u32) + u64::from(token);
    if token + 1 == cx.tokens() {
        let mut digits = Quad::default();
        digits.0[0] = F32::splat(((position + 1) as u32 % BASE) as f32);
        digits.0[1] = F32::splat((((position + 1) >> DIGIT_BITS) as u32 % BASE) as f32);
        banks.part((bank ^ 1) * stride, COUNTER_LEN.next_multiple_of(4)).store(digits);
    }
    if is_digit(low) & is_digit(high) { Some(position) } else { None }
}

#[inline(always)]
fn is_digit(value: f32) -> bool {
    (value as u32 % BASE) as f32 == value
}

/// The first number of the SplitMix64 sequence from `state`.
#[inline(always)]
fn hash(state: u64) -> u64 {
    let mut bits = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb)] {
        bits = (bits ^ bits >> shift).wrapping_mul(factor);
    }
    bits ^ bits >> 31
}
