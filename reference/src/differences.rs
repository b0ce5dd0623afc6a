//! Gradients by finite differences, which need nothing but a forward pass.

/// Small enough for the curvature to vanish, and large enough for f64 to leave nine digits.
const STEP: f64 = 1e-6;

/// The slope of `loss` along each element of `x`, by central differences.
pub fn slopes(x: &[f64], loss: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    let moved = |i: usize, step: f64| {
        let mut x = x.to_vec();
        x[i] += step;
        loss(&x)
    };
    (0..x.len()).map(|i| (moved(i, STEP) - moved(i, -STEP)) / (2.0 * STEP)).collect()
}
