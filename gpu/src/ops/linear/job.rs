//! What the phases of one block's work on one run have in common.

use core::ops::Range;

use super::run::Run;
use super::tiling::{PREFETCH_BYTES, Tiling};
use super::tuned::Variant;
use super::{BIAS, Linear, MATRIX, NORM_WEIGHT, TILE_ROWS, UP_MATRIX, X};
use crate::op::{Context, Pairs};
use crate::simt::{Dtype, Elements, Tensor};

/// A run, with its op and its shared memory.
pub(super) struct Job<'j> {
    pub op: &'j Linear,
    pub cx: &'j Context<'j>,
    pub run: Run,
    pub tiling: Tiling,
    /// Those of the layout. On the GPU they are a constant if the job is tuned.
    pub bits: u32,
    /// Whether it has a tuned variant, and whether that is for one route. Both are constants too.
    pub is_tuned: bool,
    pub is_alone: bool,
    /// Found before the barrier, after which every instruction delays the whole grid.
    first_inputs: Elements,
}

/// What a block multiplies between two of its barriers.
pub(super) struct Round {
    pub tiles: Range<u32>,
    /// The segments whose inputs are in shared memory.
    pub panel: Range<u32>,
}

impl<'j> Job<'j> {
    #[inline(always)]
    pub fn new(op: &'j Linear, cx: &'j Context, run: Run, variant: Option<Variant>) -> Self {
        let Variant { bits, is_alone } =
            variant.unwrap_or(Variant { bits: op.layout.bits, is_alone: false });
        let (tiling, is_tuned) = (Tiling::new(op, cx.shared, run.routes), variant.is_some());
        let job = Self {
            op,
            cx,
            run,
            tiling,
            bits,
            is_tuned,
            is_alone,
            first_inputs: Tensor::EMPTY.part(0, 0, 0),
        };
        Self { first_inputs: job.find_inputs(0), ..job }
    }

    #[inline(always)]
    pub fn inputs(&self, route: u32) -> Elements {
        if self.is_alone { self.first_inputs } else { self.find_inputs(route) }
    }

    /// The row of one of the run's routes, and its place in that row.
    #[inline(always)]
    pub fn place(&self, route: u32) -> (u32, u32) {
        match (self.is_alone, self.is_tuned) {
            (true, _) => (0, self.run.first),
            (false, true) => (route, 0),
            (false, false) => self.run.place(self.op, route),
        }
    }

    /// Has the L2 cache fetch the norm's weight and the biases, which would else come from memory while
    /// the grid waits.
    #[inline(always)]
    pub fn prefetch_vectors(&self) {
        let Self { op, cx, run, .. } = self;
        if cx.block.is_warp(0) {
            cx.flat::<u8>(NORM_WEIGHT).prefetch();
            if cx.has(BIAS) {
                let first = run.expert * op.layout.outputs + run.tiles.start * TILE_ROWS;
                let len = (run.tiles.end - run.tiles.start) * TILE_ROWS;
                cx.flat::<f32>(BIAS).up_to(first.into(), len.into()).prefetch();
            }
        }
    }

    /// Has it fetch the start of the run's weights.
    #[inline(always)]
    pub fn prefetch_weights(&self) {
        let (Self { op, cx, run, .. }, tile_bytes) = (self, self.op.sizes.tile_bytes);
        let start =
            u64::from(run.expert * op.tiles.get() + run.tiles.start) * u64::from(tile_bytes);
        let bytes = (run.tiles.end - run.tiles.start).saturating_mul(tile_bytes);
        let bytes = bytes.min(PREFETCH_BYTES >> (op.sides - 1));
        for warp in cx.block.warps() {
            cx.flat::<u8>(MATRIX).part(start, bytes).prefetch_among(warp, cx.warps);
            if op.sides == 2 {
                cx.flat::<u8>(UP_MATRIX).part(start, bytes).prefetch_among(warp, cx.warps);
            }
        }
    }

    /// One of the buffers.
    #[inline(always)]
    pub fn buffer(&self, operand: u32) -> Tensor {
        let rows = self.cx.operand(operand);
        if self.is_tuned { Tensor { dtype: Dtype::F32, ..rows } } else { rows }
    }

    /// The round that starts at this tile and segment.
    #[inline(always)]
    pub fn round(&self, tile: u32, segment: u32) -> Round {
        let (cuts, segments) = (&self.tiling.cuts, self.op.sizes.segments);
        let end =
            if self.is_tuned { segments } else { segments.min(segment + cuts.panel_segments) };
        Round { tiles: tile..self.run.tiles.end.min(tile + cuts.round_tiles), panel: segment..end }
    }

    #[inline(always)]
    pub fn ends_rows(&self, round: &Round) -> bool {
        self.is_tuned || round.panel.end == self.op.sizes.segments
    }

    #[inline(always)]
    fn find_inputs(&self, route: u32) -> Elements {
        let (row, place) = self.place(route);
        self.buffer(X)
            .part(row, place * self.op.route_step, self.op.layout.inputs)
            .aligned_if(self.is_tuned)
    }

    /// A warp's turns at `each` small tasks of every route. The last warps come first, as those have
    /// the fewest inputs and weights.
    #[inline(always)]
    pub fn chores(&self, each: u32, warp: u32) -> Chores {
        let place = self.cx.warps - 1 - warp;
        if self.is_alone {
            Chores::OfOne { next: place, each, warps: self.cx.warps }
        } else {
            Chores::OfMany(Pairs::new(self.run.routes, each, place, self.cx.warps))
        }
    }
}

/// Each is a route, and the number of one of its tasks.
pub(super) enum Chores {
    OfOne { next: u32, each: u32, warps: u32 },
    OfMany(Pairs),
}

impl Iterator for Chores {
    type Item = (u32, u32);

    #[inline(always)]
    fn next(&mut self) -> Option<(u32, u32)> {
        match self {
            Self::OfOne { next, each, warps } => {
                let task = core::mem::replace(next, *next + *warps);
                if task < *each { Some((0, task)) } else { None }
            }
            Self::OfMany(pairs) => pairs.next(),
        }
    }
}
