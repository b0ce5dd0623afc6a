//! Rows of 16-bit floats in shared memory, from which tensor cores get their tiles.

use super::{Mask, Shared, Side, Span, TILE, Tile, U32, lane, routine, target};

/// Rows of `LEN` words, a power of two from 32 on, in units of four words. Each row has its units in another
/// order, so that eight rows of a tile meet different banks.
#[derive(Clone, Copy)]
pub(crate) struct Sheet<const LEN: u32>(pub Shared);

/// A unit of a row for each lane, as its offset in such a sheet.
#[derive(Clone, Copy)]
pub(crate) struct Cells<const LEN: u32>(U32);

impl<const LEN: u32> Cells<LEN> {
    #[inline(always)]
    pub fn new(row: U32, unit: U32) -> Self {
        Self(row * LEN + (unit ^ row & 7) * 4)
    }

    /// Keeps them in a register. They follow from the lane's number, so `ptxas` would rather work them out
    /// again at each use.
    #[inline(always)]
    pub fn pinned(self) -> Self {
        Self(self.0.of_lane(lane()))
    }

    /// So many rows and units further, in bits that no lane's own have.
    #[inline(always)]
    pub fn moved(self, rows: u32, units: u32) -> Self {
        Self(self.0 ^ (rows * LEN + (units ^ rows & 7) * 4))
    }
}

/// The way in which a warp takes tiles from such a sheet.
#[derive(Clone, Copy)]
pub(crate) struct Reader<const LEN: u32> {
    first: Cells<LEN>,
    side: Side,
    transposes: bool,
}

impl<const LEN: u32> Reader<LEN> {
    /// If it `transposes`, a tile's rows are the sheet's columns.
    #[inline(always)]
    pub fn new(side: Side, transposes: bool) -> Self {
        let (first, second) = (lane() >> 3 & 1, lane() >> 4);
        let goes_down_first = (side == Side::Left) != transposes;
        let (half, unit) = if goes_down_first { (first, second) } else { (second, first) };
        Self { first: Cells::new(half * 8 + (lane() & 7), unit).pinned(), side, transposes }
    }

    /// The tile at this place, which counts tiles.
    #[inline(always)]
    pub fn tile(&self, sheet: Sheet<LEN>, down: u32, across: u32) -> Tile {
        let (start, cells) =
            (down * TILE * LEN + across / 4 * 32, self.first.moved(0, across % 4 * 2));
        Tile(sheet.0.squares(start, cells.0, self.transposes)).ordered(self.side)
    }
}

impl<const LEN: u32> Sheet<LEN> {
    /// Has each `active` lane start to fill its cell, from `from` at its `offset` in bytes.
    #[inline(always)]
    pub fn fetch(self, cells: Cells<LEN>, from: Span<u8>, offset: U32, active: Mask) {
        self.0.fetch(cells.0, from, offset, active);
    }

    /// Writes each lane's cell.
    #[inline(always)]
    pub fn put(self, cells: Cells<LEN>, pairs: [U32; 4]) {
        self.0.put_words(0, cells.0, pairs);
    }

    /// The rows from this one on, which is a multiple of eight.
    #[inline(always)]
    pub fn below(self, row: u32) -> Self {
        Self(self.0.after(row * LEN))
    }
}

impl Shared {
    /// Four squares of 8 by 8 floats of 16 bits. Lane 8i + r names row r of square i, at `start` plus its
    /// `offset`. Lane 4g + t gets pair t of row g of each, or of its column g if it `transposes`.
    #[inline(always)]
    pub fn squares(self, start: u32, offset: U32, transposes: bool) -> [U32; 4] {
        routine!({
            self.part(start + offset.largest(), 4);
            // SAFETY: the rows are inside the view.
            unsafe { target::load_squares(self.after(start).address, offset * 4, transposes) }
        })
    }

    /// Has each `active` lane start to fill the four words at its `place`, from `from` at its `offset` in
    /// bytes. No lane may still be reading them. The warp must `await_fetches` before anyone does again.
    #[inline(always)]
    pub fn fetch(self, place: U32, from: Span<u8>, offset: U32, active: Mask) {
        routine!({
            self.part(0, active.select_bits(place + 4, 0).largest());
            from.part(0u32, active.select_bits(offset + 16, 0).largest());
            // SAFETY: the words of the lanes that take part are inside the views.
            unsafe { target::fetch(self.address, place * 4, from.address(), offset, active) }
        })
    }
}

/// Closes a batch of this warp's calls of [`Shared::fetch`], and waits for all but the last `LEFT` batches.
/// A barrier must follow.
#[inline(always)]
pub(crate) fn await_fetches<const LEFT: u32>() {
    target::await_fetches::<LEFT>();
}
