//! A block's way through its bands, segments and pieces.

use core::hint::cold_path;
use core::ops::Range;

use super::outputs;
use super::scratch::{BAND_TURNS, OCTETS, PASS_LEN, Scratch, TURN, turn_len};
use super::terms::{Passes, Sums, add, multiply};
use crate::op::{Context, MAX_WARPS, Op};
use crate::ops::linear::weights::{Reader, Source, Way, Weights};
use crate::ops::linear::{Linear, MATRIX, UP_MATRIX};
use crate::simt::{MULTIPLIES_TILES, PASS, Span, await_copies, specialised};

/// The op that multiplies.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Product(pub Linear);

impl Product {
    /// A segment of a band.
    pub(crate) const fn shared_len(&self) -> u32 {
        BAND_TURNS * turn_len(self.0.layout.bits)
    }

    /// A task is one tile of one band.
    #[inline(always)]
    fn tasks(&self, tokens: u32) -> u32 {
        tokens.div_ceil(BAND_TURNS * TURN) * self.0.tiles.get()
    }
}

impl Op for Product {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, _sequences: u32, tokens: u32) -> u32 {
        self.tasks(tokens).div_ceil(Self::WARPS / BAND_TURNS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let (op, mut tasks) = (&self.0, cx.share.of(self.tasks(cx.tokens())));
        while MULTIPLIES_TILES && !tasks.is_empty() {
            let (band, first) = op.tiles.split(tasks.start);
            let tiles = first..op.tiles.get().min(first + (tasks.end - tasks.start));
            tasks.start += tiles.end - tiles.start;
            specialised!(bits = op.layout.bits, [4, 8] => {
                let (scratch, first_turn) = (Scratch::new(op, cx, bits), band * BAND_TURNS);
                let turns = BAND_TURNS.min(scratch.turns - first_turn).max(1);
                for segment in 0..op.sizes.segments {
                    let tiles = tiles.clone();
                    Job { op, cx, bits, scratch, tiles, first_turn, turns, segment }.run();
                }
            });
        }
    }
}

/// One segment of a block's tiles, for one band.
struct Job<'j> {
    op: &'j Linear,
    cx: &'j Context<'j>,
    bits: u32,
    scratch: Scratch,
    tiles: Range<u32>,
    first_turn: u32,
    turns: u32,
    segment: u32,
}

/// Where a warp is. It has a run of the job's pairs of a tile and a turn, and the same one in each
/// segment, so no other warp touches its totals.
#[derive(Clone, Copy)]
struct Cursor {
    tile: u32,
    side: u32,
    /// In the band.
    turn: u32,
    /// Those that it has of this tile.
    first_turn: u32,
    end_turn: u32,
    /// Its pairs in later tiles.
    left: u32,
}

impl Job<'_> {
    #[inline(always)]
    fn run(&self) {
        let (cx, len) = (self.cx, self.turns * turn_len(self.bits));
        let terms = self.scratch.terms(self.segment, self.first_turn, self.turns);
        for warp in cx.block.warps() {
            for pass in cx.turns(0..len / PASS_LEN, warp) {
                let start = pass * PASS_LEN;
                cx.shared.part(start, PASS_LEN).start_copy(terms.part(start, PASS_LEN));
            }
        }
        let first = cx.block.early(
            #[inline(always)]
            |warp| {
                let (cursor, mut weights) = (self.start(warp), Weights::zeros());
                if cursor.turn < cursor.end_turn {
                    self.load(cursor, &mut weights);
                }
                weights
            },
        );
        for _ in cx.phase() {
            await_copies();
        }
        for warp in cx.phase() {
            self.take_turns(self.start(warp), &mut first(warp));
        }
    }

    /// All turns are one loop, and a turn's rests are one more time round it. From an inner loop, or from
    /// code that follows, the compilers would lift the unpacked codes, and spill them.
    #[inline(always)]
    fn take_turns(&self, mut cursor: Cursor, weights: &mut Weights) {
        let (mut sums, mut rests) = (Sums::default(), Passes::NONE);
        while cursor.turn < cursor.end_turn {
            let (done, terms);
            (terms, rests) = self.multiply(weights, cursor.turn, rests);
            sums = add(sums, terms);
            if rests != Passes::NONE {
                continue;
            }
            (done, cursor.turn) = (cursor, cursor.turn + 1);
            let earlier = if self.segment == 0 { Sums::default() } else { load(self.totals(done)) };
            if cursor.turn == cursor.end_turn {
                cursor = self.next_piece(cursor);
                if cursor.turn < cursor.end_turn {
                    self.load(cursor, weights);
                }
            }
            self.store(done, add(earlier, core::mem::take(&mut sums)));
        }
    }

    /// Gives the sums of a turn's `rests` if there are any. Or else those of its first terms, and the passes
    /// that have a rest. Those are rare, and so come straight from the scratch.
    #[inline(always)]
    fn multiply(&self, weights: &Weights, turn: u32, rests: Passes) -> (Sums, Passes) {
        let (bits, dtype) = (self.bits, self.op.layout.dtype);
        if rests == Passes::NONE {
            let terms = self.cx.shared.part(turn * turn_len(bits), turn_len(bits));
            multiply(
                weights,
                bits,
                dtype,
                Passes::within(self.op.sizes.chunks, self.segment, bits),
                #[inline(always)]
                |start, own| terms.words(start, own),
            )
        } else {
            cold_path();
            let terms = self.scratch.rests(self.segment, self.first_turn + turn);
            let (sums, _) = multiply(
                weights,
                bits,
                dtype,
                rests,
                #[inline(always)]
                |start, own| terms.words(start, own),
            );
            (sums, Passes::NONE)
        }
    }

    /// Leaves a turn's totals for the next segment or the next side, or finishes its outputs.
    #[inline(always)]
    fn store(&self, at: Cursor, totals: Sums) {
        let op = self.op;
        if self.segment + 1 < op.sizes.segments || at.side + 1 < op.sides {
            for octet in 0..OCTETS {
                self.totals(at).part(octet * PASS, PASS).store(totals[octet as usize]);
            }
        } else {
            let gates = if op.sides == 2 {
                Some(load(self.totals(Cursor { side: 0, ..at })))
            } else {
                None
            };
            outputs::finish(op, self.cx, at.tile, self.first_turn + at.turn, totals, gates);
        }
    }

    #[inline(always)]
    fn totals(&self, at: Cursor) -> Span<f32> {
        self.scratch.totals(at.tile * self.op.sides + at.side, self.first_turn + at.turn)
    }

    #[inline(always)]
    fn start(&self, warp: u32) -> Cursor {
        let pairs = (self.tiles.end - self.tiles.start) * self.turns;
        let (first, end) = (pairs * warp / MAX_WARPS, pairs * (warp + 1) / MAX_WARPS);
        self.at(self.tiles.start + first / self.turns, first % self.turns, end - first)
    }

    #[inline(always)]
    fn next_piece(&self, cursor: Cursor) -> Cursor {
        if cursor.side + 1 < self.op.sides {
            Cursor { side: 1, turn: cursor.first_turn, ..cursor }
        } else {
            self.at(cursor.tile + 1, 0, cursor.left)
        }
    }

    /// The start of so many `pairs`.
    #[inline(always)]
    fn at(&self, tile: u32, turn: u32, pairs: u32) -> Cursor {
        let own = pairs.min(self.turns - turn);
        Cursor { tile, side: 0, turn, first_turn: turn, end_turn: turn + own, left: pairs - own }
    }

    #[inline(always)]
    fn load(&self, cursor: Cursor, weights: &mut Weights) {
        let (&Self { op, cx, bits, .. }, bytes) = (self, self.op.sizes.tile_bytes);
        let (chunks, group_shift) = (op.sizes.chunks, op.layout.group_shift);
        let reader = Reader { way: Way::TileOfFour, bits, chunks, group_shift };
        let matrix = if cursor.side == 0 { cx.flat(MATRIX) } else { cx.flat(UP_MATRIX) };
        let tile = matrix.part(u64::from(cursor.tile) * u64::from(bytes), bytes);
        reader.load(Source { tile, first_chunk: self.segment * reader.piece_chunks() }, weights);
    }
}

#[inline(always)]
fn load(totals: Span<f32>) -> Sums {
    let mut sums = Sums::default();
    for octet in 0..OCTETS {
        sums[octet as usize] = totals.part(octet * PASS, PASS).load();
    }
    sums
}
