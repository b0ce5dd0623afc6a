//! The constants that tune attention, and how its cache and partial results lie in memory.
//!
//! The cache is `[slots, kv_heads, capacity]` entries. Zeros fill each part of an entry up to a
//! multiple of eight elements.

use crate::op::Count;
use crate::simt::{Dtype, PASS};

/// Positions in a split. At heads of 256 that is 128 KiB: enough to pay for a block barrier, and what
/// Orin's L2 cache can hold twice for each SM.
pub(super) const SPLIT: u32 = 128;

/// Neighbouring elements that a lane loads at once.
pub(super) const OCTET: u32 = 8;

/// Heads that a warp serves with one load. More would not fit in its registers.
pub(super) const TEAM: u32 = 4;

/// The most heads that a block serves. With that many, arithmetic sets the pace, and more blocks help
/// more than fewer reads.
pub(super) const BAND: u32 = 2 * TEAM;

/// Elements of a value that a warp adds up. A team's sums over them are one pass.
pub(super) const STRIP: u32 = PASS / TEAM;

/// A long context gives each token up to this many tasks: about one for each SM of a large GPU.
const TASKS: u32 = 128;

/// With many heads, there are still this many classes.
const MIN_CLASSES: u32 = 4;

/// A piece has room for the partial results of so many classes of each token, however large the cache. With
/// more classes, its tokens take turns in that room.
const PIECE_CLASSES: u32 = MIN_CLASSES;

/// The rows of a launch that attend in it. Their partial results are numbered from the first.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Round {
    /// It is one of the launch's.
    pub first: u32,
    /// They may end sooner, with the launch's.
    pub len: u32,
}

impl Round {
    const ALL: Self = Self { first: 0, len: u32::MAX };
}

/// The heads, and the sizes of the cache.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Layout {
    pub(super) kv_heads: Count,
    /// Query heads for each of those.
    pub(super) group: Count,
    /// Bands in a group.
    pub(super) bands: Count,
    /// The elements in each part of an entry.
    pub(super) parts: [u32; 2],
    /// Those of an entry that a query meets. This and the next two follow from the other fields, but the
    /// inner loops lack the registers to keep them and the time to work them out.
    pub(super) depth: u32,
    pub(super) value_start: u32,
    /// Those of a value.
    pub(super) strips: u32,
    pub(super) capacity: u32,
    /// There are 2 to this power classes.
    pub(super) class_bits: u32,
    pub(crate) round: Round,
    pub(super) dtype: Dtype,
    pub(super) is_latent: bool,
}

impl Layout {
    /// Each part of an entry is padded to a multiple of so many elements.
    pub const PART_MULTIPLE: u32 = OCTET;

    /// The most elements in a key, or in a value.
    pub const MAX_DIM: u32 = 1024;

    /// No size is zero.
    pub const fn new(
        kv_heads: u32,
        group: u32,
        parts: [u32; 2],
        is_latent: bool,
        capacity: u32,
        dtype: Dtype,
    ) -> Self {
        let bands = group.div_ceil(BAND);
        let classes = TASKS / (kv_heads * bands);
        let class_bits = if classes < MIN_CLASSES { MIN_CLASSES } else { classes }.ilog2();
        // Classes that no split can reach are left out, which moves no split to another.
        let useful_bits = capacity.div_ceil(SPLIT).next_power_of_two().ilog2();
        let [first, second] = [parts[0].next_multiple_of(OCTET), parts[1].next_multiple_of(OCTET)];
        Self {
            kv_heads: Count::new(kv_heads),
            group: Count::new(group),
            bands: Count::new(bands),
            parts,
            depth: if is_latent { first + second } else { first },
            value_start: if is_latent { 0 } else { first },
            strips: if is_latent { first } else { second }.div_ceil(STRIP),
            capacity,
            class_bits: if useful_bits < class_bits { useful_bits } else { class_bits },
            round: Round::ALL,
            dtype,
            is_latent,
        }
    }

    /// The rows of partial results for pieces of up to so many tokens, and so the length of their rounds. The
    /// compiler can see that a shift gives no divisor of zero, so firmware links no panic for it.
    pub const fn round_len(&self, tokens: u32) -> u32 {
        tokens.div_ceil(1 << self.class_bits.saturating_sub(PIECE_CLASSES.ilog2()))
    }

    /// Whether, for this many tokens, the entries are appended by an op of their own.
    #[inline(always)]
    pub const fn appends_ahead(&self, tokens: u32) -> bool {
        tokens > 1 || self.bands.get() > 1
    }

    /// Where the second part of an entry starts.
    #[inline(always)]
    pub const fn second_start(&self) -> u32 {
        self.parts[0].next_multiple_of(OCTET)
    }

    /// The elements of an entry.
    #[inline(always)]
    pub const fn entry_len(&self) -> u32 {
        self.second_start() + self.parts[1].next_multiple_of(OCTET)
    }

    /// The size of an entry.
    #[inline(always)]
    pub const fn entry_bytes(&self) -> u32 {
        self.entry_len() * self.dtype.bytes()
    }

    /// Where the entries of one head of a slot start, in bytes. Those of the next follow them.
    #[inline(always)]
    pub const fn head_start(&self, slot: u32, kv_head: u32) -> u64 {
        let head = slot * self.kv_heads.get() + kv_head;
        head as u64 * self.capacity as u64 * self.entry_bytes() as u64
    }

    /// Floats in a token's partial sums of values.
    pub const fn sums_width(&self) -> u32 {
        self.kv_heads.get() * self.teams() * self.sums_offset(1, 0)
    }

    /// Floats in a token's largest scores and sums of weights.
    pub const fn peaks_width(&self) -> u32 {
        self.kv_heads.get() * self.group.get() * 2 * self.line_len()
    }

    #[inline(always)]
    pub(super) const fn classes(&self) -> u32 {
        1 << self.class_bits
    }

    #[inline(always)]
    pub(super) const fn value_dim(&self) -> u32 {
        if self.is_latent { self.parts[0] } else { self.parts[1] }
    }

    /// Where a class has its sums of values for the team of head `member` of a group. They are
    /// `[strips, TEAM, STRIP]`, and those of the next class follow.
    #[inline(always)]
    pub(super) const fn sums_start(&self, row: u32, kv_head: u32, member: u32, class: u32) -> u32 {
        self.sums_offset(self.group_number(row, kv_head) * self.teams() + member / TEAM, class)
    }

    /// The floats in the sums of so many `teams`, and then of so many `classes`.
    #[inline(always)]
    pub(super) const fn sums_offset(&self, teams: u32, classes: u32) -> u32 {
        ((teams << self.class_bits) + classes) * self.strips * PASS
    }

    /// Where a head has a line with each class's largest score, and then one with its sum of weights.
    #[inline(always)]
    pub(super) const fn peaks_start(&self, row: u32, kv_head: u32, member: u32) -> u32 {
        (self.group_number(row, kv_head) * self.group.get() + member) * 2 * self.line_len()
    }

    /// A row's group of heads, among those of the round.
    #[inline(always)]
    const fn group_number(&self, row: u32, kv_head: u32) -> u32 {
        (row - self.round.first) * self.kv_heads.get() + kv_head
    }

    /// The row and the KV head of the group with such a `number`.
    #[inline(always)]
    pub(super) fn group_at(&self, number: u32) -> (u32, u32) {
        let (row, kv_head) = self.kv_heads.split(number);
        (self.round.first + row, kv_head)
    }

    /// The groups of the round, in a launch of so many rows.
    #[inline(always)]
    pub(super) fn groups(&self, rows: u32) -> u32 {
        self.round.len.min(rows - self.round.first) * self.kv_heads.get()
    }

    /// Those in a group.
    #[inline(always)]
    const fn teams(&self) -> u32 {
        self.group.get().div_ceil(TEAM)
    }

    #[inline(always)]
    pub(super) const fn line_len(&self) -> u32 {
        self.classes().next_multiple_of(4)
    }
}
