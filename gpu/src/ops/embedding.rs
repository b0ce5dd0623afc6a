//! Looks each token up in a table.
//!
//! ```text
//! output = table[id]
//! ```
//!
//! The table lies in the tiles of a linear map, so that an output map can share it. A quantised
//! weight is scale·code + bias, rounded once. An id that names no row gives zeros, and fails its step.
//!
//! A warp's task is one pass over a row, in which each lane has four neighbouring weights.

use super::linear::{CHUNK, GROUP_BYTES, Layout, TILE_ROWS};
use crate::op::{Context, Count, Op};
use crate::simt::{Dtype, F32, PASS, Quad, Span, U32, lane};

const TABLE: u32 = 0;
const IDS: u32 = 1;
const OUTPUT: u32 = 2;

/// The lookup.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Embedding {
    layout: Layout,
    passes: Count,
}

impl Embedding {
    /// For a table with a row for each token.
    pub const fn new(layout: Layout) -> Self {
        Self { layout, passes: Count::new(layout.inputs.div_ceil(PASS)) }
    }

    /// Rows in the table.
    pub const fn rows(&self) -> u32 {
        self.layout.outputs
    }

    pub(super) const fn shared_len(&self) -> u32 {
        0
    }
}

impl Op for Embedding {
    const WARPS: u32 = 4;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        (sequences * tokens * self.passes.get()).div_ceil(Self::WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let layout = self.layout;
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(cx.rows() * self.passes.get()), warp) {
                let (row, pass) = self.passes.split(task);
                let (id, start) = (cx.flat::<u32>(IDS).get(row), pass * PASS);
                let (is_token, mut weights) = (id < layout.outputs, Quad::default());
                if is_token {
                    weights = Entry::new(layout, cx.flat(TABLE), id, start).weights();
                }
                let output = cx.row(OUTPUT, row, start, (layout.inputs - start).min(PASS));
                if !(output.store_checked(weights).all() && is_token) {
                    cx.fail(row);
                }
            }
        }
    }
}

/// One pass over a token's row.
struct Entry {
    layout: Layout,
    tile: Span<u32>,
    /// Among the tile's rows.
    row: u32,
    /// Each lane's chunk. Lanes past the end of the row take its last.
    chunk: U32,
    /// Which four weights of that chunk the lane has.
    four: U32,
}

impl Entry {
    #[inline(always)]
    fn new(layout: Layout, table: Span<u8>, id: u32, start: u32) -> Self {
        let offset = u64::from(id / TILE_ROWS) * u64::from(layout.tile_bytes());
        Self {
            layout,
            tile: table.part(offset, layout.tile_bytes()).cast(),
            row: id % TILE_ROWS,
            chunk: ((lane() >> 3) + start / CHUNK).min(layout.chunks() - 1),
            four: lane() & 7,
        }
    }

    #[inline(always)]
    fn weights(&self) -> Quad {
        let dtype = self.layout.dtype;
        if self.layout.is_quantised() {
            self.dequantised()
        } else if dtype == Dtype::F32 {
            let mut weights = Quad::default();
            for i in 0..4 {
                weights.0[i] = F32::from_bits(self.word(self.four * 4 + i as u32));
            }
            weights
        } else {
            let pairs = [self.word(self.four * 2), self.word(self.four * 2 + 1)];
            let ([a, b], [c, d]) = (dtype.widen_pair(pairs[0]), dtype.widen_pair(pairs[1]));
            Quad([a, b, c, d])
        }
    }

    #[inline(always)]
    fn dequantised(&self) -> Quad {
        let layout = &self.layout;
        let groups = layout.chunks() * layout.chunk_bytes() + Layout::scale_place(self.row) as u32;
        let pair = self.tile.pick(((self.chunk >> layout.group_shift) * GROUP_BYTES + groups) >> 2);
        let low_bits = 1 << (layout.bits | 1).ilog2();
        let codes = self.field(0, low_bits) | self.field(low_bits, layout.bits - low_bits);
        let ([scale, bias], mut weights) = (layout.dtype.widen_pair(pair), Quad::default());
        for i in 0..4 {
            weights.0[i] = (codes >> (8 * i as u32) & 0xff).signed_to_f32().mul_add(scale, bias);
        }
        weights
    }

    /// The `width` bits above the lowest `below` of the lane's codes, one code to each byte.
    #[inline(always)]
    fn field(&self, below: u32, width: u32) -> U32 {
        let place = self.four * width;
        (self.word((place >> 3) + below) >> (place & 7) & (((1 << width) - 1) * 0x0101_0101))
            << below
    }

    /// A word of the row in each lane's chunk.
    #[inline(always)]
    fn word(&self, word: U32) -> U32 {
        let (bits, lanes) = (self.layout.bits, TILE_ROWS / 2);
        // This is `Layout::word_place` for each lane, in words.
        let (word, owner) = (word + self.row / lanes * bits, self.row % lanes);
        let in_plane = (word >> 2).less_than(bits / 2).select_bits(4 * owner, 2 * owner);
        let place = (word >> 2) * (4 * lanes) + in_plane + (word & 3);
        self.tile.pick(self.chunk * (self.layout.chunk_bytes() / 4) + place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_that_start_past_two_and_four_gibibytes_are_found() {
        let layout =
            Layout { outputs: 1 << 19, inputs: 5120, bits: 16, dtype: Dtype::Bf16, group_shift: 0 };
        for (id, tile_offset) in
            [(209_716, 0x7fff_8000), (209_728, 0x8002_0000), (419_440, 0x1_0001_8000)]
        {
            let entry = Entry::new(layout, Span::new(0, layout.bytes()), id, 0);
            assert_eq!((entry.tile.address(), entry.row), (tile_offset, id % 16));
        }
    }
}
