//! Accesses in which each lane names a place of its own for several words or elements.

use super::{Dtype, Mask, Quad, Shared, Span, Tensor, U32, routine, target, with_known};

/// A place past the end of any view.
pub(crate) const NOWHERE: u32 = u32::MAX;

impl Span<f32> {
    /// For each lane, the `N` words from its `place` on, or zeros if that is past the end. `N` is 2 or 4,
    /// and divides the places and the length.
    #[inline(always)]
    pub(crate) fn pick_words<const N: usize>(self, place: U32) -> [U32; N] {
        // SAFETY: the lanes that take part stay inside the view.
        unsafe { target::pick_words(self.address(), place, place.less_than(self.len())) }
    }

    /// Writes such words. No two lanes name the same ones.
    #[inline(always)]
    pub(crate) fn put_words<const N: usize>(self, place: U32, words: [U32; N]) {
        // SAFETY: the lanes that take part stay inside the view.
        unsafe { target::put_words(self.address(), place, place.less_than(self.len()), words) }
    }
}

impl Shared {
    /// Writes each lane's `N` words at `start` plus its `offset`. `N` is 2 or 4, and no two lanes name the
    /// same ones.
    #[inline(always)]
    pub fn put_words<const N: usize>(self, start: u32, offset: U32, words: [U32; N]) {
        routine!({
            self.part(start + offset.largest(), N as u32);
            // SAFETY: the words are inside the view.
            unsafe { target::put_shared_words(self.after(start).address, offset * 4, words) }
        })
    }
}

/// A few rows and columns of a tensor that [has such](Tensor::has_patches). Its columns start and end
/// at multiples of four.
#[derive(Clone, Copy)]
pub(crate) struct Patch {
    address: u64,
    dtype: Dtype,
    row_stride: u32,
    rows: u32,
    columns: u32,
}

/// Each lane's four elements in a [`Patch`]: their row, their first column, and how much further than that
/// they lie in all lanes. If that is a constant, it takes no arithmetic.
pub(crate) type Spot = (U32, U32, u32);

impl Tensor {
    /// Whether its rows are so close that offsets in bytes among 64 of them fit in a word.
    pub(crate) fn has_near_rows(&self) -> bool {
        self.row_stride <= 1 << 24
    }

    /// Whether they are aligned too.
    pub(crate) fn has_patches(&self) -> bool {
        self.is_aligned() && self.has_near_rows()
    }

    /// So many `rows` and `columns`, at least one of each, from these on.
    #[inline(always)]
    pub(crate) fn patch(&self, (row, rows): (u32, u32), (column, columns): (u32, u32)) -> Patch {
        let Self { bytes, row_stride, dtype } = *self;
        let start = u64::from(row) * u64::from(row_stride) + u64::from(column);
        let (size, len) = (dtype.bytes(), (rows - 1) * row_stride + columns);
        Patch {
            address: bytes.part(start * u64::from(size), len * size).address(),
            dtype,
            row_stride,
            rows,
            columns,
        }
    }
}

impl Patch {
    /// The elements at each of `N` spots. Those outside the patch are zero. All loads start before any is
    /// awaited.
    #[inline(always)]
    pub fn load<const N: usize>(&self, at: impl Fn(usize) -> Spot) -> [Quad; N] {
        routine!({
            let (mut quads, mut pairs, dtype) =
                ([Quad::default(); N], [[U32::splat(0); 2]; N], self.dtype);
            if dtype == Dtype::F32 {
                for i in 0..N {
                    quads[i] = Quad::from_bits(self.pick(at(i)));
                }
                return quads;
            }
            for i in 0..N {
                pairs[i] = self.pick(at(i));
            }
            with_known!(dtype => for i in 0..N {
                quads[i] = Quad::from_pairs(pairs[i], dtype);
            });
            quads
        })
    }

    /// Writes `quads` to such spots, and tells whether all that it stored is finite.
    #[inline(always)]
    #[must_use]
    pub fn store<const N: usize>(&self, at: impl Fn(usize) -> Spot, quads: [Quad; N]) -> Mask {
        routine!({
            let (dtype, mut sound) = (self.dtype, Mask::splat(true));
            if dtype == Dtype::F32 {
                for i in 0..N {
                    self.put(at(i), quads[i].to_bits());
                }
            } else {
                with_known!(dtype => for i in 0..N {
                    self.put(at(i), quads[i].to_pairs(dtype));
                });
            }
            for i in 0..N {
                sound &= quads[i].is_within(dtype.overflow()) | !self.has(at(i));
            }
            sound
        })
    }

    /// Four elements are `N` words.
    #[inline(always)]
    fn pick<const N: usize>(&self, spot: Spot) -> [U32; N] {
        let (address, place) = self.find(spot, N as u32);
        // SAFETY: the lanes that take part stay inside the patch.
        unsafe { target::pick_words(address, place, self.has(spot)) }
    }

    #[inline(always)]
    fn put<const N: usize>(&self, spot: Spot, words: [U32; N]) {
        let (address, place) = self.find(spot, N as u32);
        // SAFETY: the lanes that take part stay inside the patch.
        unsafe { target::put_words(address, place, self.has(spot), words) }
    }

    /// An address, and the words from there, for elements of `size` bytes.
    #[inline(always)]
    fn find(&self, (row, column, further): Spot, size: u32) -> (u64, U32) {
        (
            self.address + u64::from(further * size),
            (row * self.row_stride + column) >> u32::from(size == 2),
        )
    }

    #[inline(always)]
    fn has(&self, (row, column, further): Spot) -> Mask {
        row.less_than(self.rows) & (column + further).less_than(self.columns)
    }
}
