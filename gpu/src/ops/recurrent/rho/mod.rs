//! The rho recurrence, forward and backward. For each head, a token reads and then writes:
//!
//! ```text
//! context = (Σᵢ q[i]/(rho_norm[i] + ε)·rho[i]) / (Σq + ε)
//! rho[i] ← decay[i]·rho[i] + q[i]·v          rho_norm[i] ← decay[i]·rho_norm[i] + q[i]
//! ```
//!
//! Each of rho's E columns is a line of a tile (see `tile.rs`), and a warp holds 128 of its L rows at
//! a time. Every warp works out the `rho_norm` of its rows for itself. A bank is the tiles, and then
//! one line of `rho_norm` for each head.

mod backward;
mod forward;

pub use backward::{Gather, Scale, Sweep, Sweeps};
pub use forward::Forward;

use super::floats;
use super::tile::{HALF_LINES, Tile};
use super::tiling::{Place, Tiling};
use crate::op::Context;
use crate::simt::{F32, Loading, Mask, PASS, Quad, Span, each};

// The first operands, in both directions.
const Q: u32 = 0;
const V: u32 = 1;
const DECAY: u32 = 2;
const INITIAL: u32 = 3;

const EPS: f32 = 1e-6;

/// The magnitude from which a divisor fails its step, since `inverse` does not reach that far.
const DIVISOR_LIMIT: f32 = (1u128 << 125) as f32;

/// Floats in a bank.
pub const fn bank_len(tiling: &Tiling) -> u64 {
    tiling.floats() + (tiling.heads() * tiling.width()) as u64
}

/// 1/(x + ε), by Newton's method. A division would branch on the GPU, once for each element.
#[inline(always)]
fn inverse(x: F32) -> F32 {
    /// Taking a float's bits from these negates its exponent, and is off by an eighth at most.
    const GUESS: u32 = 0x7ef3_11c7;
    let divisor = x + EPS;
    let mut inverse = F32::from_bits(divisor.to_bits() * u32::MAX + GUESS);
    for _ in 0..3 {
        inverse = (-divisor).mul_add(inverse, 1.0).mul_add(inverse, inverse);
    }
    inverse
}

/// Whether `inverse` can take x.
#[inline(always)]
fn is_divisor(x: impl Into<Quad>) -> Mask {
    x.into().is_within(DIVISOR_LIMIT)
}

/// `view` if `is_wanted`, or else a view that reads as zeros and takes no stores.
#[inline(always)]
fn only_if(is_wanted: bool, view: Span<f32>) -> Span<f32> {
    view.part(0u32, if is_wanted { view.len() } else { 0 })
}

/// A token's q for the pass from `start` on, and its v for the tile.
#[inline(always)]
fn load_inputs(cx: &Context, tiling: &Tiling, row: u32, place: Place, start: u32) -> [Loading; 2] {
    let q = tiling.along(cx, Q, row, place.head).pass(start).load();
    [q, tiling.by_line(cx, V, row, Place { head: 0, ..place }).load()]
}

/// Has the L2 cache fetch the inputs of a token further on. A token's work is shorter than a trip to
/// memory, so loading one token ahead is not enough.
#[inline(always)]
fn prefetch_inputs(cx: &Context, tiling: &Tiling, row: u32, place: Place, start: u32) {
    const TOKENS_AHEAD: u32 = 4;
    if row + TOKENS_AHEAD < cx.rows() {
        tiling.along(cx, Q, row + TOKENS_AHEAD, place.head).pass(start).prefetch();
        tiling.by_line(cx, V, row + TOKENS_AHEAD, Place { head: 0, ..place }).prefetch();
    }
}

/// Where a tile and its head's `rho_norm` are kept.
#[derive(Clone, Copy)]
struct Memory {
    lines: Span<f32>,
    norm: Span<f32>,
}

impl Memory {
    /// Reads as zeros and takes no stores.
    const NONE: Self = Self { lines: Span::EMPTY, norm: Span::EMPTY };

    /// In the committed bank of the operand `state`, or in the spare one. It may be absent.
    #[inline(always)]
    fn in_state(cx: &Context, tiling: &Tiling, state: u32, place: Place, is_spare: bool) -> Self {
        if !cx.has(state) {
            return Self::NONE;
        }
        let bank = cx.committed_bank(place.sequence) ^ u32::from(is_spare);
        let start = tiling.floats() as u32 + place.head * tiling.width();
        let norm = floats(cx, state, bank, start, tiling.width());
        // A head's tiles all arrive at the same `rho_norm`, and the first stores it.
        let norm = only_if(!is_spare || place.tile == 0, norm);
        Self { lines: tiling.memory(cx, state, bank, place), norm }
    }

    /// The at most 128 rows from `start` on, if there are any.
    #[inline(always)]
    fn pass(self, start: u32) -> Self {
        let cut = |view: Span<f32>, lines: u32| {
            view.up_to((start * lines).min(view.len()).into(), (PASS * lines).into())
        };
        Self { lines: cut(self.lines, Piece::LINES), norm: cut(self.norm, 1) }
    }
}

/// One pass of a tile, with the `rho_norm` and the decay of its rows.
struct Piece {
    rho: Tile,
    norm: Quad,
    decay: Quad,
}

impl Piece {
    const LINES: u32 = 2 * HALF_LINES;

    #[inline(always)]
    fn load(cx: &Context, tiling: &Tiling, from: Memory, head: u32, start: u32) -> Self {
        let (rho, norm) = (Tile::load(from.pass(start).lines, false), from.pass(start).norm.load());
        Self { rho, norm, decay: tiling.along(cx, DECAY, 0, head).pass(start).load().widen() }
    }

    /// 1/(`rho_norm` + ε).
    #[inline(always)]
    fn inverse_norm(&self) -> Quad {
        each!(inverse(self.norm))
    }

    #[inline(always)]
    fn write(&mut self, q: Quad, v: Quad) {
        self.rho.decay([self.decay; 2]);
        self.rho.add_outer(v, [q; 2]);
        self.norm = self.norm.mul_add(self.decay, q);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_inverse_is_within_two_units_up_to_the_limit() {
        let magnitudes = (0..DIVISOR_LIMIT.to_bits()).step_by(4099).map(f32::from_bits);
        for x in magnitudes.flat_map(|x| [x, -1.0 - x]) {
            let product = f64::from(inverse(x.into()).uniform()) * f64::from(x + EPS);
            assert!((product - 1.0).abs() <= f64::from(f32::EPSILON), "inverse({x})");
        }
    }
}
