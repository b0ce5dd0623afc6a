//! Tiles of 16 by 16 in a warp's registers, as tensor cores take them. Only the fast prefill multiplies them,
//! since a tensor core adds in an order of its own, which differs between GPUs.
//!
//! Lane 4g + t has rows g and g + 8, and in each the columns 2t, 2t + 1, 2t + 8 and 2t + 9. A product
//! does not care in which order its terms come. So code may also take those for columns 4t to 4t + 3, if
//! it does so in both factors.

use super::{Dtype, F32, Quad, Shared, Span, U32, lane, routine, target};

/// Rows of a tile, and columns.
pub(crate) const TILE: u32 = 16;

/// Words in a [`Tile`].
pub(crate) const TILE_LEN: u32 = TILE * TILE / 2;

/// A tile of 16-bit floats. A lane has its first pair in each of its rows, and then its second.
#[derive(Clone, Copy)]
pub(crate) struct Tile(pub [U32; 4]);

/// A tile of f32. A lane has a quad for each of its rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sums(pub [Quad; 2]);

/// Which factor a tile will be. The instruction wants each one's words in registers that follow each
/// other, in an order of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Left,
    Right,
}

/// A lane's first row (`half` 0) or its second.
#[inline(always)]
pub(crate) fn own_row(half: usize) -> U32 {
    (lane() >> 2) + half as u32 * (TILE / 2)
}

/// The column of element `i` of a lane's quad.
#[inline(always)]
pub(crate) fn own_column(i: usize) -> U32 {
    (lane() & 3) * 2 + (i / 2 * 8 + i % 2) as u32
}

impl Tile {
    #[inline(always)]
    pub fn zeros() -> Self {
        Self([U32::splat(0); 4])
    }

    /// From the words in the order that `side` wants, or back to them.
    #[inline(always)]
    pub fn ordered(self, side: Side) -> Self {
        let [a, b, c, d] = self.0;
        if side == Side::Left { self } else { Self([a, c, b, d]) }
    }

    /// Of f16.
    #[inline(always)]
    pub fn diagonal(value: f32) -> Self {
        Sums::from_fn(|half, i| own_row(half).equals(own_column(i)).select(value, 0.0)).to_f16()
    }

    /// Of f16.
    #[inline(always)]
    pub fn transposed(self) -> Self {
        Sums::default().add_product(Self::diagonal(1.0), self).to_f16()
    }

    /// Of f16.
    #[inline(always)]
    pub fn widen(self) -> Sums {
        let [a, b, c, d] = self.0;
        Sums([Quad::from_pairs([a, c], Dtype::F16), Quad::from_pairs([b, d], Dtype::F16)])
    }

    /// From one that lies row by row. A lane takes four neighbouring columns.
    #[inline(always)]
    pub fn from_rows(from: Shared, start: u32) -> Self {
        let ([a, c], [b, d]) =
            (from.words(start, lane() * 2), from.words(start + TILE_LEN / 2, lane() * 2));
        Self([a, b, c, d])
    }

    /// Where a left factor that lies lane by lane has the pair from an even `column` on.
    #[inline(always)]
    pub fn word_of(row: u32, column: U32) -> U32 {
        (column & 6) * 2 + (column >> 3) * 2 + (row % 8 * 16 + row / 8)
    }

    /// Writes it lane by lane, for [`Self::load`].
    #[inline(always)]
    pub fn store(self, to: Span<f32>, side: Side) {
        to.part(0u32, TILE_LEN).store(Quad::from_bits(self.ordered(side).0));
    }

    #[inline(always)]
    pub fn load(from: Shared, start: u32, side: Side) -> Self {
        Self(from.words(start, lane() * 4)).ordered(side)
    }
}

impl Sums {
    /// From each half and each element of its quad.
    #[inline(always)]
    pub fn from_fn(element: impl Fn(usize, usize) -> F32) -> Self {
        let mut sums = Self::default();
        for i in 0..8 {
            sums.0[i / 4].0[i % 4] = element(i / 4, i % 4);
        }
        sums
    }

    /// Adds the products of each row of `left` with each row of `right`. Both are f16.
    #[inline(always)]
    pub fn add_product(self, left: Tile, right: Tile) -> Self {
        self.add_product_of(Dtype::F16, left, right)
    }

    /// The same for either type of 16 bits.
    #[inline(always)]
    pub fn add_product_of(self, dtype: Dtype, left: Tile, right: Tile) -> Self {
        target::add_float_products(self, left, right, dtype == Dtype::Bf16)
    }

    #[inline(always)]
    pub fn to_f16(self) -> Tile {
        self.narrow(Dtype::F16)
    }

    /// To either type of 16 bits.
    #[inline(always)]
    pub fn narrow(self, dtype: Dtype) -> Tile {
        let (first, second) = (self.0[0].to_pairs(dtype), self.0[1].to_pairs(dtype));
        Tile([first[0], second[0], first[1], second[1]])
    }

    /// Multiplies each of a lane's two rows by its factor.
    #[inline(always)]
    pub fn scaled(self, factors: [impl Into<Quad> + Copy; 2]) -> Self {
        routine!(Self([self.0[0] * factors[0], self.0[1] * factors[1]]))
    }

    /// In each of a lane's rows, the four columns from [`Self::first_neighbour`] on.
    #[inline(always)]
    pub fn neighbours(self) -> [Quad; 2] {
        routine!({
            let (is_even, mut quads) = ((lane() & 1).equals(0), self.0);
            for i in 0..4 {
                let (quad, i) = (&mut quads[i / 2].0, i % 2);
                let other = is_even.select(quad[2 + i], quad[i]).swap(1);
                [quad[i], quad[2 + i]] =
                    [is_even.select(quad[i], other), is_even.select(other, quad[2 + i])];
            }
            quads
        })
    }

    #[inline(always)]
    pub fn first_neighbour() -> U32 {
        (lane() & 2) * 2 + (lane() & 1) * 8
    }
}

impl Quad {
    /// The nearest values of a type of 16 bits, two in a word.
    #[inline(always)]
    pub fn to_pairs(self, dtype: Dtype) -> [U32; 2] {
        let [a, b, c, d] = self.0;
        [dtype.narrow_pair(a, b), dtype.narrow_pair(c, d)]
    }

    /// The reverse.
    #[inline(always)]
    pub fn from_pairs([first, second]: [U32; 2], dtype: Dtype) -> Self {
        let ([a, b], [c, d]) = (dtype.widen_pair(first), dtype.widen_pair(second));
        Self([a, b, c, d])
    }
}

impl Dtype {
    /// The reverse of `widen_pair`, in one instruction that only GPUs with tensor cores have.
    #[inline(always)]
    pub(crate) fn narrow_pair(self, low: F32, high: F32) -> U32 {
        target::narrow_pair(low, high, self == Self::Bf16)
    }
}

impl U32 {
    /// For both f16 in a word: (x − 1,024)·scale + bias, with the scale and the bias in one word too.
    /// From 1,024 on, the low bits of an f16 count integers.
    #[inline(always)]
    pub fn affine_pair(self, scale_and_bias: Self) -> Self {
        target::affine_pair(self, scale_and_bias)
    }
}
