//! The values that a group's codes stand for, and how well they fit its weights.

use std::iter::zip;

use deltastep_image::Float;
use half::{bf16, f16};

/// Sums run in so many strands, which the compiler makes into vectors. Their order is fixed here,
/// and there is no fused multiply-add, so every machine finds the same grid.
const LANES: usize = 8;

/// Adding and subtracting this rounds a small number to a whole one, to even on a tie. Unlike
/// `round_ties_even`, that is a vector instruction on every x86-64.
const ROUNDER: f32 = (1 << 23) as f32;

/// scale·code + bias, for the codes from 0 to `top`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    pub scale: f32,
    pub bias: f32,
    pub top: f32,
}

/// What a grid leaves over of a group, and the change to it that would leave the least if every
/// weight kept its code.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fit {
    pub grid: Grid,
    /// The sum of the squared residuals.
    pub plain_error: f32,
    /// The same, each times its column's importance. The means below are weighted likewise.
    pub error: f32,
    /// That sum after the change, were scale and bias not rounded.
    pub promise: f32,
    mean_code: f32,
    mean_residual: f32,
    /// The slope of the residuals over the codes: what the scale lacks.
    slope: f32,
}

impl Grid {
    /// The grid that a file can hold nearest to the one from `first` to `last`.
    pub fn between(first: f32, last: f32, top: f32, float: Float) -> Self {
        Self { scale: stored((last - first) / top, float), bias: stored(first, float), top }
    }

    /// A function from a weight to its nearest code.
    pub fn coder(self) -> impl Fn(f32) -> f32 {
        let per_scale = self.scale.recip();
        move |weight| {
            let steps = (weight - self.bias) * per_scale;
            // Not `clamp`, which would keep the NaN that a scale of 0 makes.
            let steps = if steps > 0.0 { steps } else { 0.0 };
            let steps = if steps < self.top { steps } else { self.top };
            (steps + ROUNDER) - ROUNDER
        }
    }

    /// Rounds a group, which is whole vectors, to this grid.
    pub fn fit(self, weights: &[f32], importance: &[f32]) -> Fit {
        let code_of = self.coder();
        let mut sums = [[0.0f32; LANES]; 7];
        let (weights, importance) = (weights.as_chunks::<LANES>(), importance.as_chunks::<LANES>());
        for (weights, importance) in zip(weights.0, importance.0) {
            for (lane, (&weight, &importance)) in zip(weights, importance).enumerate() {
                let code = code_of(weight);
                let residual = (weight - self.bias) - self.scale * code;
                let (counted_code, counted_residual) = (importance * code, importance * residual);
                sums[0][lane] += importance;
                sums[1][lane] += counted_code;
                sums[2][lane] += counted_code * code;
                sums[3][lane] += counted_residual;
                sums[4][lane] += counted_residual * code;
                sums[5][lane] += counted_residual * residual;
                sums[6][lane] += residual * residual;
            }
        }
        let [count, codes, squared_codes, residuals, products, error, plain_error] =
            sums.map(total);
        let (mean_code, mean_residual) = (codes / count, residuals / count);
        let (variance, covariance) =
            (squared_codes - codes * mean_code, products - codes * mean_residual);
        let slope = if variance > 0.0 { covariance / variance } else { 0.0 };
        let promise = error - residuals * mean_residual - slope * covariance;
        Fit { grid: self, plain_error, error, promise, mean_code, mean_residual, slope }
    }
}

impl Fit {
    /// The changed grid, as a file can hold it. The bias makes up for the rounding of the scale.
    pub fn improved(self, float: Float) -> Grid {
        let scale = stored(self.grid.scale + self.slope, float);
        let shift = self.mean_residual - (scale - self.grid.scale) * self.mean_code;
        Grid { scale, bias: stored(self.grid.bias + shift, float), top: self.grid.top }
    }
}

fn total([a, b, c, d, e, f, g, h]: [f32; LANES]) -> f32 {
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

/// The nearest number of this type.
fn stored(value: f32, float: Float) -> f32 {
    match float {
        Float::F32 => value,
        Float::Bf16 => bf16::from_f32(value).to_f32(),
        Float::F16 => f16::from_f32(value).to_f32(),
    }
}
