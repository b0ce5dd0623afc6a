//! The piece of a state matrix that one warp holds in registers.
//!
//! The delta rule, Mamba-2 and rho all decay a matrix, add an outer product to it, and sum it along
//! one axis. Here a *line* runs along that axis. A tile has two halves of four lines by up to 128
//! elements. The halves are different lines, or in a *wide* tile two passes of the same lines.
//!
//! A value for each line is a quad that lane 0 holds for the first four lines and lane 1 for the
//! rest, which is how a load of those values arrives and how a store wants them.
//!
//! # Order of sums
//!
//! Each lane adds up its four products in rising order, by fused multiply-add from zero. A balanced
//! tree joins the lanes, neighbours first. In a wide tile the two passes' sums are added last.

use crate::simt::{Elements, F32, Loading, Mask, PASS, Quad, Span, lane};

/// Lines in a half.
pub(super) const HALF_LINES: u32 = 4;

/// A vector along the lines: the part of it that meets each half.
pub(super) type Along = [Quad; 2];

pub(super) struct Tile {
    halves: [[Quad; HALF_LINES as usize]; 2],
    is_wide: bool,
}

impl Tile {
    #[inline(always)]
    pub fn zeros(is_wide: bool) -> Self {
        Self { halves: [[Quad::default(); HALF_LINES as usize]; 2], is_wide }
    }

    /// The tile that fills `memory`. An empty view gives zeros, unless the tile is wide.
    #[inline(always)]
    pub fn load(memory: Span<f32>, is_wide: bool) -> Self {
        let mut tile = Self::zeros(is_wide);
        for half in 0..2 {
            for line in 0..4 {
                tile.halves[half][line] = tile.run(memory, half, line).load();
            }
        }
        tile
    }

    #[inline(always)]
    pub fn store(&self, memory: Span<f32>) {
        for half in 0..2 {
            for line in 0..4 {
                self.run(memory, half, line).store_once(self.halves[half][line]);
            }
        }
    }

    /// Where a tile's memory has one line of one half.
    #[inline(always)]
    fn run(&self, memory: Span<f32>, half: usize, line: usize) -> Span<f32> {
        let both = memory.len() / HALF_LINES;
        let first = if self.is_wide { PASS } else { both / 2 };
        let (start, len) = if half == 0 { (0, first) } else { (HALF_LINES * first, both - first) };
        memory.part(start + line as u32 * len, len)
    }

    /// S ← S·diag(`decay`).
    #[inline(always)]
    pub fn decay(&mut self, decay: Along) {
        for half in 0..2 {
            for line in 0..4 {
                self.halves[half][line] = self.halves[half][line] * decay[half];
            }
        }
    }

    /// S ← S·diag(`decay`) + `other`.
    #[inline(always)]
    pub fn decay_and_add(&mut self, decay: Quad, other: &Self) {
        for half in 0..2 {
            for line in 0..4 {
                let own = &mut self.halves[half][line];
                *own = own.mul_add(decay, other.halves[half][line]);
            }
        }
    }

    /// S ← S + `by_line`·`along`ᵀ.
    #[inline(always)]
    pub fn add_outer(&mut self, by_line: Quad, along: Along) {
        for half in 0..2 {
            for line in 0..4 {
                let factor = self.of_line(by_line, half, line);
                self.halves[half][line] = along[half].mul_add(factor, self.halves[half][line]);
            }
        }
    }

    /// S·`along`, by line. Lanes from 2 on repeat the first two.
    #[inline(always)]
    pub fn sum_along(&self, along: Along) -> Quad {
        // Each level of the tree halves the sums that a lane keeps: 9 shuffles in place of 40.
        let mut four = [F32::splat(0.0); 4];
        for line in 0..4 {
            let first = self.halves[0][line].dot(along[0], 0.0.into());
            four[line] = first.join(self.halves[1][line].dot(along[1], 0.0.into()), 1);
        }
        let mut sum = four[0].join(four[1], 2).join(four[2].join(four[3], 2), 4);
        sum = sum + sum.swap(8);
        sum = sum + sum.swap(16);
        if self.is_wide {
            sum = sum + sum.swap(1);
        }
        for line in 0..4 {
            four[line] = sum.of_lane((lane() & 1) + 2 * line as u32);
        }
        Quad(four)
    }

    /// Sᵀ·`by_line`, with the lines in rising order. Not for a wide tile.
    #[inline(always)]
    pub fn sum_across(&self, by_line: Quad) -> Quad {
        let mut sum = Quad::default();
        for half in 0..2 {
            for line in 0..4 {
                sum = self.halves[half][line].mul_add(self.of_line(by_line, half, line), sum);
            }
        }
        sum
    }

    #[inline(always)]
    pub fn is_finite(&self) -> Mask {
        let mut is_finite = Mask::splat(true);
        for line in 0..4 {
            is_finite &= self.halves[0][line].is_finite() & self.halves[1][line].is_finite();
        }
        is_finite
    }

    /// One line's value, in all lanes.
    #[inline(always)]
    fn of_line(&self, by_line: Quad, half: usize, line: usize) -> F32 {
        by_line.0[line].of_lane(if self.is_wide { 0 } else { half as u32 }.into())
    }
}

/// A vector as long as a tile's whole lines, on its way from memory.
pub(super) struct LoadingAlong([Loading; 2], bool);

impl LoadingAlong {
    #[inline(always)]
    pub fn new(vector: Elements) -> Self {
        let is_wide = vector.len() > PASS;
        let second = if is_wide { vector.pass(PASS).load() } else { Loading::zeros() };
        Self([vector.load(), second], is_wide)
    }

    #[inline(always)]
    pub fn widen(&self) -> Along {
        let Self([first, second], is_wide) = self;
        let first = first.widen();
        [first, if *is_wide { second.widen() } else { first }]
    }
}
