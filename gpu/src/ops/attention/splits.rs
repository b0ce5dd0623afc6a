//! A block's way through its splits.
//!
//! Neither the scores nor the values keep an SM busy by themselves, and the softmax between them takes
//! only a few warps. So they are a pipeline: in one turn half of the warps add up the values of one
//! split, a few weigh the next, and the other half score the one after. A warp starts its first loads
//! before it waits for the turn ahead to end.

use super::entries::{Entries, Fetch, Fetches};
use super::job::{Job, Split};
use super::layout::{BAND, TEAM};
use super::room::{Room, Tray};
use super::{Attention, Layout, scores, values};
use crate::op::{Context, Op};
use crate::simt::{Dtype, Span, specialised};

/// A warp's place among those that have the same work.
#[derive(Clone, Copy)]
pub(super) struct Seat {
    pub place: u32,
    pub count: u32,
}

impl Seat {
    /// Its team, and its seat among the warps that serve that one. A job has one team or two.
    #[inline(always)]
    pub fn in_team(self, job: &Job) -> (u32, Self) {
        const { assert!(BAND == 2 * TEAM && Attention::WARPS >= 4, "each role needs a warp a team") };
        let bits = job.teams() - 1;
        (self.place & bits, Self { place: self.place >> bits, count: self.count >> bits })
    }
}

/// A warp's part in the scores or the values of a split.
pub(super) struct Share {
    pub split: Split,
    pub entries: Entries,
    pub seat: Seat,
    /// Its first loads.
    pub first: Fetches,
}

/// The split at each step of the pipeline.
#[derive(Clone, Copy)]
struct Turn {
    scoring: Option<Split>,
    weighing: Option<Split>,
    adding: Option<Split>,
    /// Where the scores go.
    tray: Tray,
}

/// What a warp does in a turn, beside weighing.
struct Role {
    adds: bool,
    /// None if it does nothing.
    split: Option<Split>,
    seat: Seat,
}

/// Leaves the partial results of the job's classes in memory.
#[inline(always)]
pub(super) fn attend(layout: &Layout, cx: &Context, job: &Job, room: &Room, first: Option<Split>) {
    let (all, sums) = (Entries::of_job(layout, cx, job), values::sums_of(layout, cx, job));
    specialised!(code = layout.dtype as u8, [2, 1, 0] => {
        let all = all.known([Dtype::F32, Dtype::Bf16, Dtype::F16][code as usize]);
        let mut turn = Turn { scoring: first, weighing: None, adding: None, tray: Tray::FIRST };
        while turn.scoring.or(turn.weighing).or(turn.adding).is_some() {
            turn = turn.take(layout, cx, job, room, (all, sums));
        }
    });
    cx.phase().for_each(drop);
}

impl Turn {
    /// Gives the next.
    #[inline(always)]
    fn take(
        self,
        layout: &Layout,
        cx: &Context,
        job: &Job,
        room: &Room,
        (all, sums): (Entries, Span<f32>),
    ) -> Self {
        let Self { scoring, weighing, tray, .. } = self;
        let fetches = cx.block.early(
            #[inline(always)]
            move |warp| match self.role(warp, cx.warps) {
                Role { adds: true, split: Some(split), seat } => {
                    values::start(layout, job, all.of_split(split), seat)
                }
                Role { split: Some(split), seat, .. } => {
                    scores::start(job, all.of_split(split), seat)
                }
                _ => [Fetch::none(); _],
            },
        );
        let after = if let Some(split) = scoring { job.split_after(layout, split) } else { None };
        cx.phase().for_each(drop);
        for warp in cx.block.warps() {
            prefetch(layout, all, [after, weighing], warp, cx.warps);
            if let Some(split) = weighing {
                scores::weigh(layout, cx, job, room, (split, tray.before()), cx.warps - 1 - warp);
            }
            let Role { adds, split: Some(split), seat } = self.role(warp, cx.warps) else {
                continue;
            };
            let share = Share { split, entries: all.of_split(split), seat, first: fetches(warp) };
            if adds {
                values::add_up(layout, job, room, tray.after(), sums, share);
            } else {
                scores::multiply(layout, job, room, tray, share);
            }
        }
        Self { scoring: after, weighing: scoring, adding: weighing, tray: tray.after() }
    }

    /// Without one of the two kinds of work, all warps do the other.
    #[inline(always)]
    fn role(self, warp: u32, warps: u32) -> Role {
        let count = if self.adding.and(self.scoring).is_some() { warps / 2 } else { warps };
        let adds = self.adding.is_some() && warp < count;
        let split = if adds { self.adding } else { self.scoring };
        Role { adds, split, seat: Seat { place: warp & (count - 1), count } }
    }
}

/// Has the L2 cache fetch what the next turn reads: the keys of one split, and the values of another.
#[inline(always)]
fn prefetch(
    layout: &Layout,
    all: Entries,
    [keys, values]: [Option<Split>; 2],
    warp: u32,
    warps: u32,
) {
    let (count, depth) = (warps / 2, layout.depth);
    let (split, elements) =
        if warp < count { (keys, 0..depth) } else { (values, depth..all.entry_len) };
    if let Some(split) = split {
        all.of_split(split).prefetch_part(elements, Seat { place: warp & (count - 1), count });
    }
}
