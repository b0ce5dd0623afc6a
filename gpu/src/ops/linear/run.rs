//! Neighbouring routes that share their weights.

use core::hint::cold_path;
use core::ops::Range;

use super::tiling::MAX_RUN;
use super::{IDS, Linear, OWNERS};
use crate::op::Context;
use crate::simt::lane;

/// A run of routes, and one block's tiles of it. No run reaches across a multiple of `MAX_RUN`, so
/// every block finds the same ones.
pub(super) struct Run {
    pub first: u32,
    pub routes: u32,
    pub expert: u32,
    pub tiles: Range<u32>,
    /// The block's first task after these.
    pub next_task: u32,
}

impl Run {
    /// The run that `tasks` start in.
    #[inline(always)]
    pub fn new(op: &Linear, cx: &Context, tasks: Range<u32>) -> Self {
        let (route, _) = op.tiles.split(tasks.start);
        let (mut first, mut expert) = (route - route % MAX_RUN, 0);
        let mut routes = (cx.rows() * op.routes.get() - first).min(MAX_RUN);
        if cx.has(IDS) {
            let (ids, own) = (cx.flat::<u32>(IDS).part(first, routes).pick(lane()), route - first);
            expert = ids.in_lane(own);
            let others = !(ids.equals(expert) & lane().less_than(routes)).bits();
            let start = u32::BITS - (others & ((1 << own) - 1)).leading_zeros();
            (first, routes) = (first + start, own + (others >> own).trailing_zeros() - start);
        } else if op.experts > 1 {
            (first, routes, expert) = (route, 1, op.routes.split(route).1);
        }
        let first_task = first * op.tiles.get();
        let next_task = tasks.end.min(first_task + routes * op.tiles.get());
        let mut tiles = tasks.start - first_task..next_task - first_task;
        if routes > 1 {
            cold_path();
            tiles = tiles.start / routes..tiles.end / routes;
        }
        Self { first, routes, expert, tiles, next_task }
    }

    /// The row of one of the run's routes, and its place in that row.
    #[inline(always)]
    pub fn place(&self, op: &Linear, route: u32) -> (u32, u32) {
        op.routes.split(self.first + route)
    }

    /// For an expert that does not exist.
    #[inline(always)]
    pub fn fail_all(&self, op: &Linear, cx: &Context) {
        cold_path();
        for warp in cx.phase() {
            for route in cx.turns(0..self.routes, warp) {
                self.fail(op, cx, route);
            }
        }
    }

    #[inline(always)]
    pub fn fail(&self, op: &Linear, cx: &Context, route: u32) {
        cx.fail_route(OWNERS, self.first + route, self.place(op, route).0);
    }
}
