//! How attention uses shared memory. Lengths count floats.

use super::Layout;
use super::layout::{BAND, SPLIT, TEAM};
use crate::simt::{PASS, Shared};

/// The most passes in a part of an entry.
const MAX_PASSES: u32 = Layout::MAX_DIM / PASS;

/// The areas of a fixed size come first.
const SQUARES: u32 = 0;
const RUNNING: u32 = SQUARES + (1 + BAND) * MAX_PASSES;
const TRAYS: u32 = RUNNING + 2 * BAND;
const QUERIES: u32 = TRAYS + 3 * TRAY_LEN;

const TRAY_LEN: u32 = BAND * SPLIT + BAND;

/// What goes with a split through the pipeline, by where it starts. There is one for each step.
#[derive(Clone, Copy)]
pub(super) struct Tray(u32);

impl Tray {
    pub const FIRST: Self = Self(TRAYS);
    const LAST: Self = Self(QUERIES - TRAY_LEN);

    #[inline(always)]
    pub fn before(self) -> Self {
        if self.0 == Self::FIRST.0 { Self::LAST } else { Self(self.0 - TRAY_LEN) }
    }

    #[inline(always)]
    pub fn after(self) -> Self {
        if self.0 == Self::LAST.0 { Self::FIRST } else { Self(self.0 + TRAY_LEN) }
    }
}

/// What a class knows of each head, from one split to the next.
#[derive(Clone, Copy)]
pub(super) enum Running {
    /// The largest score.
    Peak,
    /// The sum of the weights.
    Total,
}

/// A vector is the new entry if its number is 0, and otherwise one of the band's queries.
pub(super) struct Room {
    shared: Shared,
    band: u32,
    depth: u32,
    entry_len: u32,
    staged: u32,
}

impl Room {
    #[inline(always)]
    pub const fn len(layout: &Layout) -> u32 {
        staged_start(layout) + layout.entry_len() + band(layout) * layout.depth
    }

    #[inline(always)]
    pub fn new(layout: &Layout, shared: Shared) -> Self {
        let (depth, entry_len) = (layout.depth, layout.entry_len());
        Self { shared, band: band(layout), depth, entry_len, staged: staged_start(layout) }
    }

    /// A vector as it was loaded, times its norm's weight, and padded as an entry is.
    #[inline(always)]
    pub fn staged(&self, vector: u32) -> Shared {
        match vector.checked_sub(1) {
            None => self.shared.part(self.staged, self.entry_len),
            Some(head) => {
                self.shared.part(self.staged + self.entry_len + head * self.depth, self.depth)
            }
        }
    }

    /// The sum of squares of each pass of a vector's first part.
    #[inline(always)]
    pub fn squares(&self, vector: u32) -> Shared {
        self.shared.part(SQUARES + vector * MAX_PASSES, MAX_PASSES)
    }

    /// A pass of a finished query: the first halves of its octets, and then the second, so that the
    /// lanes that read them meet different banks.
    #[inline(always)]
    pub fn query(&self, head: u32, pass: u32) -> Shared {
        self.shared.part(QUERIES + (pass * self.band + head) * PASS, PASS)
    }

    /// `[SPLIT, TEAM]`: a team's scores, and then their weights.
    #[inline(always)]
    pub fn weights(&self, tray: Tray, team: u32) -> Shared {
        self.shared.part(tray.0 + team * TEAM * SPLIT, TEAM * SPLIT)
    }

    /// For each head, what brings earlier sums to the scale of the latest peak.
    #[inline(always)]
    pub fn rescales(&self, tray: Tray) -> Shared {
        self.shared.part(tray.0 + BAND * SPLIT, BAND)
    }

    /// One float for each head of the band.
    #[inline(always)]
    pub fn running(&self, what: Running) -> Shared {
        self.shared.part(RUNNING + what as u32 * BAND, BAND)
    }
}

/// The queries of the largest band.
#[inline(always)]
const fn band(layout: &Layout) -> u32 {
    if layout.group.get() <= TEAM { TEAM } else { BAND }
}

#[inline(always)]
const fn staged_start(layout: &Layout) -> u32 {
    QUERIES + band(layout) * layout.depth.next_multiple_of(PASS)
}
