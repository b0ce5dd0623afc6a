//! From a tile of a matrix, as it is stored, to f16 in shared memory. A lane takes one chunk of one row.
//!
//! The rows change places on the way, so that each lane's sums are those of four neighbouring ones.

use super::{ROW_LEN, STAGE_CHUNKS, gain};
use crate::ops::linear::layout::{Field, GROUP_BYTES, LANES, PLANE_LEN};
use crate::ops::linear::{Layout, Linear};
use crate::simt::{Cells, Dtype, Mask, Sheet, Span, U32, lane, routine};

/// The high byte of the f16 1,024.
const BASE: u32 = 0x6464_6464;

/// A lane's part of a stage, on its way from memory.
#[derive(Clone, Copy)]
pub(super) struct Weights {
    words: [U32; 16],
    /// With the bias.
    scale: U32,
}

impl Weights {
    #[inline(always)]
    pub fn zeros() -> Self {
        Self { words: [U32::splat(0); _], scale: U32::splat(0) }
    }

    /// Starts to load a `stage` of a `tile`. Past the last chunk it takes that one again, to meet inputs of
    /// zero.
    #[inline(always)]
    pub fn load(&mut self, op: &Linear, bits: u32, tile: Span<f32>, stage: u32) {
        *self = routine!({
            let (mut all, len) = (*self, Layout::chunk_bytes_of(bits) / 4);
            let chunk = ((lane() >> 4) + stage * STAGE_CHUNKS).min(op.sizes.chunks - 1);
            // Row 4t + i goes where a lane 4g + t finds element i of its sums.
            let (slot, half) =
                ((lane() & 2) * 2 + (lane() >> 2 & 2) + (lane() & 1), lane() >> 2 & 1);
            if bits.is_multiple_of(4) {
                let own = chunk * len + half * (len / 2) + slot * 4;
                for (plane, words) in (0..bits / 4).zip(all.words.as_chunks_mut::<4>().0) {
                    *words = tile.words(plane * PLANE_LEN, own);
                }
            } else {
                for word in 0..bits {
                    let place =
                        |row| (Layout { bits, ..op.layout }.word_place(row, word) / 4) as u32;
                    let [first, second] = [0, LANES].map(
                        #[inline(always)]
                        |row| slot * (place(row + 1) - place(row)) + place(row),
                    );
                    [all.words[word as usize]] =
                        tile.words(0, chunk * len + half.equals(0).select_bits(first, second));
                }
            }
            if bits < 16 {
                let own = (chunk >> op.layout.group_shift) * (GROUP_BYTES / 4) + slot * 2 + half;
                [all.scale] = tile.words(op.sizes.chunks * len, own);
            }
            all
        });
    }

    /// Where in the first 16 rows of a sheet each lane's first unit goes.
    #[inline(always)]
    pub fn cells() -> Cells<ROW_LEN> {
        Cells::new(lane() & 15, (lane() >> 4) * 4)
    }

    /// Writes one of each lane's four units, from those cells on.
    #[inline(always)]
    pub fn store(
        &self,
        bits: u32,
        dtype: Dtype,
        unit: usize,
        to: Sheet<ROW_LEN>,
        first: Cells<ROW_LEN>,
    ) {
        routine!({
            let (mut pairs, scale) = ([U32::splat(0); 4], to_f16(self.scale, bits, dtype));
            for i in 0..4 {
                pairs[i] = if bits == 16 {
                    to_f16(self.words[4 * unit + i], bits, dtype)
                } else {
                    let four = self.four(bits, (2 * unit + i / 2) as u32);
                    four.bytes(BASE.into(), if i % 2 == 0 { 0x4140 } else { 0x4342 })
                        .affine_pair(scale)
                };
            }
            to.put(first.moved(0, unit as u32), pairs);
        })
    }

    /// The codes of one four, as bytes.
    #[inline(always)]
    fn four(&self, bits: u32, four: u32) -> U32 {
        let mut codes = U32::splat(0);
        for Field { word, in_word, in_code, mask } in Field::of(bits, four) {
            codes = codes | (self.words[word] >> in_word & mask) << in_code;
        }
        codes
    }
}

/// A pair in f16, times its `gain`.
#[inline(always)]
fn to_f16(pair: U32, bits: u32, dtype: Dtype) -> U32 {
    let ([low, high], gain) = (Dtype::Bf16.widen_pair(pair), gain(bits, Dtype::Bf16));
    Mask::splat(dtype == Dtype::F16)
        .select_bits(pair, Dtype::F16.narrow_pair(low * gain, high * gain))
}
