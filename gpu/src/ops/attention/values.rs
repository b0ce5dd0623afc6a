//! A split's weighted values, added to those of its class.

use super::entries::{Entries, Fetch, LOADS, MAX_DEPTH, join_all};
use super::job::{Job, Split};
use super::layout::{OCTET, STRIP, TEAM};
use super::room::{Room, Running};
use super::{Layout, SUMS};
use crate::op::{Context, Pairs};
use crate::simt::{F32, PASS, Quad, WARP, lane};

/// Lanes that share a position, with an octet each of a strip.
const LANES: u32 = STRIP / OCTET;

/// Positions in one load of a warp.
const STEP: u32 = WARP / LANES;

/// Positions in one fetch.
const RUN: u32 = STEP * LOADS as u32;

/// A warp takes one strip through all positions, so that no sum crosses warps.
#[inline(always)]
pub(super) fn add_up(
    layout: &Layout,
    cx: &Context,
    job: &Job,
    room: &Room,
    (split, entries): (Split, Entries),
    warp: u32,
) {
    // These bits of the lane's number leave the joined sums in the order of their elements.
    let (own_position, own_octet) = (lane() & 1 | lane() >> 3 << 1, lane() >> 1 & (LANES - 1));
    for (team, strip) in Pairs::new(job.teams(), layout.strips(), warp, cx.warps) {
        let octet = own_octet + (layout.value_start() / OCTET + strip * LANES);
        let member = job.first_member + team * TEAM;
        let start =
            layout.sums_start(job.row, job.kv_head, member, split.class(layout)) + strip * PASS;
        let place = cx.flat::<f32>(SUMS).part(start, PASS);
        let earlier =
            place.part(0u32, if split.is_first_of_class(layout) { 0 } else { PASS }).load();

        // `[4, TEAM, 2]`: the element of a quad, the head, and the half of the octet.
        let (mut sums, mut start) = ([F32::splat(0.0); (TEAM * OCTET) as usize], 0);
        while start < entries.len {
            let mut fetches = [Fetch::none(); MAX_DEPTH as usize];
            for run in 0..entries.depth {
                fetches[run as usize] =
                    entries.fetch(own_position + start + run * RUN, STEP, octet);
            }
            for run in 0..entries.depth {
                let (values, first) = (entries.widen(&fetches[run as usize]), start + run * RUN);
                for load in 0..LOADS {
                    let weights = room
                        .weights(team)
                        .part((first + load as u32 * STEP) * TEAM, STEP * TEAM)
                        .gather(own_position);
                    for i in 0..(TEAM * OCTET) as usize {
                        sums[i] =
                            values[load][i % 2].0[i / 8].mul_add(weights.0[i / 2 % 4], sums[i]);
                    }
                }
            }
            start += entries.depth * RUN;
        }
        join_all(&mut sums, [1, 8, 16]);
        let rescale = room.running(Running::Rescale).pick((lane() >> 3) + team * TEAM);
        place.store(earlier.mul_add(rescale, Quad([sums[0], sums[1], sums[2], sums[3]])));
    }
}
