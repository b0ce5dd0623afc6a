//! Joins each route's gate and up by a [`Gating`].
//!
//! Gate and up are two operands, which for halves are two views of one buffer. Interleaved, both
//! are read from the first.

use super::pieces::{self, Pieces};
use crate::op::{Context, Op};
use crate::ops::Gating;
use crate::simt::{PASS, Quad, WARP, lane};

const GATE: u32 = 0;
const UP: u32 = 1;
const OWNERS: u32 = 2;
const OUTPUT: u32 = 3;

/// The settings of the activation stage.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Activate {
    /// Of the output.
    pub pieces: Pieces,
    /// From one route's gate in a row to the next one's, and likewise for up.
    pub route_step: u32,
    /// Whether each gate is followed by its up.
    pub is_interleaved: bool,
    /// The activation.
    pub gating: Gating,
}

impl Activate {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }
}

impl Op for Activate {
    const WARPS: u32 = pieces::WARPS;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        self.pieces.blocks(sequences * tokens)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for warp in cx.phase() {
            for task in cx.turns(self.pieces.tasks(cx), warp) {
                let pass = self.pieces.pass(task);
                let (first, second) = if self.is_interleaved {
                    let start = pass.place * self.route_step + 2 * pass.start;
                    let pairs = cx.row(GATE, pass.row, start, 2 * pass.len);
                    (pairs, pairs.pass(pairs.len().min(PASS)))
                } else {
                    (pass.within(cx, GATE, self.route_step), pass.within(cx, UP, self.route_step))
                };
                let (first, second) = (first.load(), second.load());
                let (mut gate, mut up) = (first.widen(), second.widen());
                if self.is_interleaved {
                    (gate, up) = (every_other(0, gate, up), every_other(1, gate, up));
                }
                let output = pass.within(cx, OUTPUT, self.pieces.len);
                let is_stored = output.store_checked(self.gating.apply(gate, up));
                if !(is_stored & gate.is_finite() & up.is_finite()).all() {
                    cx.fail_route(OWNERS, pass.route, pass.row);
                }
            }
        }
    }
}

/// Of two passes that follow each other, the even elements (`parity` 0) or the odd ones.
#[inline(always)]
fn every_other(parity: usize, first: Quad, second: Quad) -> Quad {
    let (is_in_first, mut picked) = (lane().less_than(WARP / 2), Quad::default());
    for i in 0..4 {
        let (source, element) = ((lane() * 2 + i as u32 / 2) & (WARP - 1), i % 2 * 2 + parity);
        let (first, second) = (first.0[element].of_lane(source), second.0[element].of_lane(source));
        picked.0[i] = is_in_first.select(first, second);
    }
    picked
}
