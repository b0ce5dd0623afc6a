//! What both modes of a prefill do with a map: find a warp's tiles of the matrix, and turn their sums into
//! outputs, with the bias, the gating and the residual.

use super::{BIAS, Linear, MATRIX, OUTPUT, RESIDUAL, UP_BIAS, UP_MATRIX};
use crate::op::{Context, MAX_OPERANDS};
use crate::simt::{Patch, Quad, Span, Spot, TILE, Tensor, U32, own_row};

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

/// One `tile` of an expert's matrix, on one side. Past the last tile, that one again.
#[inline(always)]
pub(super) fn tile_bytes(
    op: &Linear,
    cx: &Context,
    expert: u32,
    tile: u32,
    is_up: bool,
) -> Span<u8> {
    let (first, up, bytes) = (cx.flat(MATRIX), cx.flat(UP_MATRIX), op.sizes.tile_bytes);
    let number = expert * op.tiles.get() + tile.min(op.tiles.get() - 1);
    if is_up { up } else { first }.part(u64::from(number) * u64::from(bytes), bytes)
}

/// The elements from one route's outputs or residuals to the next one's.
#[inline(always)]
pub(super) fn route_stride(op: &Linear, rows: Tensor) -> u32 {
    if op.routes.get() == 1 { rows.row_stride } else { op.layout.outputs }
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
        Tensor { row_stride: route_stride(self.op, rows), ..rows }
            .patch(self.routes, self.columns())
    }

    #[inline(always)]
    fn spot(&self, i: usize) -> Spot {
        (own_row(i % 2), self.column, i as u32 / 2 * TILE)
    }
}
