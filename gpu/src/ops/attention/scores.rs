//! A split's scores, and their weights in the softmax.

use super::entries::{Entries, Fetch, Fetches, LOADS, join_all};
use super::job::{Job, Split};
use super::layout::{OCTET, SPLIT, TEAM};
use super::room::{Room, Running, Tray};
use super::splits::{Seat, Share};
use super::{Layout, PEAKS};
use crate::math::exp_of_negative;
use crate::op::Context;
use crate::ops::rows::largest;
use crate::simt::{F32, Mask, PASS, Quad, U32, WARP, each, lane};

/// Lanes that share a position, with an octet each of a pass.
const LANES: u32 = PASS / OCTET;

/// Positions that a warp scores at once.
const RUN: u32 = WARP / LANES * LOADS as u32;

/// Starts to load a warp's first keys.
#[inline(always)]
pub(super) fn start(job: &Job, entries: Entries, seat: Seat) -> Fetches {
    let (mut fetches, run) = ([Fetch::none(); _], seat.in_team(job).1.place);
    for pass in 0..entries.depth {
        fetches[pass as usize] = fetch(entries, run, pass);
    }
    fetches
}

/// Leaves the scores in shared memory.
#[inline(always)]
pub(super) fn multiply(
    layout: &Layout,
    job: &Job,
    room: &Room,
    tray: Tray,
    Share { entries, seat, first: mut fetches, .. }: Share,
) {
    let (own, passes) = (lane() & (LANES - 1), layout.depth.div_ceil(PASS));
    let (team, Seat { place: mut run, count }) = seat.in_team(job);
    if run * RUN >= entries.len {
        return;
    }
    let (mut sums, mut start) = ([F32::splat(0.0); TEAM as usize * LOADS], 0);
    loop {
        let is_last = start + entries.depth >= passes;
        let (next_run, next) =
            if is_last { (run + count, 0) } else { (run, start + entries.depth) };
        let goes_on = next_run * RUN < entries.len;
        for i in 0..entries.depth {
            if i == 0 || start + i < passes {
                add_products(
                    &mut sums,
                    &entries.widen(&fetches[i as usize]),
                    room,
                    team,
                    start + i,
                );
            }
            if goes_on {
                fetches[i as usize] = fetch(entries, next_run, next + i);
            }
        }
        if is_last {
            join_all(&mut sums, [1, 2, 4, 8]);
            room.weights(tray, team)
                .scatter((first_position(run) + (own & 3)) * TEAM + (own >> 2), sums[0]);
            sums = [F32::splat(0.0); _];
        }
        if !goes_on {
            return;
        }
        (run, start) = (next_run, next);
    }
}

/// The first of a lane's positions in a run.
#[inline(always)]
fn first_position(run: u32) -> U32 {
    (lane() >> LANES.ilog2()) * LOADS as u32 + run * RUN
}

/// One pass of a run's keys.
#[inline(always)]
fn fetch(entries: Entries, run: u32, pass: u32) -> Fetch {
    entries.fetch(first_position(run), 1, (lane() & (LANES - 1)) + pass * LANES)
}

/// Adds one pass of a team's queries times a lane's keys.
#[inline(always)]
fn add_products(sums: &mut [F32], keys: &[[Quad; 2]; LOADS], room: &Room, team: u32, pass: u32) {
    let own = lane() & (LANES - 1);
    for half in 0..2 {
        // One by one, each read would wait behind the other warps' loads.
        let mut queries = [Quad::default(); TEAM as usize];
        for head in 0..TEAM {
            let [a, b, c, d] = room.query(team * TEAM + head, pass).words(half * PASS / 2, own * 4);
            queries[head as usize] =
                Quad([F32::from_bits(a), F32::from_bits(b), F32::from_bits(c), F32::from_bits(d)]);
        }
        for i in 0..TEAM as usize * LOADS {
            let (position, head) = (i / TEAM as usize, i % TEAM as usize);
            let sum = &mut sums[head * LOADS + position];
            *sum = keys[position][half as usize].dot(queries[head], *sum);
        }
    }
}

/// Puts in each score's place its weight, exp(score − the largest so far in the class), and zeros
/// after the last.
#[inline(always)]
pub(super) fn weigh(
    layout: &Layout,
    cx: &Context,
    job: &Job,
    room: &Room,
    (split, tray): (Split, Tray),
    warp: u32,
) {
    const { assert!(SPLIT == PASS, "a head's scores are one quad") };
    for head in cx.turns(0..job.teams() * TEAM, warp) {
        let (place, column) = (room.weights(tray, head / TEAM), lane() * TEAM + head % TEAM);
        let (mut old_peak, mut total) = (F32::splat(f32::MIN), F32::splat(0.0));
        if !split.is_first_of_class(layout) {
            old_peak = recall(room, Running::Peak, head);
            total = recall(room, Running::Total, head);
        }

        let (mut scores, mut sound) = (Quad::default(), Mask::splat(true));
        for i in 0..4 {
            let is_used = (lane() + i * WARP).less_than(job.len_of(split));
            let score = is_used.select(place.pick(column + i * WARP * TEAM), 0.0);
            sound &= score.is_finite();
            scores.0[i as usize] = is_used.select(score, f32::NEG_INFINITY);
        }
        let peak = old_peak.max(largest(scores)).uniform();
        let (weights, rescale) =
            (each!(exp_of_negative(scores - peak)), exp_of_negative(old_peak - peak));
        for i in 0..4 {
            place.scatter(column + i * WARP * TEAM, weights.0[i as usize]);
        }
        let sum = weights.dot(Quad::splat(1.0), F32::splat(0.0)).sum();
        let total = total.mul_add(rescale, sum).uniform();

        room.running(Running::Peak).set(head, peak);
        room.running(Running::Total).set(head, total);
        room.rescales(tray).set(head, rescale.uniform());
        if head < job.members {
            let start = layout.peaks_start(job.row, job.kv_head, job.first_member + head);
            let lines = cx.flat::<u32>(PEAKS).part(start, 2 * layout.line_len());
            lines.set(split.class(layout), peak.to_bits());
            lines.set(layout.line_len() + split.class(layout), total.to_bits());
        }
        cx.check(job.row, sound);
    }
}

/// Only the lane that is about to write it reads it.
#[inline(always)]
fn recall(room: &Room, what: Running, head: u32) -> F32 {
    room.running(what).part(head, 1).pick(lane()).of_lane(0.into())
}
