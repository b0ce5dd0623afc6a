//! How a matrix lies in device memory. Offsets count bytes.
//!
//! A matrix is a run of tiles of 16 rows, and a tile is a run of chunks of 32 inputs. Zeros fill up
//! the last of each. Eight lanes take a chunk, and lane r of them has rows r and r + 8: `bits` words
//! of the first, then as many of the second. The lanes' words are stored in planes of four words for
//! each lane, and a last one of two if `bits` is odd. So each load of a quarter of a warp is one
//! contiguous run.
//!
//! Floats follow each other in their words. A code is cut into at most two fields of 1, 2, 4 or 8
//! bits, so that one shift and one mask turn a word into the bytes of four neighbouring codes.
//!
//! In a quantised tile the chunks are followed by 64 bytes for each group: for each lane, the scale
//! and the bias of its first row, and then those of its second.

use crate::simt::Dtype;

/// Rows in a tile.
pub const TILE_ROWS: u32 = 16;

/// Inputs in a chunk.
pub const CHUNK: u32 = 32;

/// The scales and biases of one group of a tile.
pub const GROUP_BYTES: u32 = 4 * TILE_ROWS;

/// Lanes that take a chunk.
pub(super) const LANES: u32 = TILE_ROWS / 2;

/// Words in a plane.
pub(super) const PLANE_LEN: u32 = 4 * LANES;

/// The sizes and format of a matrix.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Layout {
    /// Rows.
    pub outputs: u32,
    /// Columns.
    pub inputs: u32,
    /// Of a code, or 16 or 32 for floats.
    pub bits: u32,
    /// Of the floats, or of the codes' scales and biases.
    pub dtype: Dtype,
    /// A group is 2 to this power chunks.
    pub group_shift: u32,
}

impl Layout {
    /// Whether it holds codes.
    #[inline(always)]
    pub const fn is_quantised(&self) -> bool {
        self.bits <= 8
    }

    /// Tiles in the matrix.
    #[inline(always)]
    pub const fn tiles(&self) -> u32 {
        self.outputs.div_ceil(TILE_ROWS)
    }

    /// Chunks in a tile.
    #[inline(always)]
    pub const fn chunks(&self) -> u32 {
        self.inputs.div_ceil(CHUNK)
    }

    /// Groups in a row. Floats have none.
    #[inline(always)]
    pub const fn groups(&self) -> u32 {
        if self.is_quantised() { self.chunks() >> self.group_shift } else { 0 }
    }

    /// The size of a chunk.
    #[inline(always)]
    pub const fn chunk_bytes(&self) -> u32 {
        Self::chunk_bytes_of(self.bits)
    }

    #[inline(always)]
    pub(super) const fn chunk_bytes_of(bits: u32) -> u32 {
        TILE_ROWS * CHUNK / 8 * bits
    }

    /// The size of a tile.
    #[inline(always)]
    pub const fn tile_bytes(&self) -> u32 {
        self.chunks() * self.chunk_bytes() + self.groups() * GROUP_BYTES
    }

    /// The size of the matrix.
    #[inline(always)]
    pub const fn bytes(&self) -> u64 {
        self.tiles() as u64 * self.tile_bytes() as u64
    }

    /// Where word number `word` of a tile's row lies in a chunk.
    #[inline]
    pub const fn word_place(&self, row: u32, word: u32) -> usize {
        let word = row / LANES * self.bits + word;
        let lane_bytes = if word / 4 < self.bits / 2 { 16 } else { 8 };
        (word / 4 * 16 * LANES + row % LANES * lane_bytes + word % 4 * 4) as usize
    }

    /// Where the scale of a tile's row lies in a group. Its bias follows.
    #[inline]
    pub const fn scale_place(row: u32) -> usize {
        (row % LANES * 8 + row / LANES * 4) as usize
    }

    /// The first `bits` words hold a row's codes in a chunk.
    #[inline]
    pub fn pack(&self, codes: &[u8; CHUNK as usize]) -> [u32; 8] {
        let mut words = [0; 8];
        for (four, codes) in (0..).zip(codes.as_chunks().0) {
            for field in Field::of(self.bits, four) {
                let bytes = u32::from_le_bytes(*codes) >> field.in_code & field.mask;
                words[field.word] |= bytes << field.in_word;
            }
        }
        words
    }
}

/// Some of the bits of four neighbouring codes, one code to each byte of a word.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub word: usize,
    pub in_word: u32,
    pub in_code: u32,
    /// The field's bits, at the low end of each byte.
    pub mask: u32,
}

impl Field {
    /// The low and the high bits of four number `four` in a chunk. There may be no high ones.
    #[inline(always)]
    pub const fn of(bits: u32, four: u32) -> [Self; 2] {
        let low = 1 << bits.ilog2();
        let high =
            if bits == low { Self::new(0, 0, four) } else { Self::new(low, bits - low, four) };
        [Self::new(0, low, four), high]
    }

    /// A field of `width` bits takes `width` words, after those of the `below` lower bits.
    #[inline(always)]
    const fn new(below: u32, width: u32, four: u32) -> Self {
        Self {
            word: (below + four * width / 8) as usize,
            in_word: four * width % 8,
            in_code: below,
            mask: ((1 << width) - 1) * 0x0101_0101,
        }
    }
}
