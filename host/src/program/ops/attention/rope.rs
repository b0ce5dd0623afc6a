//! The rotary embedding: its frequencies, and the op that applies it alone.

use core::f64::consts::TAU;

use deltastep_gpu::op::Count;
use deltastep_gpu::ops::{Settings, attention as kernel};

use crate::program::draft::Draft;
use crate::program::handles::Key;
use crate::program::node::Content;
use crate::{Buffer, Builder, CacheShape, Indices};

/// A rotary embedding.
///
/// It turns the first `rotated_dim` elements of a head. With h half of that, element i pairs with
/// element i + h, and turns by θ^(−i/h) radians for each position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rope {
    rotated_dim: usize,
    theta: f32,
    llama3: Option<Llama3>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Llama3 {
    factor: f32,
    low: f32,
    high: f32,
    context: usize,
}

impl Rope {
    /// `rotated_dim` is even and at most the size of a head, and `theta` is at least 1.
    pub const fn new(rotated_dim: usize, theta: f32) -> Self {
        Self { rotated_dim, theta, llama3: None }
    }

    /// Scales the frequencies as Llama 3 does. A pair that makes at most `low_freq_factor` turns
    /// within the `original_context` is slowed by `factor`, and one that makes `high_freq_factor` or
    /// more is not. Between the two, the frequency is blended in proportion.
    #[must_use]
    pub const fn with_llama3_scaling(
        self,
        factor: f32,
        low_freq_factor: f32,
        high_freq_factor: f32,
        original_context: usize,
    ) -> Self {
        let (low, high, context) = (low_freq_factor, high_freq_factor, original_context);
        Self { llama3: Some(Llama3 { factor, low, high, context }), ..self }
    }

    const fn check(&self, op: &mut Draft, head_dim: usize) {
        op.range("the rotated size", self.rotated_dim, 2, head_dim);
        op.require(self.rotated_dim.is_multiple_of(2), "the rotated size", "even");
        op.require(self.theta >= 1.0 && self.theta.is_finite(), "theta", "finite and at least 1");
        if let Some(Llama3 { factor, low, high, context }) = self.llama3 {
            op.require(
                factor >= 1.0 && factor.is_finite(),
                "RoPE's factor",
                "finite and at least 1",
            );
            let is_ordered = 0.0 < low && low < high && high.is_finite();
            op.require(is_ordered, "RoPE's low and high factors", "positive, finite and rising");
            op.range("the original context", context, 1, CacheShape::MAX_CAPACITY);
        }
    }

    /// Fills the kernel's table. This takes only operations that IEEE 754 defines to the bit, so it is
    /// the same on every host.
    pub(in crate::program) fn write_frequencies(&self, table: &mut [u8]) {
        let (wholes, rests) = table.as_chunks_mut().0.split_at_mut(self.rotated_dim / 2);
        let (ratio, mut turns) = (inverse_root(self.theta.into(), wholes.len()), 1.0 / TAU);
        for (whole, rest) in wholes.iter_mut().zip(rests) {
            let steps = turns * self.llama3.map_or(1.0, |it| it.gain(turns)) * (1u64 << 32) as f64;
            let nearest = (steps + 0.5) as u32;
            (*whole, *rest) =
                (nearest.to_ne_bytes(), ((steps - f64::from(nearest)) as f32).to_ne_bytes());
            turns *= ratio;
        }
    }
}

impl Llama3 {
    /// What multiplies a frequency of `turns` for each position.
    fn gain(self, turns: f64) -> f64 {
        let (low, high) = (f64::from(self.low), f64::from(self.high));
        let kept = ((turns * self.context as f64 - low) / (high - low)).clamp(0.0, 1.0);
        kept + (1.0 - kept) / f64::from(self.factor)
    }
}

/// x^(−1/n) for x ≥ 1, by bisection: `core` has neither roots nor powers.
pub(super) const fn inverse_root(x: f64, n: usize) -> f64 {
    let (mut low, mut high) = (0.0, 1.0);
    loop {
        let (middle, mut product, mut factors) = ((low + high) / 2.0, x, 0);
        if middle == low || middle == high {
            return high;
        }
        while factors < n {
            (product, factors) = (product * middle, factors + 1);
        }
        if product < 1.0 { low = middle } else { high = middle }
    }
}

impl Builder<'_> {
    /// Rotates each head of `x`, to the one position that `positions` has for its row. One of 2²⁴ or
    /// more fails the step. This takes two nodes.
    ///
    /// Attention knows its positions, and rotates by itself: see [`Attention`](crate::Attention).
    pub const fn rope(
        &mut self,
        rope: Rope,
        head_dim: usize,
        positions: Indices,
        x: Buffer,
        output: Buffer,
    ) {
        self.begin("rope").range("the size of a head", head_dim, 1, CacheShape::MAX_DIM);
        let (frequencies, width) = (self.frequencies("rope", rope, head_dim), x.width());
        let mut op = self.begin("rope");
        op.may_index("positions", Some(positions), 1);
        op.reads("x", x, width);
        op.require(width.is_multiple_of(head_dim), "the width", "a whole number of heads");
        op.uses("frequencies", frequencies);
        op.writes("output", output, width);
        if !op.has_failed() {
            let heads = Count::new((width / head_dim) as u32);
            op.end(Settings::Rope(kernel::Rope { heads, head_dim: head_dim as u32 }));
        }
    }

    /// Checks the settings for an `op`, and declares their table.
    pub(super) const fn frequencies(
        &mut self,
        op: &'static str,
        rope: Rope,
        head_dim: usize,
    ) -> Key {
        rope.check(&mut self.begin(op), head_dim);
        let bytes = if self.has_failed() { 0 } else { 4 * rope.rotated_dim as u64 };
        self.weights = self.weights.then(bytes);
        self.push(op, bytes, self.weights, Content::Frequencies(rope))
    }
}
