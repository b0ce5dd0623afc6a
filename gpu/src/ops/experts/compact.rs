//! Sorts the routes of a launch by expert, and gathers an input row for each.
//!
//! ```text
//! position(r) = the number of routes with a lower id, or with the same id and a lower number
//! routes[position(r)] = x[r / k]        sorted_ids[position(r)] = ids[r]
//! ```
//!
//! An id that names no expert counts as the last expert's, and fails its step.
//!
//! # Work split
//!
//! A warp takes neighbouring tasks, and counts each of their routes' positions by itself. So the sort
//! needs no barrier and no atomic. The price is a pass over all ids for each route, which is small
//! beside the pass over the weights of its expert.

use super::pieces::{self, Pass, Pieces};
use crate::op::{Context, Op};
use crate::simt::{PASS, Span, U32, WARP, lane, passes};

const X: u32 = 0;
const IDS: u32 = 1;
const ROUTES: u32 = 2;
const SORTED_IDS: u32 = 3;
const POSITIONS: u32 = 4;
const OWNERS: u32 = 5;

/// The settings of the sort.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Compact {
    /// Of the gathered rows.
    pub pieces: Pieces,
    /// Ids are below this.
    pub experts: u32,
}

impl Compact {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    /// Finds a route's position. The warp that has the route's first pass also records it.
    #[inline(always)]
    fn place(&self, cx: &Context, pass: &Pass) -> u32 {
        let ids = cx.flat::<u32>(IDS).part(0u32, cx.rows() * self.pieces.count.get());
        let id = ids.get(pass.route);
        // After a barrier has expired, ids can change while they are counted.
        let position = self.routes_ahead(ids, pass.route, id).min(ids.len() - 1);
        if pass.start == 0 {
            cx.flat::<u32>(POSITIONS).set(pass.route, position);
            cx.flat::<u32>(SORTED_IDS).set(position, id.min(self.experts - 1));
            cx.flat::<u32>(OWNERS).set(position, pass.row);
            if id >= self.experts {
                cx.fail(pass.row);
            }
        }
        position
    }

    #[inline(always)]
    fn routes_ahead(&self, ids: Span<u32>, route: u32, id: u32) -> u32 {
        const LOADS: usize = (PASS / WARP) as usize;

        let (last_expert, mut count) = (self.experts - 1, 0);
        for start in passes(ids.len()) {
            let mut others = [(lane(), U32::splat(0)); LOADS];
            for i in 0..LOADS {
                let other_route = lane() + (start + i as u32 * WARP);
                others[i] = (other_route, ids.pick(other_route));
            }
            for i in 0..LOADS {
                let (other_route, other_id) = (others[i].0, others[i].1.min(last_expert));
                let is_lower =
                    other_id.less_than(id.min(last_expert)) & other_route.less_than(ids.len());
                let wins_tie = other_id.equals(id.min(last_expert)) & other_route.less_than(route);
                count += (is_lower | wins_tie).bits().count_ones();
            }
        }
        count
    }
}

impl Op for Compact {
    const WARPS: u32 = pieces::WARPS;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        self.pieces.blocks(sequences * tokens)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let tasks = self.pieces.tasks(cx);
        let each = (tasks.end - tasks.start).div_ceil(cx.warps);
        for warp in cx.phase() {
            let (first, mut position) = (tasks.start + warp * each, 0);
            for task in first..tasks.end.min(first + each) {
                let pass = self.pieces.pass(task);
                let x = pass.within(cx, X, 0).load();
                if task == first || pass.start == 0 {
                    position = self.place(cx, &pass);
                }
                let (row, place) = self.pieces.count.split(position);
                let to = Pass { row, place, ..pass }.within(cx, ROUTES, self.pieces.len);
                cx.check(pass.row, to.store_checked(x.widen()));
            }
        }
    }
}
