//! A split's weighted values, added to those of its class.

use super::entries::{Entries, Fetch, Fetches, LOADS, join_all};
use super::job::Job;
use super::layout::{OCTET, STRIP, TEAM};
use super::room::{Room, Tray};
use super::splits::{Seat, Share};
use super::{Layout, SUMS};
use crate::op::Context;
use crate::simt::{F32, PASS, Quad, Shared, Span, U32, WARP, lane};

/// Lanes that share a position, with an octet each of a strip.
const LANES: u32 = STRIP / OCTET;

/// Positions in one load of a warp.
const STEP: u32 = WARP / LANES;

/// Positions in one fetch.
pub(super) const RUN: u32 = STEP * LOADS as u32;

/// Starts to load a warp's first values.
#[inline(always)]
pub(super) fn start(layout: &Layout, job: &Job, entries: Entries, seat: Seat) -> Fetches {
    fetch(layout, entries, seat.in_team(job).1.place)
}

/// The partial sums, from those of the job's first team on.
#[inline(always)]
pub(super) fn sums_of(layout: &Layout, cx: &Context, job: &Job) -> Span<f32> {
    let start = layout.sums_start(job.row, job.kv_head, job.first_member, 0);
    cx.flat(SUMS).up_to(start.into(), u64::MAX)
}

/// A warp takes one strip through all positions, so that no sum crosses warps.
#[inline(always)]
pub(super) fn add_up(
    layout: &Layout,
    job: &Job,
    room: &Room,
    tray: Tray,
    all_sums: Span<f32>,
    Share { split, entries, seat, first: mut fetches }: Share,
) {
    let (team, Seat { place: mut strip, count }) = seat.in_team(job);
    while strip < layout.strips {
        let place = layout.sums_offset(team, split.class(layout)) + strip * PASS;
        let place = all_sums.part(place, PASS);
        let earlier =
            place.part(0u32, if split.is_first_of_class(layout) { 0 } else { PASS }).load();
        let mut sums = add_strip(layout, entries, room.weights(tray, team), strip, &mut fetches);
        strip += count;
        if strip < layout.strips {
            fetches = fetch(layout, entries, strip);
        }
        join_all(&mut sums, [1, 8, 16]);
        let rescale = room.rescales(tray).pick((lane() >> 3) + team * TEAM);
        place.store(earlier.mul_add(rescale, Quad([sums[0], sums[1], sums[2], sums[3]])));
    }
}

/// A lane's sums are `[4, TEAM, 2]`: the element of a quad, the head, and the half of the octet.
#[inline(always)]
fn add_strip(
    layout: &Layout,
    entries: Entries,
    weights: Shared,
    strip: u32,
    fetches: &mut Fetches,
) -> [F32; (TEAM * OCTET) as usize] {
    let (mut sums, mut start) = ([F32::splat(0.0); _], 0);
    loop {
        let next = start + entries.depth * RUN;
        for run in 0..entries.depth {
            let values = entries.widen(&fetches[run as usize]);
            for load in 0..LOADS {
                let first = start + run * RUN + load as u32 * STEP;
                let weights = weights.part(first * TEAM, STEP * TEAM).gather(own_position());
                for i in 0..(TEAM * OCTET) as usize {
                    sums[i] = values[load][i % 2].0[i / 8].mul_add(weights.0[i / 2 % 4], sums[i]);
                }
            }
            if next < entries.len {
                fetches[run as usize] = fetch_run(layout, entries, strip, next + run * RUN);
            }
        }
        if next >= entries.len {
            return sums;
        }
        start = next;
    }
}

/// These bits of the lane's number, and the others for its octet, leave the joined sums in the order of
/// their elements.
#[inline(always)]
fn own_position() -> U32 {
    lane() & 1 | lane() >> 3 << 1
}

/// A strip's first values.
#[inline(always)]
fn fetch(layout: &Layout, entries: Entries, strip: u32) -> Fetches {
    let mut fetches = [Fetch::none(); _];
    for run in 0..entries.depth {
        fetches[run as usize] = fetch_run(layout, entries, strip, run * RUN);
    }
    fetches
}

/// One run of them, from position `start` on.
#[inline(always)]
fn fetch_run(layout: &Layout, entries: Entries, strip: u32, start: u32) -> Fetch {
    let octet = (lane() >> 1 & (LANES - 1)) + (layout.value_start / OCTET + strip * LANES);
    entries.fetch(own_position() + start, STEP, octet)
}
