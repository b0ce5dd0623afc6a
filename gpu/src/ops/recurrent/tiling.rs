//! How the heads of a state are cut into tiles.
//!
//! A bank holds one head after another, each as its tiles in order. A tile's lines are stored pass by
//! pass, so that all that a warp loads at once is contiguous. Lines are padded to a multiple of four
//! floats, and the last tile to a whole one, with zeros that stay zero.

use super::tile::HALF_LINES;
use super::{WARPS, floats};
use crate::op::{Context, Count};
use crate::simt::{Elements, PASS, Span};

/// The longest line of which a tile holds all.
pub const MAX_WHOLE_LINE: u32 = 2 * PASS;

/// The shape of a state of matrices.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Tiling {
    heads: Count,
    /// Of one head.
    tiles: Count,
    lines: u32,
    line_len: u32,
    is_wide: bool,
}

/// One tile of one sequence.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub sequence: u32,
    pub head: u32,
    /// Its number in the head.
    pub tile: u32,
}

impl Tiling {
    /// Tiles of whole lines, which are at most [`MAX_WHOLE_LINE`] long. No size is zero.
    pub const fn of_whole_lines(heads: u32, lines: u32, line_len: u32) -> Self {
        Self::new(heads, lines, line_len, line_len > PASS)
    }

    /// Tiles of eight lines of any length, which a warp takes pass by pass. No size is zero.
    pub const fn of_passes(heads: u32, lines: u32, line_len: u32) -> Self {
        Self::new(heads, lines, line_len, false)
    }

    const fn new(heads: u32, lines: u32, line_len: u32, is_wide: bool) -> Self {
        let tiles = Count::new(lines.div_ceil(tile_lines(is_wide)));
        Self { heads: Count::new(heads), tiles, lines, line_len, is_wide }
    }

    /// The matrices.
    #[inline(always)]
    pub const fn heads(&self) -> u32 {
        self.heads.get()
    }

    /// Lines in a matrix.
    #[inline(always)]
    pub const fn lines(&self) -> u32 {
        self.lines
    }

    /// Elements in a line.
    #[inline(always)]
    pub const fn line_len(&self) -> u32 {
        self.line_len
    }

    /// Floats in a line, with its padding.
    #[inline(always)]
    pub const fn width(&self) -> u32 {
        (self.line_len + 3) & !3
    }

    /// Tiles in a matrix.
    #[inline(always)]
    pub const fn tiles(&self) -> u32 {
        self.tiles.get()
    }

    /// Floats in all the matrices.
    #[inline(always)]
    pub const fn floats(&self) -> u64 {
        self.tasks(1) as u64 * self.tile_len() as u64
    }

    /// The head, the line and the element that a float of the matrices holds, unless it is padding.
    #[inline]
    pub fn element(&self, stored: u32) -> Option<[u32; 3]> {
        let (tile, in_tile) = (stored.checked_div(self.tile_len())?, stored % self.tile_len());
        let place = self.place(tile);
        let pass_len = PASS * self.tile_lines();
        let (start, in_pass) = (in_tile / pass_len * PASS, in_tile % pass_len);
        let run = (self.width() - start).min(PASS);
        let line = place.tile * self.tile_lines() + in_pass.checked_div(run)?;
        let element = start + in_pass % run;
        (line < self.lines && element < self.line_len).then_some([place.head, line, element])
    }

    #[inline(always)]
    pub(super) const fn is_wide(&self) -> bool {
        self.is_wide
    }

    #[inline(always)]
    pub(super) const fn tile_lines(&self) -> u32 {
        tile_lines(self.is_wide)
    }

    /// Floats in all passes of a tile.
    #[inline(always)]
    pub(super) const fn tile_len(&self) -> u32 {
        self.tile_lines() * self.width()
    }

    /// One for each tile.
    #[inline(always)]
    pub(super) const fn tasks(&self, sequences: u32) -> u32 {
        sequences * self.heads() * self.tiles()
    }

    pub(super) const fn blocks(&self, sequences: u32) -> u32 {
        self.tasks(sequences).div_ceil(WARPS)
    }

    #[inline(always)]
    pub(super) fn place(&self, task: u32) -> Place {
        let (rest, tile) = self.tiles.split(task);
        let (sequence, head) = self.split_heads(rest);
        Place { sequence, head, tile }
    }

    /// The quotient and the remainder of `index` over the number of heads.
    #[inline(always)]
    pub(super) fn split_heads(&self, index: u32) -> (u32, u32) {
        self.heads.split(index)
    }

    /// A tile's number in its sequence.
    #[inline(always)]
    pub(super) fn number(&self, place: Place) -> u32 {
        place.head * self.tiles() + place.tile
    }

    /// A tile's memory in a bank of the operand `state`.
    #[inline(always)]
    pub(super) fn memory(&self, cx: &Context, state: u32, bank: u32, place: Place) -> Span<f32> {
        floats(cx, state, bank, self.number(place) * self.tile_len(), self.tile_len())
    }

    /// A tile's own elements, in a row that has one for each line of each head.
    #[inline(always)]
    pub(super) fn by_line(&self, cx: &Context, operand: u32, row: u32, place: Place) -> Elements {
        let first = place.tile * self.tile_lines();
        let len = (self.lines - first).min(self.tile_lines());
        cx.row(operand, row, place.head * self.lines + first, len)
    }

    /// Piece `index` of a row of vectors that are as long as a line.
    #[inline(always)]
    pub(super) fn along(&self, cx: &Context, operand: u32, row: u32, index: u32) -> Elements {
        cx.row(operand, row, index * self.line_len, self.line_len)
    }
}

#[inline(always)]
const fn tile_lines(is_wide: bool) -> u32 {
    if is_wide { HALF_LINES } else { 2 * HALF_LINES }
}
