//! Rounding weights to MLX's affine format, with the scales and biases that leave the least
//! squared error, in which each column counts by its [`importance()`].
//!
//! Rows are independent, so the caller spreads them over threads, and the result does not depend
//! on how.

mod grid;
mod importance;
mod search;
#[cfg(test)]
mod tests;

use std::iter::zip;

use deltastep_image::Float;

use crate::rows;
use grid::Grid;
pub(crate) use importance::importance;

/// The type of the scales and biases for weights that were stored as `source`. It has their range.
pub(crate) fn scale_type(source: Float) -> Float {
    if source == Float::F16 { Float::F16 } else { Float::Bf16 }
}

/// Writes finite `values` as an affine `row` of the image.
pub(crate) fn row(
    values: &[f32],
    importance: &[f32],
    (bits, group, float): (u8, u8, Float),
    row: &mut [u8],
) {
    let (bits, group) = (usize::from(bits), usize::from(group));
    let (codes, floats) = row.split_at_mut(values.len() * bits / 8);
    let (scales, biases) = floats.split_at_mut(floats.len() / 2);
    let columns = zip(values.chunks_exact(group), importance.chunks_exact(group));
    let groups = zip(columns, codes.chunks_exact_mut(group * bits / 8));
    let floats = zip(scales.chunks_exact_mut(2), biases.chunks_exact_mut(2));
    for (((weights, importance), codes), (scale, bias)) in zip(groups, floats) {
        let grid = search::best_grid(weights, importance, ((1 << bits) - 1) as f32, float);
        write_codes(grid, weights, bits, codes);
        rows::narrow(float, &[grid.scale], scale);
        rows::narrow(float, &[grid.bias], bias);
    }
}

fn write_codes(grid: Grid, weights: &[f32], bits: usize, codes: &mut [u8]) {
    let code_of = grid.coder();
    // Eight codes fill whole bytes.
    for (weights, bytes) in zip(weights.as_chunks::<8>().0, codes.chunks_exact_mut(bits)) {
        let codes = weights.map(|weight| code_of(weight) as u8);
        let word = codes.iter().rfold(0, |word, &code| word << bits | u64::from(code));
        bytes.copy_from_slice(&word.to_le_bytes()[..bits]);
    }
}
