//! The CPU's body of attention.
//!
//! A task is one class of one KV head of one token. A thread readies the queries of a band of heads
//! (`prepare`), and takes them through each of its splits: the scores and their softmax (`scores`), and
//! the weighted values (`values`). Meanwhile the cache fetches the next split.

mod prepare;
mod scores;
mod values;

use core::ops::Range;

use super::job::Place;
use super::layout::SPLIT;
use super::{Attention, ENTRIES, Layout};
use crate::native::tuning::BAND;
use crate::native::{Body, Register, Room, Row, apart, prefetch};
use crate::op::Context;
use crate::simt::Span;
use prepare::Preparer;
use scores::Softmax;

/// The workspace that attention needs.
pub const fn room_lines(layout: &Layout) -> u32 {
    Preparer::lines(layout) + Softmax::lines(layout, band_len(layout))
}

const fn band_len(layout: &Layout) -> u32 {
    if layout.group.get() < BAND { layout.group.get() } else { BAND }
}

impl Body<Context<'_>> for Attention {
    #[inline(always)]
    fn run<R: Register>(&self, cx: &Context, mut room: Room<'_>) {
        let (layout, is_appended) = (&self.layout, self.layout.appends_ahead(cx.tokens()));
        if !self.attends && !is_appended {
            return;
        }
        let mut softmax = Softmax::new(layout, band_len(layout), &mut room);
        let mut preparer = Preparer::new(self, cx, room);
        let class_bits = if self.attends { layout.class_bits } else { 0 };
        let mut tasks = cx.share.of(layout.groups(cx.rows()) << class_bits);
        while !tasks.is_empty() {
            let (number, first_rank) = (tasks.start >> class_bits, tasks.start % (1 << class_bits));
            let ranks = first_rank..(first_rank + tasks.len() as u32).min(1 << class_bits);
            tasks.start += ranks.len() as u32;
            // If the cache is full, the merge fails the step.
            let Some(job) = &Job::new(layout, cx, number, ranks) else { continue };
            // Each later split is fetched during the one before it.
            let first_split = job.splits(layout).next().filter(|_| self.attends);
            if let Some(entries) = first_split.map(|split| job.entries(layout, cx, split)) {
                prefetch(entries.address(), entries.len());
            }
            let has_newest = job.ranks.contains(&reversed(job.position / SPLIT, class_bits));
            if has_newest && self.attends != is_appended {
                apart!(R, preparer.append::<R>(job));
            }
            if first_split.is_some() {
                for first in (0..layout.group.get()).step_by(BAND as usize) {
                    let members = first..layout.group.get().min(first + BAND);
                    for (head, member) in members.clone().enumerate() {
                        apart!(R, softmax.set_query::<R>(head, preparer.query::<R>(job, member)));
                    }
                    attend::<R>(layout, cx, job, members, &mut softmax);
                }
            }
        }
    }
}

/// Takes the heads `members` of the group through the job's splits.
#[inline(always)]
fn attend<R: Register>(
    layout: &Layout,
    cx: &Context,
    job: &Job,
    members: Range<u32>,
    softmax: &mut Softmax,
) {
    let mut numbers = job.splits(layout).peekable();
    while let Some(number) = numbers.next() {
        let next = numbers.peek().map_or(Span::EMPTY, |&next| job.entries(layout, cx, next));
        let split = &mut Split {
            row: job.row,
            kv_head: job.kv_head,
            members: members.clone(),
            class: number % layout.classes(),
            is_first_of_class: number < layout.classes(),
            len: job.len_of(number),
            entries: job.entries(layout, cx, number),
            ahead: next.address()..next.address() + next.bytes(),
        };
        softmax.score::<R>(layout, split);
        apart!(R, softmax.weigh::<R>(layout, cx, split));
        values::add_up::<R>(layout, cx, split, softmax);
    }
}

/// A thread's tasks for one token and one KV head.
struct Job {
    row: u32,
    kv_head: u32,
    slot: u32,
    position: u32,
    /// Its classes, each with the bits of its number reversed, so that it has its share of the busy ones.
    ranks: Range<u32>,
}

impl Job {
    /// `None` if the token does not fit in the cache.
    fn new(layout: &Layout, cx: &Context, number: u32, ranks: Range<u32>) -> Option<Self> {
        let (row, kv_head) = layout.group_at(number);
        let Place { sequence, position, fits, .. } = Place::of(layout, cx, row);
        fits.then(|| Self { row, kv_head, slot: cx.slots.get(sequence).into(), position, ranks })
    }

    /// The numbers of its splits, class by class.
    fn splits(&self, layout: &Layout) -> impl Iterator<Item = u32> + use<> {
        let (bits, end) = (layout.class_bits, self.position / SPLIT + 1);
        self.ranks.clone().flat_map(move |rank| (reversed(rank, bits)..end).step_by(1 << bits))
    }

    /// The positions of a split that the token attends to.
    fn len_of(&self, split: u32) -> u32 {
        SPLIT.min(self.position + 1 - split * SPLIT)
    }

    /// Their entries.
    fn entries(&self, layout: &Layout, cx: &Context, split: u32) -> Span<u8> {
        self.entries_from(layout, cx, split * SPLIT, self.len_of(split))
    }

    /// The token's own entry.
    fn newest(&self, layout: &Layout, cx: &Context) -> Row {
        Row::new(self.entries_from(layout, cx, self.position, 1), layout.dtype)
    }

    fn entries_from(&self, layout: &Layout, cx: &Context, position: u32, count: u32) -> Span<u8> {
        let skipped = u64::from(position) * u64::from(layout.entry_bytes());
        cx.flat(ENTRIES).part(
            layout.head_start(self.slot, self.kv_head) + skipped,
            count * layout.entry_bytes(),
        )
    }
}

/// The lowest `bits` bits of a number, in reverse.
fn reversed(number: u32, bits: u32) -> u32 {
    number.reverse_bits().unbounded_shr(u32::BITS - bits)
}

/// One split, for a band of heads.
struct Split {
    row: u32,
    kv_head: u32,
    members: Range<u32>,
    class: u32,
    is_first_of_class: bool,
    /// The positions that the token attends to: at least one.
    len: u32,
    entries: Span<u8>,
    /// What is yet to be fetched of the next split.
    ahead: Range<u64>,
}

/// Fetches as many `bytes` of what lies `ahead` as were just read, to keep the memory evenly busy.
#[inline(always)]
fn fetch(ahead: &mut Range<u64>, bytes: u32) {
    if !ahead.is_empty() {
        prefetch(ahead.start, bytes);
        ahead.start += u64::from(bytes);
    }
}
