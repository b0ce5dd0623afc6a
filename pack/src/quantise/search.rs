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

/// The best grid that was found. Each is judged as it will be stored, and the result is never worse
/// than min/max rounding, whether the columns count by their `importance` or all alike.
pub(super) fn best_grid(weights: &[f32], importance: &[f32], top: f32, float: Float) -> Grid {
    let least = weights.iter().copied().fold(f32::MAX, f32::min);
    let greatest = weights.iter().copied().fold(f32::MIN, f32::max);
    let step = (greatest - least) / top;
    let fit = |first, last| Grid::between(first, last, top, float).fit(weights, importance);

    // With the bias at the other end, rounding makes another grid.
    let (up, down) = (fit(least, greatest), fit(greatest, least));
    let min_max = if down.plain_error < up.plain_error { down } else { up };
    // The newcomer must be strictly better, which one whose error overflowed never is.
    let better = |holder: Fit, newcomer: Fit| {
        let wins = newcomer.error < holder.error && newcomer.plain_error <= min_max.plain_error;
        if wins { newcomer } else { holder }
    };
    let (mut best, mut promising) = (better(min_max, up), up);
    for high in INSETS {
        for low in INSETS {
            let is_down = high == 0.0 && low == 0.0;
            let tried =
                if is_down { down } else { fit(greatest - high * step, least + low * step) };
            best = better(best, tried);
            if tried.promise < promising.promise {
                promising = tried;
            }
        }
    }
    for _ in 0..ROUNDS {
        let next = promising.improved(float).fit(weights, importance);
        if next.error >= promising.error {
            break;
        }
        (best, promising) = (better(best, next), next);
    }
    best.grid
}
