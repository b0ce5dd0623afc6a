//! From a warp's tiles of sums to its outputs in a prefill: the bias, the gating and the residual.

use super::{BIAS, Linear, OUTPUT, RESIDUAL, UP_BIAS};
use crate::op::{Context, MAX_OPERANDS};
use crate::simt::{Patch, Quad, Spot, TILE, Tensor, U32, own_row};

/// Whether each route's outputs are an aligned row, which these need. So are its residuals.
pub fn are_aligned(op: &Linear, operands: &[Tensor; MAX_OPERANDS]) -> bool {
    let (routes, width) = (op.routes.get(), op.layout.outputs);
    let has_rows =
        |rows: Tensor| rows.has_patches() && (routes == 1 || rows.row_stride == routes * width);
    let residual = operands[RESIDUAL as usize];
    width.is_multiple_of(4)
        && has_rows(operands[OUTPUT as usize])
        && (residual.bytes.bytes() == 0 || has_rows(residual))
}

/// The outputs of up to 16 routes, for `QUADS / 2` tiles of the matrix. With two sides, the second half of
/// those are the up side's. A lane has a quad of each tile for each of its two routes.
pub(super) struct Outputs<'o, const QUADS: usize> {
    pub op: &'o Linear,
    pub cx: &'o Context<'o>,
    pub expert: u32,
    /// The first, and how many.
    pub routes: (u32, u32),
    /// The first tile, which exists.
    pub tile: u32,
    /// Where in a tile a lane's quad starts.
    pub column: U32,
}

impl<const QUADS: usize> Outputs<'_, QUADS> {
    /// Starts to load them. Adding those of a map that has none changes nothing, not even the sign of a zero.
    #[inline(always)]
    pub fn residuals(&self) -> [Quad; QUADS] {
        if !self.cx.has(RESIDUAL) {
            return [Quad::splat(-0.0); QUADS];
        }
        self.patch(self.cx.operand(RESIDUAL)).load(
            #[inline(always)]
            |i| self.spot(i),
        )
    }

    /// `gating` must not be finite unless both of its inputs are.
    #[inline(always)]
    pub fn finish(
        &self,
        mut y: [Quad; QUADS],
        residuals: [Quad; QUADS],
        gating: impl Fn(Quad, Quad) -> Quad,
    ) {
        let Self { op, cx, .. } = self;
        if cx.has(BIAS) || cx.has(UP_BIAS) {
            self.add_biases(&mut y);
        }
        if op.sides == 2 {
            for i in 0..QUADS / 2 {
                y[i] = gating(y[i], y[QUADS / 2 + i]);
            }
        }
        for i in 0..QUADS {
            y[i] = y[i] + residuals[i];
        }
        cx.check(
            0,
            self.patch(cx.operand(OUTPUT)).store(
                #[inline(always)]
                |i| self.spot(i),
                y,
            ),
        );
    }

    #[inline(always)]
    fn add_biases(&self, y: &mut [Quad; QUADS]) {
        let (Self { op, cx, .. }, tiles, (column, columns)) = (self, QUADS / 2, self.columns());
        for tile in 0..tiles {
            let is_up = op.sides == 2 && tile >= tiles / 2;
            let (all, own) =
                if is_up { (cx.flat(UP_BIAS), tile - tiles / 2) } else { (cx.flat(BIAS), tile) };
            let all = if all.len() == 0 {
                all
            } else {
                all.part(self.expert * op.layout.outputs + column, columns)
            };
            let bias = Quad::from_bits(all.pick_words(self.column + own as u32 * TILE));
            [y[2 * tile], y[2 * tile + 1]] = [y[2 * tile] + bias, y[2 * tile + 1] + bias];
        }
    }

    /// The first, and how many.
    #[inline(always)]
    fn columns(&self) -> (u32, u32) {
        let (first, most) = (self.tile * TILE, (QUADS as u32 / 2 * TILE) >> (self.op.sides - 1));
        (first, most.min(self.op.layout.outputs - first))
    }

    #[inline(always)]
    fn patch(&self, rows: Tensor) -> Patch {
        let row_stride =
            if self.op.routes.get() == 1 { rows.row_stride } else { self.op.layout.outputs };
        Tensor { row_stride, ..rows }.patch(self.routes, self.columns())
    }

    #[inline(always)]
    fn spot(&self, i: usize) -> Spot {
        (own_row(i % 2), self.column, i as u32 / 2 * TILE)
    }
}
