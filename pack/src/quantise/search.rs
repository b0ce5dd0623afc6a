//! The search for a group's grid.
//!
//! The error has many local minima: with few bits, because it pays to clip the outermost weights,
//! and with many, because some grids happen to pass closer to the weights than others. So several
//! grids are tried, and least squares then moves the most promising one into its minimum.

use deltastep_image::Float;

use super::grid::{Fit, Grid};

/// How far inside the least and the greatest weight a grid's ends are tried, in steps of the grid.
/// In that unit the same few serve every width.
const INSETS: [f32; 3] = [0.0, 0.3, 0.6];

/// The most rounds of least squares.
const ROUNDS: usize = 4;

/// The best grid that was found. Each is judged as it will be stored, and plain min/max rounding
/// is among them, so the result is never worse than that.
pub(super) fn best_grid(weights: &[f32], top: f32, float: Float) -> Grid {
    let least = weights.iter().copied().fold(f32::MAX, f32::min);
    let greatest = weights.iter().copied().fold(f32::MIN, f32::max);
    let step = (greatest - least) / top;
    let fit = |first, last| Grid::between(first, last, top, float).fit(weights);

    let mut best = fit(least, greatest);
    let mut promising = best;
    // These run downwards: with the bias at the other end, rounding makes other grids of them.
    for first in INSETS.map(|inset| greatest - inset * step) {
        for last in INSETS.map(|inset| least + inset * step) {
            let tried = fit(first, last);
            best = better(best, tried);
            if tried.promise < promising.promise {
                promising = tried;
            }
        }
    }
    for _ in 0..ROUNDS {
        let next = promising.improved(float).fit(weights);
        if next.error >= promising.error {
            break;
        }
        promising = next;
    }
    better(best, promising).grid
}

/// The newcomer must be strictly better, which one whose error overflowed never is.
fn better(holder: Fit, newcomer: Fit) -> Fit {
    if newcomer.error < holder.error { newcomer } else { holder }
}
