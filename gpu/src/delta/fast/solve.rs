//! T, by substitution in f32. A series of powers of A would cancel badly where keys repeat.

use crate::simt::{Block, F32, Quad, Shared, Sums, TILE, U32, lane, own_column, own_row};

/// The shared memory that it needs.
pub(super) const ROOM_LEN: u32 = TILE * TILE;

/// From A, and from β of token t in lane t. The warp has read what `room` held.
#[inline(always)]
pub(super) fn solve(block: &Block, room: Shared, a: Sums, beta: F32) -> Sums {
    let (room, column) = (room.part(0, ROOM_LEN), lane() & (TILE - 1));
    block.join_lanes();
    for i in 0..4 {
        let (half, first) = (i / 2, i % 2 * 2);
        let pair = [a.0[half].0[first].to_bits(), a.0[half].0[first + 1].to_bits()];
        room.put_words(0, own_row(half) * TILE + own_column(first), pair);
    }
    block.join_lanes();

    // A lane works out one column.
    let mut x = [F32::splat(0.0); TILE as usize];
    for t in 0..TILE as usize {
        let mut rest = column.equals(t as u32).select(1.0, 0.0);
        for first in (0..t.div_ceil(4)).map(|quad| quad * 4) {
            let row = Quad::from_bits(room.words(t as u32 * TILE + first as u32, U32::splat(0)));
            for s in first..t.min(first + 4) {
                rest = (-row.0[s - first]).mul_add(x[s], rest);
            }
        }
        x[t] = rest * beta.of_lane((t as u32).into());
    }

    block.join_lanes();
    for t in 0..TILE {
        room.part(t * TILE, TILE).scatter(lane(), x[t as usize]);
    }
    block.join_lanes();
    let solver = Sums::from_fn(
        #[inline(always)]
        |half, i| room.pick(own_row(half) * TILE + own_column(i)),
    );
    block.join_lanes();
    solver
}
