//! A tile of the state in a warp's registers, and its arithmetic. `layout` says which lane has what.

use super::layout::{GROUP_ROWS, Layout, MAX_KEY_DIM, TILE_COLUMNS};
use crate::simt::{F32, FloatView, Quad, Span, U32, lane};

pub(super) const MAX_GROUPS: u32 = MAX_KEY_DIM / GROUP_ROWS;

/// A lane's share of a tile: in each group, four rows of four columns.
pub(super) type Tile = [[Quad; 4]; MAX_GROUPS as usize];

/// The elements of a vector over K that belong to a lane's rows, by group.
pub(super) type Rows = [Quad; MAX_GROUPS as usize];

#[inline(always)]
pub(super) fn read(layout: &Layout, from: impl FloatView) -> Tile {
    let mut tile = [[Quad::default(); 4]; MAX_GROUPS as usize];
    for group in 0..MAX_GROUPS {
        if group < layout.groups() {
            for row in 0..4 {
                let (start, len) = layout.run(group, row);
                tile[group as usize][row as usize] = from.part(start, len).load();
            }
        }
    }
    tile
}

/// Stores what `element` gives for each group and row.
#[inline(always)]
pub(super) fn write(layout: &Layout, to: Span<f32>, element: impl Fn(usize, usize) -> Quad) {
    for group in 0..MAX_GROUPS {
        if group < layout.groups() {
            for row in 0..4 {
                let (start, len) = layout.run(group, row);
                to.part(start, len).store_once(element(group as usize, row as usize));
            }
        }
    }
}

/// Turns the tile into D, and gives one element of Dᵀk or Dᵀq in each lane: bit 1 of the lane's
/// number is set for Dᵀq, and bits 0, 2 and 3 count 4, 2 and 1 columns.
#[inline(always)]
pub(super) fn decay_and_sum(
    layout: &Layout,
    tile: &mut Tile,
    decay: &Rows,
    q: &Rows,
    k: &Rows,
) -> F32 {
    let (mut along_k, mut along_q) = (Quad::default(), Quad::default());
    for group in 0..MAX_GROUPS {
        if group < layout.groups() {
            let (decay, q, k) = (&decay[group as usize], &q[group as usize], &k[group as usize]);
            for row in 0..4 {
                let element = &mut tile[group as usize][row];
                *element = *element * decay.0[row];
                along_k = element.mul_add(k.0[row], along_k);
                along_q = element.mul_add(q.0[row], along_q);
            }
        }
    }

    // Eight sums run over the same 16 lanes. At each level of the tree a lane keeps half of its sums
    // and hands its partner the other half, which takes 8 shuffles in place of 32.
    let mut four = along_k.0;
    for i in 0..4 {
        four[i] = along_k.0[i].join(along_q.0[i], 2);
    }
    let one = four[0].join(four[2], 4).join(four[1].join(four[3], 4), 8);
    one + one.swap(16)
}

/// Where each lane's sum of tile number `tile` belongs, in Dᵀk and then Dᵀq. The upper half of the warp
/// holds the same sums again, and aims past the end.
#[inline(always)]
pub(super) fn place_of_sum(layout: &Layout, tile: u32) -> U32 {
    let column = ((lane() & 1) << 2) + ((lane() & 4) >> 1) + ((lane() & 8) >> 3);
    let vector = ((lane() & 2) >> 1) * layout.value_width();
    vector + column + tile * TILE_COLUMNS + (lane() >> 4 << 16)
}

/// Dᵀk for this lane's four columns.
#[inline(always)]
pub(super) fn along_k(sum: F32) -> Quad {
    let mut along_k = Quad::default();
    for (column, holder) in [0, 8, 4, 12].into_iter().enumerate() {
        along_k.0[column] = sum.of_lane((lane() & 1) + holder);
    }
    along_k
}

/// One element of D + k·uᵀ.
#[inline(always)]
pub(super) fn corrected(tile: &Tile, k: &Rows, u: Quad, group: usize, row: usize) -> Quad {
    u.mul_add(k[group].0[row], tile[group][row])
}
