//! A published case of burn_dragon's RWKV-8 memory: H = 2, T = 5, L = 4 and E = 6.
//!
//! Its tensors are ramps over their flat index, with the heads outermost. Here the tokens are.

use super::Sequence;

const HEADS: usize = 2;
const TOKENS: usize = 5;
const KEY_DIM: usize = 4;
const VALUE_DIM: usize = 6;

/// `rho_norm` after the last token.
pub const FINAL_NORM: [f64; HEADS * KEY_DIM] =
    [1.5544561, 1.5578794, 1.5574768, 1.5537275, 2.7866828, 2.7363230, 2.6847200, 2.6322460];

/// The inputs and the initial state.
pub fn sequence() -> Sequence {
    let rho = ramp(HEADS * KEY_DIM * VALUE_DIM, -0.1, 0.009);
    Sequence {
        heads: HEADS,
        decay: vec![0.97, 0.95, 0.93, 0.91, 0.96, 0.94, 0.92, 0.90],
        state: [rho, ramp(HEADS * KEY_DIM, 0.4, 0.021)].concat(),
        q: ramp_by_token(KEY_DIM, 0.15, 0.013),
        v: ramp(TOKENS * VALUE_DIM, -0.2, 0.017),
    }
}

/// What the loss weighs each element of the context with, which is also the context's gradient.
pub fn loss_weights() -> Vec<f64> {
    ramp_by_token(VALUE_DIM, -0.05, 0.011)
}

fn ramp(len: usize, first: f64, slope: f64) -> Vec<f64> {
    (0..len).map(|i| first + slope * i as f64).collect()
}

/// A ramp over `[H, T, width]`, in the order `[T, H, width]`.
fn ramp_by_token(width: usize, first: f64, slope: f64) -> Vec<f64> {
    let by_head = ramp(HEADS * TOKENS * width, first, slope);
    let row = |n: usize| &by_head[(n % HEADS * TOKENS + n / HEADS) * width..][..width];
    (0..TOKENS * HEADS).flat_map(row).copied().collect()
}
