//! The second op: through the tokens and back, for each tile of a class. A task is a sweep.
//!
//! A lane reads back only what it wrote itself, so there is no barrier between the two directions.
//! Both load a token's operands while they work on the one before.

use super::{Plane, Sweeps};
use crate::op::{Context, Op};
use crate::ops::recurrent::rho::{INITIAL, Memory, Piece, is_divisor, load_inputs, only_if};
use crate::ops::recurrent::tile::Tile;
use crate::ops::recurrent::tiling::Place;
use crate::ops::recurrent::{WARPS, rows_of};
use crate::simt::{Loading, Mask, PASS, Quad, Span};

/// The op. It reads q, v, the decay, the state and the first scratch, and writes the other two.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Sweep(pub Sweeps);

impl Sweep {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    #[inline(always)]
    const fn tasks(&self, sequences: u32) -> u32 {
        sequences * self.0.tiling.heads() * self.0.passes.get() * self.0.classes.get()
    }
}

impl Op for Sweep {
    const WARPS: u32 = WARPS;

    fn blocks(&self, sequences: u32, _tokens: u32) -> u32 {
        self.tasks(sequences).div_ceil(WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let (sweeps, tiling) = (&self.0, &self.0.tiling);
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(self.tasks(cx.sequences())), warp) {
                let (rest, class) = sweeps.classes.split(task);
                let (rest, pass) = sweeps.passes.split(rest);
                let (sequence, head) = tiling.split_heads(rest);
                let place = Place { sequence, head, tile: class };
                let mut sweeper = Sweeper { cx, sweeps, place, class, start: pass * PASS };
                let mut d_decay = Quad::default();
                while sweeper.place.tile < tiling.tiles() {
                    let mut piece = sweeper.initial_piece();
                    d_decay = d_decay + sweeper.forward(&mut piece);
                    sweeper.back(piece.decay);
                    sweeper.place.tile += sweeps.classes.get();
                }
                sweeper.own(sweeps.decay_parts(cx, sequence, head)).store(d_decay);
            }
        }
    }
}

/// A warp at one pass of one tile.
struct Sweeper<'s> {
    cx: &'s Context<'s>,
    sweeps: &'s Sweeps,
    place: Place,
    class: u32,
    start: u32,
}

/// What both directions need of a token.
struct Token {
    q: Loading,
    v: Loading,
    scaled: Quad,
    /// What the class's earlier tiles have added to the plane that the direction writes.
    earlier: Quad,
}

impl Sweeper<'_> {
    /// Adds the tile's part of A, and returns its part of the decay's gradient.
    #[inline(always)]
    fn forward(&self, piece: &mut Piece) -> Quad {
        let rows = rows_of(self.cx, self.place.sequence);
        let (mut rho_slope, mut norm_slope) = (Tile::zeros(false), Quad::default());
        let (mut d_decay, mut sound) = (Quad::default(), Mask::splat(true));
        let mut next = self.token(rows.start, Plane::Read);
        for row in rows.clone() {
            let (q, v, Token { scaled, earlier, .. }) = (next.q.widen(), next.v.widen(), next);
            next = self.token((row + 1).min(rows.end - 1), Plane::Read);

            sound &= is_divisor(piece.norm);
            let inverse_norm = piece.inverse_norm();
            let (weight, read) = (q * inverse_norm, piece.rho.sum_across(scaled) * inverse_norm);
            d_decay = weight.mul_add(rho_slope.sum_across(scaled) - read * norm_slope, d_decay);
            self.part(row, Plane::Weight).store(weight);
            self.part(row, Plane::Read).store(earlier + read);

            rho_slope.decay_and_add(piece.decay, &piece.rho);
            norm_slope = norm_slope.mul_add(piece.decay, piece.norm);
            piece.write(q, v);
        }
        self.cx.check(rows.start, sound);
        d_decay
    }

    /// Adds the tile's part of B, and stores its part of dv.
    #[inline(always)]
    fn back(&self, decay: Quad) {
        let rows = rows_of(self.cx, self.place.sequence);
        let (mut d_rho, mut d_norm) = (Tile::zeros(false), Quad::default());
        let mut next = (self.token(rows.end - 1, Plane::Sum), self.reads(rows.end - 1));
        for row in rows.clone().rev() {
            let (token, [weight, read]) = next;
            let (q, v) = (token.q.widen(), token.v.widen());
            let before = row.max(rows.start + 1) - 1;
            next = (self.token(before, Plane::Sum), self.reads(before));

            self.part(row, Plane::Sum).store(token.earlier + d_rho.sum_across(v) + (read + d_norm));
            self.value_part(row).store(d_rho.sum_along([q; 2]));

            d_rho.decay([decay; 2]);
            d_rho.add_outer(token.scaled, [weight; 2]);
            d_norm = d_norm * decay - weight * read;
        }
    }

    #[inline(always)]
    fn initial_piece(&self) -> Piece {
        let Self { cx, sweeps: Sweeps { tiling, .. }, place, start, .. } = *self;
        let from = Memory::in_state(cx, tiling, INITIAL, place, false);
        Piece::load(cx, tiling, from, place.head, start)
    }

    #[inline(always)]
    fn token(&self, row: u32, plane: Plane) -> Token {
        let Self { cx, sweeps, place, .. } = *self;
        let [q, v] = load_inputs(cx, &sweeps.tiling, row, place, self.start);
        let scaled = self.of_tile(sweeps.scaled(cx, row, place.head)).load();
        Token {
            q,
            v,
            scaled,
            earlier: only_if(place.tile > self.class, self.part(row, plane)).load(),
        }
    }

    /// q·r, and A. The class's last tile takes in all of its A, and the others none.
    #[inline(always)]
    fn reads(&self, row: u32) -> [Quad; 2] {
        let is_last = self.place.tile + self.sweeps.classes.get() >= self.sweeps.tiling.tiles();
        [self.part(row, Plane::Weight).load(), only_if(is_last, self.part(row, Plane::Read)).load()]
    }

    #[inline(always)]
    fn part(&self, row: u32, plane: Plane) -> Span<f32> {
        self.own(self.sweeps.parts(self.cx, row, plane, self.place.head))
    }

    #[inline(always)]
    fn value_part(&self, row: u32) -> Span<f32> {
        let index = self.place.head * self.sweeps.passes.get() + self.start / PASS;
        let width = self.sweeps.value_width();
        self.of_tile(self.sweeps.value_parts(self.cx, row).part(index * width, width))
    }

    /// The sweep's rows, in a head's lines for all classes.
    #[inline(always)]
    fn own(&self, lines: Span<f32>) -> Span<f32> {
        let width = self.sweeps.tiling.width();
        lines.part(self.class * width, width).pass(self.start)
    }

    /// The tile's columns, in a vector over E.
    #[inline(always)]
    fn of_tile(&self, vector: Span<f32>) -> Span<f32> {
        vector.part(self.place.tile * Piece::LINES, Piece::LINES)
    }
}
