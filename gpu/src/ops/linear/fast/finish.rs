//! From a warp's sums to its outputs.
//!
//! The tensor cores stand idle meanwhile. So the three forms that a model's maps have get code of their own,
//! without branches, whose loads are all in flight together.

use super::{TILES, factors};
use crate::math::quick::silu;
use crate::op::Context;
use crate::ops::linear::patches::{Outputs, route_stride};
use crate::ops::linear::{BIAS, Linear, OUTPUT, RESIDUAL, UP_BIAS};
use crate::simt::{Dtype, F32, Mask, Quad, Span, Sums, TILE, U32, each, lane, own_row, routine};

/// For each of a warp's tiles of routes, the sums with each of its tiles of rows.
pub(super) type AllSums = [[Sums; TILES]; TILES];

/// The routes that a lane has, and the quads that it has of each.
const ROUTES: usize = 2 * TILES;
type Quads = [Quad; TILES];

/// A warp's part of the outputs.
pub(super) struct Finish<'f> {
    pub op: &'f Linear,
    pub cx: &'f Context<'f>,
    pub expert: u32,
    /// The first, and how many: at least one.
    pub routes: (u32, u32),
    /// The first tile of the matrix, which exists.
    pub tile: u32,
}

impl Finish<'_> {
    #[inline(always)]
    pub fn write(&self, sums: &mut AllSums) {
        let (Self { op, cx, .. }, has_residual) = (self, self.cx.has(RESIDUAL));
        let is_f32 = |operand| cx.operand(operand).dtype == Dtype::F32;
        let end = (self.tile + (TILES as u32 >> (op.sides - 1))) * TILE;
        let is_plain =
            is_f32(OUTPUT) & !(cx.has(BIAS) | cx.has(UP_BIAS)) & (end <= op.layout.outputs);
        match (is_plain, op.sides, has_residual) {
            (true, 1, false) => self.write_plainly(sums, false, false),
            (true, 1, true) if is_f32(RESIDUAL) => self.write_plainly(sums, false, true),
            (true, 2, false) if op.gating.is_plain_silu() => self.write_plainly(sums, true, false),
            _ => self.write_in_turn(sums),
        }
    }

    /// Past the last route, a lane loads for that one again and stores nothing.
    #[inline(always)]
    fn write_plainly(&self, sums: &AllSums, is_gated: bool, has_residual: bool) {
        const AT_ONCE: usize = ROUTES / 2;
        let (&Self { op, cx, routes: (first, count), .. }, mut sound) = (self, Mask::splat(true));
        let route = |own: usize| own_row(own % 2) + own as u32 / 2 * TILE;
        let mut all = [U32::splat(0); ROUTES];
        for own in 0..ROUTES {
            [all[own]] = factors(op, cx, first, count).cast().words(0, route(own).min(count - 1));
        }
        for start in [0, AT_ONCE] {
            let mut residuals = [[Quad::splat(-0.0); TILES]; AT_ONCE];
            for own in (0..AT_ONCE).filter(|_| has_residual) {
                residuals[own] = self.residuals(route(start + own).min(count - 1));
            }
            for own in start..start + AT_ONCE {
                let (sums, factor) = (&sums[own / 2], F32::from_bits(all[own]));
                let y = routine!({
                    let mut y = residuals[own - start];
                    for tile in 0..TILES {
                        y[tile] = sums[tile].0[own % 2].mul_add(factor, y[tile]);
                    }
                    for tile in (0..TILES / 2).filter(|_| is_gated) {
                        y[tile] = each!(silu(y[tile])) * y[TILES / 2 + tile];
                    }
                    y
                });
                let is_finite = self.store(route(own), &y[..TILES >> usize::from(is_gated)]);
                sound &= is_finite | !route(own).less_than(count);
            }
        }
        cx.check(0, sound);
    }

    #[inline(always)]
    fn residuals(&self, route: U32) -> Quads {
        routine!({
            let mut quads = Quads::default();
            for tile in 0..TILES {
                let (floats, place) = self.find(RESIDUAL, route, tile);
                quads[tile] = Quad::from_bits(floats.words(0, place));
            }
            quads
        })
    }

    /// Tells whether they are finite.
    #[inline(always)]
    fn store(&self, route: U32, quads: &[Quad]) -> Mask {
        routine!({
            let mut zero_or_nan = F32::splat(0.0);
            for (tile, quad) in quads.iter().enumerate() {
                let (floats, place) = self.find(OUTPUT, route, tile);
                floats.put_words(place, quad.to_bits());
                zero_or_nan = quad.dot(0.0.into(), zero_or_nan);
            }
            zero_or_nan.is_finite()
        })
    }

    /// The floats of one tile's columns, from the first route to the last, and a lane's place among them.
    #[inline(always)]
    fn find(&self, operand: u32, route: U32, tile: usize) -> (Span<f32>, U32) {
        let (&Self { op, cx, routes: (first, count), .. }, rows) = (self, self.cx.operand(operand));
        let stride = route_stride(op, rows);
        let start = u64::from(first) * u64::from(stride) + u64::from(self.tile * TILE);
        let floats = cx
            .flat(operand)
            .part(start + tile as u64 * u64::from(TILE), (count - 1) * stride + TILE);
        (floats, route * stride + (lane() & 3) * 4)
    }

    /// For any map. The sums move up, so that one copy of the code serves all tiles of routes.
    #[inline(always)]
    fn write_in_turn(&self, sums: &mut AllSums) {
        let &Self { op, cx, expert, routes: (first, count), tile } = self;
        for done in (0..count.div_ceil(TILE)).map(|own| own * TILE) {
            let routes = (first + done, TILE.min(count - done));
            let outputs = Outputs { op, cx, expert, routes, tile, column: (lane() & 3) * 4 };
            routine!({
                let (factors, residuals) =
                    (factors(op, cx, routes.0, routes.1), outputs.residuals());
                let mut y = [Quad::default(); 2 * TILES];
                for half in 0..2 {
                    let factor = F32::from_bits(factors.pick(own_row(half)));
                    for tile in 0..TILES {
                        y[2 * tile + half] = sums[0][tile].0[half] * factor;
                    }
                }
                outputs.finish(
                    y,
                    residuals,
                    #[inline(always)]
                    |gate, up| op.gating.apply_quickly(gate, up),
                );
            });
            for own in 1..TILES {
                sums[own - 1] = sums[own];
            }
        }
    }
}
