//! From the segments' sums to the outputs: the bias, the gating and the residual.
//!
//! A block often has only a few dozen outputs, and the grid waits for them. So a lane takes one.

use core::hint::cold_path;

use super::job::{Job, Round};
use super::{BIAS, OUTPUT, RESIDUAL, TILE_ROWS, UP_BIAS};
use crate::simt::{F32, U32, WARP, lane, routine};

/// Sums that are read from shared memory at once.
const BATCH: u32 = 8;

/// Adding this changes no number, and not the sign of a zero.
const MINUS_ZERO: u32 = (-0.0f32).to_bits();

/// Up to 32 neighbouring outputs of one route in a round.
struct Outputs<'o> {
    job: &'o Job<'o>,
    route: u32,
    row: u32,
    /// Where they start in the round, in that row, and in a vector of biases.
    start: u32,
    column: u32,
    weight: u32,
    len: u32,
}

/// The residual of each warp's first outputs in a round, which starts to arrive now.
#[inline(always)]
pub(super) fn start<'j>(job: &'j Job, round: &'j Round) -> impl Fn(u32) -> U32 + use<'j> {
    job.cx.block.early(
        #[inline(always)]
        move |warp| match job.chores(turns(round), warp).next() {
            Some((route, turn)) => Outputs::new(job, round, route, turn).residual(),
            None => U32::splat(0),
        },
    )
}

/// Adds up a round's segments, and after the last panel writes the outputs. `first` is from [`start`].
#[inline(always)]
pub(super) fn add_up(job: &Job, round: &Round, first: impl Fn(u32) -> U32) {
    routine!({
        let (op, cx) = (job.op, job.cx);
        for warp in cx.phase() {
            let mut early = Some(first(warp));
            for (route, turn) in job.chores(turns(round), warp) {
                let own = Outputs::new(job, round, route, turn);
                let residual = if let Some(bits) = early.take() { bits } else { own.residual() };
                let mut y = own.bias(BIAS) + own.total(round, 0);
                let mut sound = y.is_finite();
                if op.sides == 2 {
                    let up = own.bias(UP_BIAS) + own.total(round, 1);
                    sound &= up.is_finite();
                    y = op.gating.of(y, up);
                }
                if !job.ends_rows(round) {
                    cold_path();
                    continue;
                }
                let y = y + job.buffer(RESIDUAL).dtype.widen(residual);
                let output = job.buffer(OUTPUT).part(own.row, own.column, own.len);
                output.scatter(lane(), output.dtype().narrow(y));
                if !(sound & y.abs().less_than(output.dtype().overflow())).all() {
                    job.run.fail(op, cx, route);
                }
            }
        }
    })
}

/// The turns of a warp that one route's outputs take.
#[inline(always)]
fn turns(round: &Round) -> u32 {
    ((round.tiles.end - round.tiles.start) * TILE_ROWS).div_ceil(WARP)
}

impl<'o> Outputs<'o> {
    #[inline(always)]
    fn new(job: &'o Job, round: &Round, route: u32, turn: u32) -> Self {
        let ((row, place), outputs) = (job.place(route), job.op.layout.outputs);
        let (start, end) = (turn * WARP, outputs.min(round.tiles.end * TILE_ROWS));
        let first = round.tiles.start * TILE_ROWS + start;
        let (column, weight) = (place * outputs + first, job.run.expert * outputs + first);
        Self { job, route, row, start, column, weight, len: WARP.min(end - first) }
    }

    /// Zeros, if there is no such vector.
    #[inline(always)]
    fn bias(&self, operand: u32) -> F32 {
        let (cx, zeros) = (self.job.cx, F32::splat(0.0));
        if !cx.has(operand) {
            return zeros;
        }
        F32::from_bits(cx.flat::<u32>(operand).part(self.weight, self.len).pick(lane()))
    }

    /// Its bits, in the operand's type. That of one which is left out is f32.
    #[inline(always)]
    fn residual(&self) -> U32 {
        if !self.job.cx.has(RESIDUAL) {
            return U32::splat(MINUS_ZERO);
        }
        self.job.buffer(RESIDUAL).part(self.row, self.column, self.len).gather(lane())
    }

    /// The sum over all segments so far, which is also kept for the next panel.
    #[inline(always)]
    fn total(&self, round: &Round, side: u32) -> F32 {
        let Self { job, route, start, len, .. } = *self;
        let (planes, step) = (job.tiling.sums(route, side), job.tiling.plane_len);
        let earlier = planes.part(job.tiling.cuts.panel_segments * step + start, len);
        let mut total = if round.panel.start == 0 { F32::splat(0.0) } else { earlier.pick(lane()) };

        // Lanes without an output aim past the end, as all do after the last segment.
        let planes = planes.part(0, (round.panel.end - round.panel.start) * step);
        let own = lane().less_than(len).select_bits(lane() + start, planes.len());
        let mut first = 0;
        while first < planes.len() {
            let mut sums = [F32::splat(0.0); BATCH as usize];
            for i in 0..BATCH {
                sums[i as usize] = planes.pick(own + first + i * step);
            }
            for i in 0..BATCH as usize {
                total = total + sums[i];
            }
            first += BATCH * step;
        }
        if !job.ends_rows(round) {
            earlier.scatter(lane(), total);
        }
        total
    }
}
