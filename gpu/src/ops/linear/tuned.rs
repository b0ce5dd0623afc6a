//! Decoding in the program kernel: one token of up to four slots, with aligned buffers of f32, in a common
//! format.
//!
//! Each variant is a copy of the same source, in which those choices are constants. It is also a function of
//! its own, which does one round for each call. From a loop around that, `ptxas` would lift so many values
//! that the products have too few registers to overlap.

use super::job::Job;
use super::run::Run;
use super::{IDS, Linear, OUTPUT, RESIDUAL, X, inputs, outputs, products};
use crate::op::Context;
use crate::ops::Settings;
use crate::program::{Gate, enter};
use crate::simt::{Dtype, Work, perform};

/// The most rows: one for each pair of a tensor core's columns.
const MAX_ROWS: u32 = 4;

/// In a round's number, beside its first task: its inputs are in shared memory already.
const IS_PLACED: u32 = 1 << 31;

/// What a copy of the code is tuned for.
#[derive(Clone, Copy)]
pub(super) struct Variant {
    pub bits: u32,
    /// Whether the launch has one row. Each of its routes is then a run.
    pub is_alone: bool,
}

/// Runs the op and says so, if there is a variant for this launch.
#[inline(always)]
pub(super) fn run(op: &Linear, cx: &Context, gate: &Gate) -> bool {
    let is_f32 = |operand| cx.operand(operand).dtype == Dtype::F32;
    let is_aligned =
        (op.layout.inputs | op.route_step).is_multiple_of(4) & cx.operand(X).is_aligned();
    let fits = cx.rows() <= op.sizes.whole_routes.min(MAX_ROWS);
    if !(fits & is_aligned & is_f32(X) & is_f32(RESIDUAL) & is_f32(OUTPUT)) {
        return false;
    }
    match (op.layout.bits, cx.rows() == 1) {
        (4, true) => take_rounds::<4, true>(op, cx, gate),
        (16, true) => take_rounds::<16, true>(op, cx, gate),
        (8, true) => take_rounds::<8, true>(op, cx, gate),
        (4, false) if op.routes.get() == 1 && !cx.has(IDS) => take_rounds::<4, false>(op, cx, gate),
        _ => return false,
    }
    true
}

/// A task is one tile of one route, for all rows.
#[inline(always)]
fn take_rounds<const BITS: u32, const IS_ALONE: bool>(op: &Linear, cx: &Context, gate: &Gate) {
    let mut next = cx.share.of(op.routes.get() * op.tiles.get()).start;
    while let Some(after) = round_after(op, cx, next, IS_ALONE) {
        gate.lend(|ticket| {
            enter(
                cx.block,
                ticket,
                next,
                #[inline(always)]
                |settings, cx, number| {
                    let Settings::Linear(op) = settings else { return };
                    perform(&Round(op, Variant { bits: BITS, is_alone: IS_ALONE }, number), cx);
                },
            )
        });
        next = after;
    }
}

/// The number of the round after this one, unless the block has no such round as this.
#[inline(always)]
fn round_after(op: &Linear, cx: &Context, number: u32, is_alone: bool) -> Option<u32> {
    let (task, run) = (number & !IS_PLACED, run_of(op, cx, number, is_alone));
    let next = task + op.sizes.cuts_of(run.routes, op.sides).round_tiles;
    (task < run.next_task).then_some(if next < run.next_task {
        next | IS_PLACED
    } else {
        run.next_task
    })
}

/// What is left of a round's run, but for its expert.
#[inline(always)]
fn run_of(op: &Linear, cx: &Context, number: u32, is_alone: bool) -> Run {
    let (task, end) = (number & !IS_PLACED, cx.share.of(op.routes.get() * op.tiles.get()).end);
    let (first, tile) = op.tiles.split(task);
    let next_task = end.min(task - tile + op.tiles.get());
    let (routes, tiles) = (if is_alone { 1 } else { cx.rows() }, tile..tile + (next_task - task));
    Run { first, routes, expert: first, tiles, next_task }
}

/// A round, by its number. On the CPU one copy of the code serves all variants.
struct Round<'r>(&'r Linear, Variant, u32);

impl Work<Context<'_>> for Round<'_> {
    #[inline(always)]
    fn work(&self, cx: &Context) {
        let Self(op, variant, number) = *self;
        let mut run = run_of(op, cx, number, variant.is_alone);
        if variant.is_alone && cx.has(IDS) {
            cx.await_inputs();
            if !cx.has_inputs() {
                return;
            }
            run.expert = cx.flat::<u32>(IDS).uniform(run.first);
            if run.expert >= op.experts {
                return run.fail_all(op, cx);
            }
        }
        let job = &Job::new(op, cx, run, Some(variant));
        let round = &job.round(job.run.tiles.start, 0);
        let weights = products::start(job, round);
        if number & IS_PLACED == 0 {
            job.prefetch_vectors();
            cx.await_inputs();
            inputs::place(job, &round.panel, true);
        }
        let residual = outputs::start(job, round);
        products::multiply_tuned(job, round, weights);
        outputs::add_up(job, round, residual);
    }
}
