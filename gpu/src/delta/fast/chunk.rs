//! From the raw inputs of one chunk of one head to its record.
//!
//! q and k pass through the warp's own shared memory, from the convolution's order to that of tiles. Tokens
//! past the last have a decay of 1 and a β of 0, and so change nothing.

use super::KEY_TILES;
use super::convolve::{convolve, leave_window};
use super::pairs::{Decayed, Pairs};
use super::scratch::{DECAYS, KEYS, LATE_KEYS, QUERIES, READER, SOLVER, VALUES, record};
use super::solve::{ROOM_LEN, solve};
use crate::delta::prefill::{BETA, Channels, G, head_weights};
use crate::delta::{Decay, Step};
use crate::math::quick::{exp, sigmoid, softplus};
use crate::op::{Context, Op};
use crate::simt::{
    F32, Mask, PASS, Quad, Shared, Side, Span, Sums, TILE, TILE_LEN, Tile, U32, each, lane,
    own_row, rolled, routine,
};

/// A tile of q or k in shared memory, row by row. The padding puts neighbours in different banks.
const STAGED_LEN: u32 = TILE_LEN + TILE / 2;
const WARP_LEN: u32 = 2 * KEY_TILES as u32 * STAGED_LEN;
const _: () = assert!(ROOM_LEN <= WARP_LEN);

/// The op that works out all that does not depend on the state.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Chunk(pub Step);

impl Chunk {
    pub(crate) const fn shared_len(&self) -> u32 {
        Self::WARPS * WARP_LEN
    }

    #[inline(always)]
    fn tasks(&self, tokens: u32) -> u32 {
        tokens.div_ceil(TILE) * self.0.layout.value_heads
    }
}

impl Op for Chunk {
    /// Each has all of a chunk's loads in flight, and so needs twice the usual registers.
    const WARPS: u32 = 8;

    fn blocks(&self, _sequences: u32, tokens: u32) -> u32 {
        self.tasks(tokens).div_ceil(Self::WARPS / 2)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let (step, heads) = (&self.0, self.0.layout.value_heads.max(1));
        for warp in cx.phase() {
            for number in cx.turns(cx.share.of(self.tasks(cx.tokens())), warp) {
                let (first, head) = (number / heads * TILE, number % heads);
                let (room, record) = (
                    cx.shared.part(warp * WARP_LEN, WARP_LEN),
                    record(&step.layout, cx, head, first / TILE),
                );
                let task = Task {
                    step,
                    cx,
                    head,
                    first,
                    tokens: TILE.min(cx.tokens() - first),
                    room,
                    record,
                };
                cx.check(0, task.convolve() & task.relate());
            }
        }
    }
}

struct Task<'t> {
    step: &'t Step,
    cx: &'t Context<'t>,
    head: u32,
    /// The chunk's first token, and how many it has.
    first: u32,
    tokens: u32,
    room: Shared,
    record: Span<f32>,
}

impl Task<'_> {
    /// Leaves q and k in the room, and V in the record.
    #[inline(always)]
    fn convolve(&self) -> Mask {
        let (&Self { step, cx, first, .. }, mut sound) = (self, Mask::splat(true));
        let key_head = step.key_head(self.head);
        let leads_group = self.head == 0 || step.key_head(self.head - 1) != key_head;
        for turn in 0..2 + step.layout.value_dim.div_ceil(PASS) {
            let (part, start) = (turn.min(2), turn.saturating_sub(2) * PASS);
            let channels =
                Channels::new(step, cx, part, if part < 2 { key_head } else { self.head });
            let (rows, is_within) = convolve(&channels, first, start);
            let (tile, own) = (lane() >> 2, (lane() & 3) * 2);
            if part < 2 {
                for token in 0..TILE {
                    let start = part * KEY_TILES as u32 * STAGED_LEN + token * TILE / 2;
                    self.room.put_words(start, tile * STAGED_LEN + own, rows[token as usize]);
                }
            } else {
                for token in 0..TILE {
                    let start = VALUES + start / TILE * TILE_LEN + token * TILE / 2;
                    self.record.put_words(tile * TILE_LEN + own + start, rows[token as usize]);
                }
            }
            if first + self.tokens == cx.tokens() && (leads_group || part == 2) {
                leave_window(&channels, start);
            }
            sound &= is_within;
        }
        cx.block.join_lanes();
        sound
    }

    /// Writes the rest of the record.
    #[inline(always)]
    fn relate(&self) -> Mask {
        let beta = self.of_head(BETA, lane());
        let ([a, b], sound) = if self.step.rule.decay == Decay::Head {
            self.pair_by_head()
        } else {
            self.pair_by_channel()
        };
        let betas =
            lane().less_than(self.tokens).select(sigmoid(beta) * self.step.rule.beta_scale, 0.0);
        solve(self.cx.block, self.room, a, betas).to_f16().store(self.tile(SOLVER, 0), Side::Right);
        b.to_f16().store(self.tile(READER, 0), Side::Left);
        sound & beta.is_finite()
    }

    /// Writes the tiles of q and k, and gives A, B and whether g is finite.
    #[inline(always)]
    fn pair_by_channel(&self) -> ([Sums; 2], Mask) {
        let (&Self { step, cx, head, .. }, dim) = (self, self.step.layout.key_dim);
        let patch = cx.operand(G).patch((self.first, self.tokens), (head * dim, dim));
        // Past the last channel, that is the last again.
        let load = |tile: u32| {
            let column = ((lane() & 3) * 4 + tile * TILE).min(dim - 4);
            let bias = Quad::from_bits(head_weights(step, cx, head).words(0, column));
            (
                patch.load::<2>(
                    #[inline(always)]
                    |half| (own_row(half), column, 0),
                ),
                bias,
            )
        };
        let (mut pairs, mut next, mut sound) = (Pairs::default(), load(0), Mask::splat(true));
        for tile in rolled(KEY_TILES as u32) {
            let raw = [next.0[0] + next.1, next.0[1] + next.1];
            (next, sound) = (load(tile + 1), sound & raw[0].is_finite() & raw[1].is_finite());
            let (q, k) = (self.staged(tile).widen(), self.staged(KEY_TILES as u32 + tile).widen());
            self.store(tile, &pairs.add(q, k, self.decays(Sums(raw))));
        }
        (pairs.finish(), sound)
    }

    /// The same where all channels have one decay. Keys and queries of length 1, all alike, then give the
    /// factors for every tile.
    #[inline(always)]
    fn pair_by_head(&self) -> ([Sums; 2], Mask) {
        const ELEMENT: f32 = 0.25;
        let bias = head_weights(self.step, self.cx, self.head).get(0);
        let raw = [self.of_head(G, own_row(0)) + bias, self.of_head(G, own_row(1)) + bias];
        let (mut pairs, alike) = (Pairs::default(), Sums([Quad::splat(ELEMENT); 2]));
        let unit = pairs.add(alike, alike, self.decays(Sums([raw[0].into(), raw[1].into()])));
        let factors =
            |tile: Sums| [tile.0[0].0[0] * (1.0 / ELEMENT), tile.0[1].0[0] * (1.0 / ELEMENT)];
        let (before, after, [_, between]) =
            (factors(unit.keys), factors(unit.late_keys), pairs.finish());

        let [mut a, mut b] = [Sums::default(); 2];
        for tile in 0..KEY_TILES as u32 {
            let (q, k) = (self.staged(tile), self.staged(KEY_TILES as u32 + tile));
            (a, b) = (a.add_product(k, k), b.add_product(q, k));
            let (keys, queries, late_keys) =
                (k.widen().scaled(before), q.widen().scaled(before), k.widen().scaled(after));
            self.store(tile, &Decayed { keys, queries, late_keys, ..unit });
        }
        ([a.scaled(between.0), b.scaled(between.0)], raw[0].is_finite() & raw[1].is_finite())
    }

    #[inline(always)]
    fn store(&self, tile: u32, all: &Decayed) {
        routine!({
            all.keys.to_f16().store(self.tile(KEYS, tile), Side::Right);
            all.queries.to_f16().store(self.tile(QUERIES, tile), Side::Left);
            all.late_keys.to_f16().transposed().store(self.tile(LATE_KEYS, tile), Side::Right);
            self.record.part(DECAYS + tile * TILE, TILE).store(all.decays.0[0]);
        })
    }

    /// a, from g with its bias.
    #[inline(always)]
    fn decays(&self, raw: Sums) -> Sums {
        routine!({
            let (Step { layout, rule, .. }, mut decays) = (self.step, raw);
            let rate = head_weights(self.step, self.cx, self.head)
                .get(layout.key_width() + layout.value_width());
            for half in 0..2 {
                let logs = if rule.decay == Decay::BoundedChannel {
                    each!(sigmoid(raw.0[half] * rate)) * rule.lower_bound
                } else {
                    each!(softplus(raw.0[half])) * -rate
                };
                decays.0[half] = Quad::select(
                    own_row(half).less_than(self.tokens),
                    each!(exp(logs)),
                    1.0.into(),
                );
            }
            decays
        })
    }

    /// From an operand with one element for each head: that of the chunk's token which each lane names.
    #[inline(always)]
    fn of_head(&self, operand: u32, token: U32) -> F32 {
        let rows = self.cx.operand(operand);
        let all = rows.part(self.first, self.head, (self.tokens - 1) * rows.row_stride + 1);
        rows.dtype.widen(all.gather(token.min(self.tokens - 1) * rows.row_stride))
    }

    #[inline(always)]
    fn staged(&self, tile: u32) -> Tile {
        Tile::from_rows(self.room, tile * STAGED_LEN)
    }

    #[inline(always)]
    fn tile(&self, start: u32, tile: u32) -> Span<f32> {
        self.record.part(start + tile * TILE_LEN, TILE_LEN)
    }
}
