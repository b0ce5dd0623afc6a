//! The recurrence over a launch's tokens, in chunks.
//!
//! A task is a tile. For each chunk its warp takes the passes of L one after another. It holds a
//! pass in registers through all the chunk's tokens, and adds what each token reads there to that
//! token's running sums. So the state moves once a chunk and not once a token, and the scratch does
//! not grow with the sequence.
//!
//! # Order of sums
//!
//! Within a pass it is a tile's, and Σq is summed like a line. The passes are then added in rising
//! order. None of this depends on the chunks, so every size gives the bits of stepping.

use core::ops::Range;

use super::{INITIAL, Memory, Piece, inverse, is_divisor, load_inputs, only_if, prefetch_inputs};
use crate::op::{Context, Op};
use crate::ops::recurrent::tiling::{Place, Tiling};
use crate::ops::recurrent::{WARPS, first, floats, rows_of};
use crate::simt::{F32, Mask, PASS, Quad, Span, lane, passes};

const CONTEXT: u32 = 4;
const FINAL: u32 = 5;
const SCRATCH: u32 = 6;

/// A token's running sums: one for each line in lanes 0 and 1, and Σq in the next.
const SUMS_LEN: u32 = 4 * (TOTAL_LANE + 1);
const TOTAL_LANE: u32 = 2;

/// The op. Its operands are q, v, the decay, an optional initial state, the context, an optional
/// final state, and [`Self::scratch_len`] floats for each sequence.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Forward {
    tiling: Tiling,
    chunk: u32,
    /// Floats of a task's scratch that hold the running sums of a chunk.
    sums_len: u32,
    /// Floats after those, which hold its tile and its `rho_norm` from one chunk to the next.
    carry_len: u32,
}

impl Forward {
    /// For launches of up to `tokens` tokens, in chunks of `chunk`. Neither is zero.
    pub const fn new(tiling: Tiling, chunk: u32, tokens: u32) -> Self {
        // A single pass needs no running sums, so it can stay in registers to the end.
        let has_passes = tiling.line_len() > PASS;
        let is_cut = has_passes && chunk < tokens;
        let chunk = if is_cut { chunk } else { tokens };
        let sums_len = if has_passes { chunk * SUMS_LEN } else { 0 };
        let carry_len = if is_cut { tiling.tile_len() + tiling.width() } else { 0 };
        Self { tiling, chunk, sums_len, carry_len }
    }

    /// Floats of scratch for each sequence.
    pub const fn scratch_len(&self) -> u64 {
        self.tiling.tasks(1) as u64 * (self.sums_len + self.carry_len) as u64
    }

    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    /// A task's running sums and its carry.
    #[inline(always)]
    fn scratch(&self, cx: &Context, place: Place) -> (Span<f32>, Memory) {
        let (len, tile_len) = (self.sums_len + self.carry_len, self.tiling.tile_len());
        if len == 0 {
            return (Span::EMPTY, Memory::NONE);
        }
        let own = floats(cx, SCRATCH, place.sequence, self.tiling.number(place) * len, len);
        let lines = own.up_to(self.sums_len.into(), tile_len.into());
        let norm = own.up_to((self.sums_len + lines.len()).into(), u64::MAX);
        (own.part(0u32, self.sums_len), Memory { lines, norm })
    }

    #[inline(always)]
    fn run_tile(&self, cx: &Context, place: Place) {
        let (tiling, mut rows) = (&self.tiling, rows_of(cx, place.sequence));
        let (sums, carry) = self.scratch(cx, place);
        let mut from = Memory::in_state(cx, tiling, INITIAL, place, false);
        let last = Memory::in_state(cx, tiling, FINAL, place, true);
        while !rows.is_empty() {
            let chunk = rows.start..rows.end.min(rows.start + self.chunk);
            let to = if chunk.end == rows.end { last } else { carry };
            for start in passes(tiling.line_len()) {
                from.pass(start + PASS).lines.prefetch();
                let mut piece = Piece::load(cx, tiling, from, place.head, start);
                let mut sound = self.run_pass(cx, place, start, chunk.clone(), sums, &mut piece);
                // A value that is not finite stays so, whatever later tokens write.
                sound &= piece.rho.is_finite() & is_divisor(piece.norm);
                cx.check(chunk.start, sound);
                piece.rho.store(to.pass(start).lines);
                to.pass(start).norm.store(piece.norm);
            }
            (from, rows.start) = (carry, chunk.end);
        }
    }

    /// Takes the `rows` of a chunk through the pass from `start` on.
    #[inline(always)]
    fn run_pass(
        &self,
        cx: &Context,
        place: Place,
        start: u32,
        rows: Range<u32>,
        sums: Span<f32>,
        piece: &mut Piece,
    ) -> Mask {
        let is_last = start + PASS >= self.tiling.line_len();
        let (mut next, mut sound) =
            (load_inputs(cx, &self.tiling, rows.start, place, start), Mask::splat(true));
        for row in rows.clone() {
            let own =
                sums.up_to(((row - rows.start) * SUMS_LEN).min(sums.len()).into(), SUMS_LEN.into());
            let (earlier, q, v) =
                (only_if(start > 0, own).load(), next[0].widen(), next[1].widen());
            next = load_inputs(cx, &self.tiling, (row + 1).min(rows.end - 1), place, start);
            prefetch_inputs(cx, &self.tiling, row, place, start);

            let read = piece.rho.sum_along([q * piece.inverse_norm(); 2]);
            let total = q.dot(1.0.into(), 0.0.into()).sum();
            sound &= is_divisor(piece.norm);
            piece.write(q, v);

            let sums = earlier + Quad::select(lane().less_than(TOTAL_LANE), read, total.into());
            if is_last {
                let total: F32 = sums.0[0].of_lane(TOTAL_LANE.into());
                let out = self.tiling.by_line(cx, CONTEXT, row, place);
                let context = first(out.len(), sums * inverse(total));
                sound &= out.store_checked(context) & is_divisor(total);
            } else {
                own.store(sums);
            }
        }
        sound
    }
}

impl Op for Forward {
    const WARPS: u32 = WARPS;

    fn blocks(&self, sequences: u32, _tokens: u32) -> u32 {
        self.tiling.blocks(sequences)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(self.tiling.tasks(cx.sequences())), warp) {
                self.run_tile(cx, self.tiling.place(task));
            }
        }
    }
}
