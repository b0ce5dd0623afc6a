//! The CPU's body of a linear map.
//!
//! A vector has one lane for each row of a tile, so no sum crosses lanes. A thread readies the inputs of
//! a run (`inputs`), and then streams through its tiles. It unpacks each chunk once (`weights`) and
//! multiplies it with every route (`products`). A tile's outputs are finished at once.

mod inputs;
mod products;
mod weights;

use core::ops::Range;

use super::run::Run;
use super::{BIAS, Layout, Linear, MATRIX, OUTPUT, RESIDUAL, TILE_ROWS, UP_BIAS, UP_MATRIX};
use crate::native::tuning::{MAX_INPUTS_BYTES, MAX_ROUTES};
use crate::native::{Body, Check, LINE_BYTES, Line, Register, Room, Row, Vector, WIDTH};
use crate::op::Context;
use inputs::{CLASSES, Inputs};

const _: () = assert!(TILE_ROWS == WIDTH);

/// A route's part of the workspace: its inputs, the classes of two terms, and each side's total.
const fn route_lines(layout: &Layout) -> u32 {
    Inputs::route_lines(layout) + 2 * CLASSES as u32 + 2
}

/// The workspace for launches of up to so many rows. At least one route fits.
pub const fn room_lines(op: &Linear, max_rows: u32) -> u32 {
    let (route_lines, mut routes) = (route_lines(&op.layout), 1);
    while routes < MAX_ROUTES
        && routes < max_rows.saturating_mul(op.routes.get())
        && (routes + 1) * route_lines <= MAX_INPUTS_BYTES / LINE_BYTES
    {
        routes += 1;
    }
    Inputs::common_lines(&op.layout) + routes * route_lines
}

impl Body<Context<'_>> for Linear {
    #[inline(always)]
    fn run<R: Register>(&self, cx: &Context, mut room: Room<'_>) {
        let spare_lines = room.lines() - Inputs::common_lines(&self.layout);
        let fitting = (spare_lines / route_lines(&self.layout)).min(MAX_ROUTES);
        let mut tasks = cx.share.of(cx.rows() * self.routes.get() * self.tiles.get());
        while !tasks.is_empty() {
            let run = &Run::new(self, cx, tasks.clone());
            tasks.start = run.next_task;
            if run.expert >= self.experts {
                (0..run.routes).for_each(|route| run.fail(self, cx, route));
            } else if !run.tiles.is_empty() {
                for first in (0..run.routes).step_by(fitting as usize) {
                    map::<R>(self, cx, run, first..run.routes.min(first + fitting), room.rest());
                }
            }
        }
    }
}

/// Takes some `routes` of a run through its tiles.
#[inline(always)]
fn map<R: Register>(op: &Linear, cx: &Context, run: &Run, routes: Range<u32>, mut room: Room<'_>) {
    let count = routes.len() as u32;
    let (sums, mut totals) =
        (room.take(count * 2 * CLASSES as u32), [room.take(count), room.take(count)]);
    sums.fill(Line::default());
    let (matrices, tile_bytes) =
        (&[MATRIX, UP_MATRIX][..op.sides as usize], op.layout.tile_bytes());
    let weights = |matrix, tile| {
        let start = u64::from(run.expert * op.tiles.get() + tile) * u64::from(tile_bytes);
        cx.flat(matrix).part(start, tile_bytes)
    };
    let inputs = Inputs::new::<R>(op, cx, run, routes.clone(), room);
    for tile in run.tiles.clone() {
        for (&matrix, totals) in matrices.iter().zip(&mut totals) {
            products::multiply::<R>(
                &op.layout,
                weights(matrix, tile),
                &inputs,
                sums.as_chunks_mut().0,
                totals,
            );
        }
        for (own, route) in routes.clone().enumerate() {
            let sums = [totals[0][own].into(), totals[1][own].into()];
            if !finish::<R>(op, cx, run, route, tile, sums) {
                run.fail(op, cx, route);
            }
        }
    }
}

/// Writes one route's outputs of a tile, given the sums of each side. Says whether all was finite.
#[inline(always)]
fn finish<R: Register>(
    op: &Linear,
    cx: &Context,
    run: &Run,
    route: u32,
    tile: u32,
    [mut y, mut up]: [Vector<R>; 2],
) -> bool {
    let ((row, place), outputs, first) =
        (run.place(op, route), op.layout.outputs, tile * TILE_ROWS);
    let (column, weight) = (place * outputs + first, run.expert * outputs + first);
    let (len, mut check) = (TILE_ROWS.min(outputs - first), Check::new());
    if cx.has(BIAS) {
        y = y + cx.flat::<f32>(BIAS).part(weight, len).vector(0);
    }
    if cx.has(UP_BIAS) {
        up = up + cx.flat::<f32>(UP_BIAS).part(weight, len).vector(0);
    }
    if op.sides == 2 {
        check.finite(y);
        check.finite(up);
        y = op.gating.of(y, up);
    }
    if cx.has(RESIDUAL) {
        y = y + Row::from(cx.row(RESIDUAL, row, column, len)).load(0);
    }
    let output = Row::from(cx.row(OUTPUT, row, column, len));
    output.store(0, y);
    check.within(y, output.overflow());
    check.has_passed()
}
