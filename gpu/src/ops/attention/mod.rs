//! Attention over a cache of fixed capacity, and the rotary embedding.
//!
//! A token at position p appends an entry of two parts to the cache, and attends to entries 0 to p:
//!
//! ```text
//! q, k = rope(norm(q)), rope(norm(k))                  each step optional
//! output = Σ softmax(scale·q·keyᵢ)·valueᵢ · σ(gate)    the gate optional
//! ```
//!
//! An entry is k and then v. In the latent form it is k and then a part that is neither normed nor
//! rotated; all of it is the key, and k alone the value.
//!
//! # Work split
//!
//! Positions are cut into splits of 128, and split i belongs to class i mod C, where C follows from
//! the shape. A task is one class, for one token and a band of up to eight heads that share their
//! entries. The block readies the queries (`prepare`). It then takes the class's splits through a
//! pipeline (`splits`): the scores and their softmax (`scores`), and the weighted values (`values`). A
//! second op joins the classes (`merge`).
//!
//! Classes keep the partial results few however long the context, and share the splits evenly. They
//! are numbered with their bits reversed, so that any run of tasks has its share of the busy ones.
//!
//! With one token and one band, one task alone needs the new entry, and appends it. Otherwise an op
//! ahead of this one appends them all.
//!
//! A piece of a prefill would need too much memory for all its partial results, so it attends and merges
//! in rounds. It may also give up these bits for speed (`fast`).
//!
//! # Order of sums
//!
//! - A score: eight number i of the key goes to sum i mod 16. Each adds its products in rising order,
//!   by fused multiply-add from zero, and a balanced tree joins them, neighbours first.
//! - A split's values: position i goes to sum i mod 8, and those are made and joined likewise. Its
//!   weights: position i goes to sum i mod 32.
//! - A class takes its splits in rising order. Each time, what it has so far is scaled to the largest
//!   score so far, and added to the split's sums by fused multiply-add.
//! - The classes' values are added in rising order. Their weights are too in each four, and a
//!   balanced tree joins those.

mod entries;
pub(crate) mod fast;
mod job;
mod layout;
mod merge;
#[cfg(not(target_arch = "nvptx64"))]
pub(crate) mod native;
mod prepare;
mod room;
mod rope;
mod scores;
mod splits;
mod values;

pub use layout::{Layout, Round};
pub use merge::{Merge, MergeMany};
pub use rope::{MAX_POSITIONS, Rope};

use crate::op::{Context, MAX_WARPS, Op, Wait};
use entries::Entries;
use job::Job;
use room::Room;

/// Also the first operand of [`Merge`].
const LENGTH: u32 = 0;
const ENTRIES: u32 = 1;
const KEY: u32 = 2;
const SECOND_PART: u32 = 3;
const KEY_NORM: u32 = 4;
const TURNS: u32 = 5;
const QUERY: u32 = 6;
const SECOND_QUERY: u32 = 7;
const QUERY_NORM: u32 = 8;
const SUMS: u32 = 9;
const PEAKS: u32 = 10;

/// The settings of an RMS norm over a head.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HeadNorm {
    /// Added to the mean square.
    pub eps: f32,
    /// Added to the weight.
    pub shift: f32,
}

/// The op that appends to the cache, or the one that reads it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Attention {
    /// The heads and the cache.
    pub layout: Layout,
    /// From one head's query to the next one's, for each of its two parts.
    pub query_steps: [u32; 2],
    /// Multiplies the scores.
    pub scale: f32,
    /// Counts if it has a weight.
    pub query_norm: HeadNorm,
    /// Likewise.
    pub key_norm: HeadNorm,
    /// False for the op that only appends.
    pub attends: bool,
}

impl Attention {
    pub(super) const fn shared_len(&self) -> u32 {
        Room::len(&self.layout)
    }

    /// The tasks of a launch.
    #[inline(always)]
    fn tasks(&self, rows: u32) -> u32 {
        let groups = self.layout.groups(rows);
        if self.attends {
            (groups * self.layout.bands.get()) << self.layout.class_bits
        } else {
            groups
        }
    }

    /// A block's tasks. The op that only appends has none if the other does that in this launch.
    #[inline(always)]
    fn own_tasks(&self, cx: &Context) -> core::ops::Range<u32> {
        let is_needed = self.attends || self.layout.appends_ahead(cx.tokens());
        cx.share.of(if is_needed { self.tasks(cx.rows()) } else { 0 })
    }
}

impl Op for Attention {
    const WARPS: u32 = MAX_WARPS;
    const AWAITS_INPUTS: bool = true;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        self.tasks(sequences * tokens)
    }

    /// Where the cache ends, and so the first job, does not depend on the ops ahead.
    #[inline(always)]
    fn run(&self, cx: &Context) {
        let (layout, room) = (&self.layout, &Room::new(&self.layout, cx.shared));
        let mut tasks = self.own_tasks(cx);
        if matches!(cx.wait, Wait::Launch) {
            cx.await_inputs();
        }
        while !tasks.is_empty() {
            let job = &Job::new(self, cx, tasks.clone());
            tasks.start = job.next_task;
            let first = job.first_split(layout);
            if first.is_none() && !job.appends {
                continue;
            }
            if let Some(split) = first {
                for warp in cx.block.warps() {
                    Entries::of_job(layout, cx, job).of_split(split).prefetch_among(warp, cx.warps);
                }
            }
            if cx.block.is_warp(0) {
                cx.flat::<u8>(KEY_NORM).prefetch();
                cx.flat::<u8>(QUERY_NORM).prefetch();
                cx.flat::<u8>(TURNS).prefetch();
            }
            cx.await_inputs();
            if !cx.has_inputs() {
                return;
            }
            prepare::stage(self, cx, job, room);
            prepare::finish(self, cx, job, room);
            if first.is_some() {
                splits::attend(layout, cx, job, room, first);
            }
        }
    }
}
