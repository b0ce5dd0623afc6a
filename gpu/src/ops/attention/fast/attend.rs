//! A block's way through the cache.
//!
//! A warp has the queries of one head for 16 tokens, and the block's warps share a KV head. They take 64
//! positions at a time: the keys, in slabs of up to 256 elements, and then one slab of the values. Each slab
//! arrives in shared memory while the warps work on the one before. The queries come from the L1 cache,
//! since the sums leave no registers for them.

use super::softmax::{Softmax, TILES};
use super::{STRIDE, queries, query_width, result_width, results};
use crate::op::{Context, Op};
use crate::ops::attention::job::Place;
use crate::ops::attention::layout::OCTET;
use crate::ops::attention::{Attention, ENTRIES, Layout, SUMS};
use crate::simt::{
    Cells, Dtype, F32, Kept, NOWHERE, Reader, Sheet, Side, Span, Sums, TILE, TILE_LEN, Tile,
    await_fetches, lane, own_row, with_known,
};

const WARPS: u32 = 8;

/// Positions in a slab.
const POSITIONS: u32 = TILES as u32 * TILE;

/// Elements of each in a slab. The sums over so many take half of a warp's registers, so wider values are
/// cut into panels, each of which works out the scores again.
const WIDTH: u32 = 256;
const ACROSS: usize = (WIDTH / TILE) as usize;
const ROW_LEN: u32 = WIDTH / 2;
const SLAB_LEN: u32 = POSITIONS * ROW_LEN;

/// The op that attends.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Attend(pub Attention);

impl Attend {
    pub(crate) const fn shared_len(&self) -> u32 {
        2 * SLAB_LEN
    }

    /// A bundle is a block's worth of a KV head's tiles of queries.
    #[inline(always)]
    fn bundles(&self, tokens: u32) -> u32 {
        (tokens.div_ceil(TILE) * self.0.layout.group.get()).div_ceil(WARPS).max(1)
    }

    #[inline(always)]
    fn tasks(&self, tokens: u32) -> u32 {
        let layout = &self.0.layout;
        layout.value_dim().div_ceil(WIDTH) * layout.kv_heads.get() * self.bundles(tokens)
    }
}

impl Op for Attend {
    const WARPS: u32 = WARPS;

    fn blocks(&self, _sequences: u32, tokens: u32) -> u32 {
        self.tasks(tokens)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let (layout, bundles) = (&self.0.layout, self.bundles(cx.tokens()));
        let (Place { position, fits, .. }, dtype) = (Place::of(layout, cx, 0), layout.dtype);
        let readers = [Reader::new(Side::Right, false), Reader::new(Side::Right, true)];
        for task in cx.share.of(if fits { self.tasks(cx.tokens()) } else { 0 }) {
            let ((panel, kv_head), rank) = (layout.kv_heads.split(task / bundles), task % bundles);
            // Late and early tokens take turns, so that any run of tasks has its share of the work.
            let bundle = if rank % 2 == 0 { bundles - 1 - rank / 2 } else { rank / 2 };
            let (last_tile, _) = layout.group.split(bundle * WARPS + WARPS - 1);
            let end = position + cx.tokens().min((last_tile + 1) * TILE);
            let job =
                Job { layout, cx, kv_head, bundle, column: panel * WIDTH, position, end, readers };
            with_known!(dtype => job.attend(dtype));
        }
    }
}

/// One panel of one bundle.
struct Job<'j> {
    layout: &'j Layout,
    cx: &'j Context<'j>,
    kv_head: u32,
    bundle: u32,
    /// Where the panel starts in a value.
    column: u32,
    /// That of the piece's first token.
    position: u32,
    /// The one after the bundle's last.
    end: u32,
    /// For keys, and for values.
    readers: [Reader<ROW_LEN>; 2],
}

/// Some elements of the entries from position `start` on.
#[derive(Clone, Copy)]
struct Slab {
    start: u32,
    first: u32,
    width: u32,
}

/// A warp's queries.
struct Seat {
    tile: u32,
    head: u32,
    /// The position of the first, and of the one after the last. Past the last token the end is zero.
    first: u32,
    end: u32,
}

impl Job<'_> {
    #[inline(always)]
    fn attend(&self, dtype: Dtype) {
        const KEPT: usize = WARPS as usize;
        let (cx, depth, mut turn) = (self.cx, query_width(self.layout), 0);
        let mut kept = Kept::<_, KEPT>::new(([Sums::default(); ACROSS], Softmax::new()));
        for warp in cx.phase() {
            self.fetch(self.keys(0, 0), turn, warp);
            await_fetches::<0>();
        }
        for start in (0..self.end.div_ceil(POSITIONS)).map(|block| block * POSITIONS) {
            let mut scores = Kept::<_, KEPT>::new([Sums::default(); TILES]);
            for first in (0..depth.div_ceil(WIDTH)).map(|slab| slab * WIDTH) {
                let next = if first + WIDTH < depth {
                    self.keys(start, first + WIDTH)
                } else {
                    self.values(start)
                };
                for warp in cx.phase() {
                    self.fetch(next, turn + 1, warp);
                    if start < self.seat(warp).end {
                        self.score(
                            scores.of(warp),
                            (self.keys(start, first), self.sheet(turn)),
                            warp,
                            dtype,
                        );
                    }
                    await_fetches::<0>();
                }
                turn += 1;
            }
            for warp in cx.phase() {
                if start + POSITIONS < self.end {
                    self.fetch(self.keys(start + POSITIONS, 0), turn + 1, warp);
                }
                let (seat, (sums, softmax)) = (self.seat(warp), kept.of(warp));
                if start < seat.end {
                    let weights = softmax.add(scores.of(warp), start, seat.first, dtype);
                    self.add_values(sums, weights, self.sheet(turn), dtype);
                }
                await_fetches::<0>();
            }
            turn += 1;
        }
        for warp in cx.phase() {
            let (sums, softmax) = kept.of(warp);
            self.finish(sums, softmax.factors(), self.seat(warp));
        }
    }

    #[inline(always)]
    fn score(
        &self,
        scores: &mut [Sums; TILES],
        (slab, keys): (Slab, Sheet<ROW_LEN>),
        warp: u32,
        dtype: Dtype,
    ) {
        let Seat { tile, head, .. } = self.seat(warp);
        let queries = queries(self.layout, self.cx, tile, head);
        let load = |stride: u32| {
            let (mut all, first) =
                ([Tile::zeros(); STRIDE as usize], slab.first / TILE + stride * STRIDE);
            let tiles = queries.part(first * TILE_LEN, STRIDE * TILE_LEN);
            for i in 0..STRIDE {
                all[i as usize] = Tile(tiles.words(i * TILE_LEN, lane() * 4));
            }
            all
        };
        let (strides, mut next) = (slab.width / (STRIDE * TILE), load(0));
        for stride in 0..strides {
            let all = core::mem::replace(&mut next, load((stride + 1).min(strides - 1)));
            let keys = Sheet(keys.0.after(stride * STRIDE * TILE / 2));
            for across in 0..STRIDE {
                for down in 0..TILES {
                    let keys = self.readers[0].tile(keys, down as u32, across);
                    scores[down] = scores[down].add_product_of(dtype, all[across as usize], keys);
                }
            }
        }
    }

    #[inline(always)]
    fn add_values(
        &self,
        sums: &mut [Sums; ACROSS],
        (weights, rescales): ([Tile; TILES], [F32; 2]),
        values: Sheet<ROW_LEN>,
        dtype: Dtype,
    ) {
        let has_new_peak = !(rescales[0].equals(1.0) & rescales[1].equals(1.0)).all();
        for first in (0..ACROSS / STRIDE as usize).map(|stride| stride * STRIDE as usize) {
            if first as u32 * TILE < self.values(0).width {
                if has_new_peak {
                    for across in first..first + STRIDE as usize {
                        sums[across] = sums[across].scaled(rescales);
                    }
                }
                for down in 0..TILES {
                    for across in first..first + STRIDE as usize {
                        let values = self.readers[1].tile(values, down as u32, across as u32);
                        sums[across] = sums[across].add_product_of(dtype, weights[down], values);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn finish(&self, sums: &[Sums; ACROSS], factors: [F32; 2], seat: Seat) {
        if seat.end == 0 {
            return;
        }
        let (width, tokens) =
            (result_width(self.layout), (seat.tile * TILE, seat.end - seat.first));
        let results = results(self.layout, self.cx, self.cx.flat(SUMS), seat.head, tokens);
        for across in 0..ACROSS {
            let column = Sums::first_neighbour() + (self.column + across as u32 * TILE);
            for (half, quad) in sums[across].scaled(factors).neighbours().into_iter().enumerate() {
                let place =
                    column.less_than(width).select_bits(own_row(half) * width + column, NOWHERE);
                results.put_words(place, quad.to_bits());
            }
        }
    }

    #[inline(always)]
    fn seat(&self, warp: u32) -> Seat {
        let (group, tokens) = (self.layout.group, self.cx.tokens());
        let (tile, member) = group.split(self.bundle * WARPS + warp);
        let end =
            if tile * TILE < tokens { self.position + tokens.min((tile + 1) * TILE) } else { 0 };
        Seat {
            tile,
            head: self.kv_head * group.get() + member,
            first: self.position + tile * TILE,
            end,
        }
    }

    #[inline(always)]
    fn keys(&self, start: u32, first: u32) -> Slab {
        Slab { start, first, width: WIDTH.min(query_width(self.layout) - first) }
    }

    #[inline(always)]
    fn values(&self, start: u32) -> Slab {
        let width =
            WIDTH.min(self.layout.value_dim() - self.column).next_multiple_of(STRIDE * TILE);
        Slab { start, first: self.layout.value_start + self.column, width }
    }

    #[inline(always)]
    fn sheet(&self, turn: u32) -> Sheet<ROW_LEN> {
        Sheet(self.cx.shared.part(turn % 2 * SLAB_LEN, SLAB_LEN))
    }

    /// Starts a warp's part in copying a slab. Past the last position or element it fetches that one again,
    /// which then meets a zero or is not stored.
    #[inline(always)]
    fn fetch(&self, slab: Slab, turn: u32, warp: u32) {
        let (layout, size) = (self.layout, self.layout.entry_bytes());
        let (head, count) = (
            layout.head_start(self.cx.slots.get(0).into(), self.kv_head),
            POSITIONS.min(self.end - slab.start),
        );
        let entries: Span<u8> = self
            .cx
            .flat(ENTRIES)
            .part(head + u64::from(slab.start) * u64::from(size), count * size);
        let offset = (lane() * OCTET + slab.first).min(layout.entry_len() - OCTET) * 2;
        let is_inside = (lane() * OCTET).less_than(slab.width);
        for i in 0..POSITIONS / WARPS {
            let row = warp + i * WARPS;
            self.sheet(turn).below(i * WARPS).fetch(
                Cells::new(warp.into(), lane()),
                entries,
                offset + row.min(count - 1) * size,
                is_inside,
            );
        }
    }
}
