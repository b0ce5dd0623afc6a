//! The state's way through the chunks.
//!
//! A warp holds its columns of S as the rows of tiles, so that rounded they are a factor as they stand. Warps
//! exchange nothing. Those of a block share a head, whose records pass through a ring in shared memory.

use core::ops::Range;

use super::scratch::{
    DECAYS, KEYS, LATE_KEYS, QUERIES, READER, SOLVER, VALUES, record, results, value_tiles,
};
use super::{KEY_TILES, VALUE_SCALE};
use crate::delta::layout::GROUP_ROWS;
use crate::delta::prefill::banks;
use crate::delta::{Step, TILE_COLUMNS};
use crate::op::{Context, Op};
use crate::simt::{
    F32, Kept, Mask, NOWHERE, PASS, Quad, Shared, Side, Span, Sums, TILE, TILE_LEN, Tile, U32,
    await_fetches, lane, own_row, routine,
};

const WARPS: u32 = 8;

/// Records in the ring. A chunk takes less time than its record needs to arrive.
const RING: u32 = 4;
const PLACE_LEN: u32 = VALUES + WARPS * TILE_LEN;

/// A warp's 16 columns, transposed.
type State = [Sums; KEY_TILES];

/// The op that updates the state.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Sweep(pub Step);

impl Sweep {
    pub(crate) const fn shared_len(&self) -> u32 {
        RING * PLACE_LEN
    }

    #[inline(always)]
    fn tasks(&self) -> u32 {
        self.0.layout.value_heads * value_tiles(&self.0.layout)
    }
}

impl Op for Sweep {
    const WARPS: u32 = WARPS;

    /// With more than two warps at work, an SM's shared memory slows them.
    fn blocks(&self, _sequences: u32, _tokens: u32) -> u32 {
        self.tasks().div_ceil(2)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let (step, count, mut tasks) =
            (&self.0, value_tiles(&self.0.layout).max(1), cx.share.of(self.tasks()));
        while !tasks.is_empty() {
            let (head, first) = (tasks.start / count, tasks.start % count);
            let len = (tasks.end - tasks.start).min(count - first).min(WARPS);
            Job { step, cx, head, tiles: first..first + len }.sweep();
            tasks.start += len;
        }
    }
}

/// Some tiles of columns of one head: one for each of the first warps.
struct Job<'j> {
    step: &'j Step,
    cx: &'j Context<'j>,
    head: u32,
    tiles: Range<u32>,
}

impl Job<'_> {
    #[inline(always)]
    fn sweep(&self) {
        let (cx, [from, to]) = (self.cx, banks(self.step, self.cx));
        let mut states = Kept::<State, { WARPS as usize }>::new([Sums::default(); _]);
        for warp in cx.phase() {
            for chunk in 0..RING - 1 {
                self.fetch(chunk, warp);
                await_fetches::<{ RING - 1 }>();
            }
            if let Some(tile) = self.tile_of(warp) {
                self.read(from, tile, states.of(warp));
            }
            await_fetches::<0>();
        }
        for chunk in 0..cx.tokens().div_ceil(TILE) {
            for warp in cx.phase() {
                // With no branch between them, the copies hide among the products.
                if let Some(tile) = self.tile_of(warp) {
                    let o = update(states.of(warp), self.place(chunk), warp);
                    self.fetch(chunk + RING - 1, warp);
                    self.store(o, chunk, tile);
                } else {
                    self.fetch(chunk + RING - 1, warp);
                }
                await_fetches::<{ RING - 2 }>();
            }
        }
        for warp in cx.phase() {
            if let Some(tile) = self.tile_of(warp) {
                self.write(to, tile, states.of(warp));
            }
        }
    }

    #[inline(always)]
    fn tile_of(&self, warp: u32) -> Option<u32> {
        Some(self.tiles.start + warp).filter(|&tile| tile < self.tiles.end)
    }

    #[inline(always)]
    fn place(&self, chunk: u32) -> Shared {
        self.cx.shared.part(chunk % RING * PLACE_LEN, PLACE_LEN)
    }

    /// Starts a warp's part in copying a chunk's record, if there is such a chunk.
    #[inline(always)]
    fn fetch(&self, chunk: u32, warp: u32) {
        let (last, to) = (self.cx.tokens().div_ceil(TILE) - 1, self.place(chunk));
        let from = record(&self.step.layout, self.cx, self.head, chunk.min(last)).cast();
        let exists = Mask::splat(chunk <= last);
        for turn in 0..VALUES.div_ceil(WARPS * PASS) {
            let place = lane() * 4 + (turn * WARPS + warp) * PASS;
            let is_inside = if (turn + 1) * WARPS * PASS <= VALUES {
                Mask::splat(true)
            } else {
                place.less_than(VALUES)
            };
            to.fetch(place, from, place * 4, exists & is_inside);
        }
        let place = lane() * 4 + VALUES + warp * TILE_LEN;
        to.fetch(
            place,
            from,
            (place + self.tiles.start * TILE_LEN) * 4,
            exists & Mask::splat(self.tile_of(warp).is_some()),
        );
    }

    #[inline(always)]
    fn store(&self, o: Sums, chunk: u32, tile: u32) {
        let (layout, column) = (&self.step.layout, (lane() & 3) * 4 + tile * TILE);
        let rows = results(layout, self.cx, self.head, chunk * TILE, TILE);
        for half in 0..2 {
            let place = own_row(half) * layout.value_dim + column;
            rows.put_words(
                column.less_than(layout.value_dim).select_bits(place, NOWHERE),
                o.0[half].to_bits(),
            );
        }
    }

    #[inline(always)]
    fn read(&self, bank: Span<f32>, tile: u32, state: &mut State) {
        for own in 0..KEY_TILES {
            state[own] = routine!(Sums::from_fn(
                #[inline(always)]
                |half, i| {
                    F32::from_bits(self.head(bank).pick(self.element(tile, own, half, i)))
                        * VALUE_SCALE
                }
            ));
        }
    }

    #[inline(always)]
    fn write(&self, bank: Span<f32>, tile: u32, state: &State) {
        for own in 0..KEY_TILES {
            routine!(for i in 0..8 {
                let element = state[own].0[i / 4].0[i % 4] * (1.0 / VALUE_SCALE);
                self.head(bank).put(self.element(tile, own, i / 4, i % 4), element.to_bits());
            });
        }
    }

    #[inline(always)]
    fn head(&self, bank: Span<f32>) -> Span<u32> {
        let len = self.step.layout.head_len();
        bank.part(self.head * len, len).cast()
    }

    /// Where a head's S has element `i` of one `half` of a lane's tile number `own`, if anywhere.
    #[inline(always)]
    fn element(&self, tile: u32, own: usize, half: usize, i: usize) -> U32 {
        let (layout, first_row) = (&self.step.layout, own as u32 * TILE);
        let column = (lane() >> 3) * 4 + (lane() >> 2 & 1) + (tile * TILE + 2 * half as u32);
        let row = (lane() & 3) * 4 + first_row;
        let group = (first_row / GROUP_ROWS).min(layout.groups() - 1);
        let in_run = (row & (GROUP_ROWS - 1)) * (TILE_COLUMNS / 4) + (column & (TILE_COLUMNS - 1));
        let place = (column >> TILE_COLUMNS.ilog2()) * layout.tile_len()
            + layout.run(group, i as u32).0
            + in_run;
        row.less_than(layout.key_dim).select_bits(place, NOWHERE)
    }
}

/// Takes a warp's columns through the chunk whose `record` this is, and gives its O.
#[inline(always)]
fn update(state: &mut State, record: Shared, warp: u32) -> Sums {
    let tile = |start: u32, number: usize, side| {
        Tile::load(record, start + number as u32 * TILE_LEN, side)
    };
    let values = Tile::from_rows(record, VALUES + warp * TILE_LEN);
    // (K̃·S − V)ᵀ.
    let mut error = Sums::default().add_product(Tile::diagonal(-1.0), values);
    let mut o = Sums::default();
    for own in 0..KEY_TILES {
        let s = state[own].to_f16();
        error = error.add_product(s, tile(KEYS, own, Side::Right));
        o = o.add_product(tile(QUERIES, own, Side::Left), s);
        let decays = Quad::from_bits(record.words(DECAYS + own as u32 * TILE, (lane() & 3) * 4));
        state[own] = state[own].scaled([decays; 2]);
    }
    let u = Sums::default()
        .add_product(error.scaled([-1.0; 2]).to_f16(), tile(SOLVER, 0, Side::Right))
        .to_f16();
    for own in 0..KEY_TILES {
        state[own] = state[own].add_product(u, tile(LATE_KEYS, own, Side::Right));
    }
    o.add_product(tile(READER, 0, Side::Left), u)
}
