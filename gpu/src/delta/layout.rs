//! Where the weights and the state lie in device memory. All offsets count floats.
//!
//! K is padded to a multiple of 4 and V to a multiple of 8, with zeros that stay zero.
//!
//! A bank holds each head's S and then the convolution's windows. S is cut into tiles of 8 columns,
//! and a warp owns whole tiles, so its sums over K need no barrier. A tile is cut into groups of 64
//! rows. Lanes 2c and 2c + 1 hold rows 4c to 4c + 3 of a group, four columns each; the group is
//! stored as the four runs that the warp loads, so every access is contiguous.
//!
//! The convolution works on strips: the channels of q, k or v in one head. A strip's weights are
//! one plane for each tap, newest input first, and then the bias. Its window is one plane for each
//! earlier input, newest first.

/// Columns of S in a tile.
pub const TILE_COLUMNS: u32 = 8;

/// Rows of S in a group.
pub(super) const GROUP_ROWS: u32 = 64;

const GROUP_LEN: u32 = GROUP_ROWS * TILE_COLUMNS;

/// The largest K.
pub const MAX_KEY_DIM: u32 = 256;

/// The largest V.
pub const MAX_VALUE_DIM: u32 = 512;

/// The most taps.
pub const MAX_TAPS: u32 = 8;

/// The sizes of a step.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Layout {
    /// Heads of q and k.
    pub key_heads: u32,
    /// Heads of v, a multiple of `key_heads`.
    pub value_heads: u32,
    /// K.
    pub key_dim: u32,
    /// V.
    pub value_dim: u32,
    /// Taps of the convolution, at least one. A layer with fewer has zeros for its oldest.
    pub taps: u32,
}

/// The channels of q, k or v in one head.
#[derive(Clone, Copy, Debug)]
pub struct Strip {
    /// Real channels.
    pub len: u32,
    /// Floats in a plane.
    pub width: u32,
    /// Where its planes start in the weights.
    pub weights: u32,
    /// Where its planes start in a bank.
    pub window: u32,
}

impl Layout {
    /// K with its padding.
    #[inline(always)]
    pub const fn key_width(&self) -> u32 {
        (self.key_dim + 3) & !3
    }

    /// V with its padding.
    #[inline(always)]
    pub const fn value_width(&self) -> u32 {
        self.tiles() * TILE_COLUMNS
    }

    /// Tiles in one head's S.
    #[inline(always)]
    pub const fn tiles(&self) -> u32 {
        self.value_dim.div_ceil(TILE_COLUMNS)
    }

    #[inline(always)]
    pub(super) const fn groups(&self) -> u32 {
        self.key_dim.div_ceil(GROUP_ROWS)
    }

    /// Floats in a tile.
    #[inline(always)]
    pub const fn tile_len(&self) -> u32 {
        self.key_width() * TILE_COLUMNS
    }

    /// Floats in one head's S.
    #[inline(always)]
    pub const fn head_len(&self) -> u32 {
        self.key_width() * self.value_width()
    }

    /// The start in a tile, and the length, of the run that holds row `row` of every four in a
    /// group.
    #[inline(always)]
    pub(super) const fn run(&self, group: u32, row: u32) -> (u32, u32) {
        let first = group * GROUP_ROWS;
        let len = min(self.key_width() - first, GROUP_ROWS) / 4 * TILE_COLUMNS;
        (first * TILE_COLUMNS + row * len, len)
    }

    /// The head, the row and the column of S, with their padding, that a float of a bank holds.
    #[inline]
    pub fn element(&self, stored: u32) -> Option<[u32; 3]> {
        let (tile, in_tile) = (stored.checked_div(self.tile_len())?, stored % self.tile_len());
        let (head, tile) = (tile.checked_div(self.tiles())?, tile % self.tiles());
        let (group, in_group) = (in_tile / GROUP_LEN, in_tile % GROUP_LEN);
        let (_, run_len) = self.run(group, 0);
        let (run, in_run) = (in_group.checked_div(run_len)?, in_group % run_len);
        let row = group * GROUP_ROWS + in_run / TILE_COLUMNS * 4 + run;
        Some([head, row, tile * TILE_COLUMNS + in_run % TILE_COLUMNS])
    }

    /// The strip of q (`part` 0), k (1) or v (2) in key or value head `head`.
    #[inline(always)]
    pub const fn strip(&self, part: u32, head: u32) -> Strip {
        let (len, width) = match part {
            2 => (self.value_dim, self.value_width()),
            _ => (self.key_dim, self.key_width()),
        };
        let channel = part * self.key_heads * self.key_width() + head * width;
        Strip {
            len,
            width,
            weights: channel * (self.taps + 1),
            window: self.value_heads * self.head_len() + channel * (self.taps - 1),
        }
    }

    /// Floats in a bank: a whole number of cache lines.
    #[inline(always)]
    pub const fn bank_len(&self) -> u32 {
        (self.strip(2, self.value_heads).window + 31) & !31
    }

    /// Where a value head's own weights start: `dt_bias` for each key channel, the bias of z for
    /// each value channel, and exp(A_log).
    #[inline(always)]
    pub const fn head_weights(&self, head: u32) -> u32 {
        self.strip(2, self.value_heads).weights + head * self.head_weights_len()
    }

    /// Floats in a value head's own weights.
    #[inline(always)]
    pub const fn head_weights_len(&self) -> u32 {
        self.key_width() + self.value_width() + 8
    }

    /// Where the weight of the output's norm starts.
    #[inline(always)]
    pub const fn norm_weight(&self) -> u32 {
        self.head_weights(self.value_heads)
    }

    /// Floats in all the weights.
    #[inline]
    pub const fn weights_len(&self) -> u32 {
        self.norm_weight() + self.value_width()
    }
}

#[inline(always)]
const fn min(a: u32, b: u32) -> u32 {
    if a < b { a } else { b }
}
