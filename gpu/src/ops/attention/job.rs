//! A token's place in its cache, and the splits that fall to a block.

use core::num::NonZeroU32;
use core::ops::Range;

use super::layout::{BAND, SPLIT, TEAM};
use super::{Attention, ENTRIES, LENGTH, Layout};
use crate::op::Context;
use crate::simt::Span;

/// Where a row's token goes.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub sequence: u32,
    pub token: u32,
    /// It is below the capacity if `fits`.
    pub position: u32,
    /// Whether the cache has room for all tokens of the launch.
    pub fits: bool,
    bank: u32,
}

impl Place {
    /// This waits for memory.
    #[inline(always)]
    pub fn of(layout: &Layout, cx: &Context, row: u32) -> Self {
        let sequence = if cx.tokens() == 1 { row } else { row / cx.tokens().max(1) };
        let (token, bank) = (row - sequence * cx.tokens(), cx.committed_bank(sequence));
        let len = length(cx, bank).uniform(0).min(layout.capacity);
        let fits = len + cx.tokens() <= layout.capacity;
        Self { sequence, token, position: len + token, fits, bank }
    }

    /// Makes the cache end after this token, if the step commits.
    #[inline(always)]
    pub fn end_cache(&self, cx: &Context) {
        length(cx, self.bank ^ 1).set(0, self.position + 1);
    }
}

#[inline(always)]
fn length(cx: &Context, bank: u32) -> Span<u32> {
    cx.flat(LENGTH).part(u64::from(bank) * u64::from(cx.operand(LENGTH).row_stride), 1)
}

/// A split, by its number. All else follows from that, which spares the inner loops' registers.
#[derive(Clone, Copy)]
pub(super) struct Split(NonZeroU32);

impl Split {
    /// It holds one more, so that an `Option` of it is one register too.
    #[inline(always)]
    fn new(number: u32) -> Option<Self> {
        NonZeroU32::new(number.wrapping_add(1)).map(Self)
    }

    #[inline(always)]
    fn number(self) -> u32 {
        self.0.get() - 1
    }

    /// Its first position.
    #[inline(always)]
    pub fn start(self) -> u32 {
        self.number() * SPLIT
    }

    #[inline(always)]
    pub fn class(self, layout: &Layout) -> u32 {
        self.number() & (layout.classes() - 1)
    }

    #[inline(always)]
    pub fn is_first_of_class(self, layout: &Layout) -> bool {
        self.number() < layout.classes()
    }
}

/// A block's tasks for one token and one band.
pub(super) struct Job {
    pub row: u32,
    pub position: u32,
    pub kv_head: u32,
    /// The band's first head in the group.
    pub first_member: u32,
    /// Heads in the band: none in the op that only appends.
    pub members: u32,
    /// Whether the job writes the token's entry.
    pub appends: bool,
    slot: u32,
    /// The block's first task after these.
    pub next_task: u32,
    /// Its classes, each with the bits of its number reversed.
    ranks: Range<u32>,
}

impl Job {
    /// The job that `tasks` start in. If the cache is full it is empty, and the merge fails the step.
    #[inline(always)]
    pub fn new(op: &Attention, cx: &Context, tasks: Range<u32>) -> Self {
        let layout = &op.layout;
        let class_bits = if op.attends { layout.class_bits } else { 0 };
        let number = tasks.start >> class_bits;
        let (group, band) = if op.attends { layout.bands.split(number) } else { (number, 0) };
        let (row, kv_head) = layout.group_at(group);
        let Place { sequence, position, fits, .. } = Place::of(layout, cx, row);

        let (first_task, next_task) =
            (number << class_bits, tasks.end.min((number + 1) << class_bits));
        let ranks = tasks.start - first_task..next_task - first_task;
        let has_newest = ranks.contains(&reversed(position / SPLIT, class_bits));
        Self {
            row,
            position,
            kv_head,
            first_member: band * BAND,
            members: if op.attends { BAND.min(layout.group.get() - band * BAND) } else { 0 },
            appends: fits && has_newest && op.attends != layout.appends_ahead(cx.tokens()),
            slot: cx.slots.get(sequence).into(),
            next_task,
            ranks: if fits && op.attends { ranks } else { 0..0 },
        }
    }

    /// The cache, from the head's first entry on.
    #[inline(always)]
    pub fn entries(&self, layout: &Layout, cx: &Context) -> Span<u8> {
        cx.flat(ENTRIES).up_to(layout.head_start(self.slot, self.kv_head), u64::MAX)
    }

    /// Queries of zero fill the last one.
    #[inline(always)]
    pub fn teams(&self) -> u32 {
        self.members.div_ceil(TEAM)
    }

    /// The positions of one of its splits that the token attends to. There is at least one.
    #[inline(always)]
    pub fn len_of(&self, split: Split) -> u32 {
        SPLIT.min(self.position + 1 - split.start())
    }

    #[inline(always)]
    pub fn first_split(&self, layout: &Layout) -> Option<Split> {
        self.first_split_from(layout, self.ranks.start)
    }

    #[inline(always)]
    pub fn split_after(&self, layout: &Layout, split: Split) -> Option<Split> {
        let next = Split::new(split.number() + layout.classes())?;
        if next.start() <= self.position {
            return Some(next);
        }
        self.first_split_from(layout, reversed(split.number(), layout.class_bits) + 1)
    }

    #[inline(always)]
    fn first_split_from(&self, layout: &Layout, rank: u32) -> Option<Split> {
        for rank in rank..self.ranks.end {
            let split = Split::new(reversed(rank, layout.class_bits))?;
            if split.start() <= self.position {
                return Some(split);
            }
        }
        None
    }
}

/// The lowest `bits` bits of a number, in reverse.
#[inline(always)]
fn reversed(number: u32, bits: u32) -> u32 {
    number.reverse_bits() >> 1 >> (31 - bits)
}
