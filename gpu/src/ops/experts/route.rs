//! Weighs a token's routes and sums them.
//!
//! ```text
//! output = Σⱼ weights[j]·routes[positions[j]] + residual
//! ```
//!
//! Without positions, a token's routes are the pieces of its own row. A position that names no route
//! of the launch counts as the last one, and fails the step.
//!
//! # Order of sums
//!
//! By fused multiply-add from zero, in rising j, wherever the routes lie. The residual comes last.

use super::pieces::{self, Pass, Pieces};
use crate::op::{Context, Count, Op};
use crate::simt::{Loading, Quad, lane};

const ROUTES: u32 = 0;
const WEIGHTS: u32 = 1;
const POSITIONS: u32 = 2;
const RESIDUAL: u32 = 3;
const OUTPUT: u32 = 4;

/// The settings of the last stage.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Route {
    /// Of the output, whose rows are one piece.
    pub pieces: Pieces,
    /// Routes of each token.
    pub routes: Count,
}

impl Route {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    /// Returns whether all was in range and finite. A weight of zero hides nothing: 0·∞ is NaN.
    #[inline(always)]
    fn sum(&self, cx: &Context, pass: &Pass) -> bool {
        let (k, last_route) = (self.routes.get(), cx.rows() * self.routes.get() - 1);
        let weights = cx.row(WEIGHTS, pass.row, 0, k).load();
        let residual =
            if cx.has(RESIDUAL) { pass.within(cx, RESIDUAL, 0).load() } else { Loading::zeros() };
        let mut positions = lane().min(k - 1) + pass.row * k;
        if cx.has(POSITIONS) {
            positions = cx.flat::<u32>(POSITIONS).part(pass.row * k, k).pick(lane());
        }

        // A lane holds four weights, and so four loads are under way at once.
        let mut sum = Quad::default();
        for four in 0..k.div_ceil(4) {
            let mut routes = [Loading::zeros(); 4];
            for i in 0..4 {
                let j = 4 * four + i as u32;
                let (row, place) = self.routes.split(positions.in_lane(j).min(last_route));
                let len = if j < k { pass.len } else { 0 };
                routes[i] = cx.row(ROUTES, row, place * self.pieces.len + pass.start, len).load();
            }
            let weights = weights.widen();
            for i in 0..4 {
                sum = routes[i].widen().mul_add(weights.0[i].of_lane(four.into()), sum);
            }
        }
        let is_stored = pass.within(cx, OUTPUT, 0).store_checked(sum + residual.widen());
        (is_stored & positions.less_than(last_route + 1)).all()
    }
}

impl Op for Route {
    const WARPS: u32 = pieces::WARPS;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        self.pieces.blocks(sequences * tokens)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for warp in cx.phase() {
            for task in cx.turns(self.pieces.tasks(cx), warp) {
                let pass = self.pieces.pass(task);
                if !self.sum(cx, &pass) {
                    cx.fail(pass.row);
                }
            }
        }
    }
}
