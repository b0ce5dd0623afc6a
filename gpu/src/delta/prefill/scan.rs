//! The state's way through the tokens.
//!
//! The warps of a head all read the same vectors, and the first to do so brings them to the L1 cache.

use super::banks;
use super::scratch::Vectors;
use crate::delta::layout::GROUP_ROWS;
use crate::delta::tile::{self, MAX_GROUPS, Rows, Tile};
use crate::delta::{Layout, Step, TILE_COLUMNS};
use crate::op::{Context, MAX_WARPS, Op};
use crate::simt::{Quad, Span, lane, specialised};

/// The op that updates the state.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Scan(pub Step);

impl Scan {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn tasks(&self) -> u32 {
        self.0.layout.value_heads * self.0.layout.tiles()
    }
}

impl Op for Scan {
    const WARPS: u32 = MAX_WARPS;

    /// A tile is one chain of latencies, so each of an SM's four schedulers needs only one.
    fn blocks(&self, _sequences: u32, _tokens: u32) -> u32 {
        self.tasks().div_ceil(4)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        let (step, tiles) = (&self.0, self.0.layout.tiles().max(1));
        let key_dim = step.layout.key_dim;
        for warp in cx.phase() {
            for number in cx.turns(cx.share.of(self.tasks()), warp) {
                let (head, tile) = (number / tiles, number % tiles);
                let tuned_dim = if matches!(key_dim, 128 | 64) { key_dim } else { 0 };
                specialised!(dim = tuned_dim, [128, 64, 0] => {
                    let layout = &Layout { key_dim: if dim == 0 { key_dim } else { dim }, ..step.layout };
                    let task = Task { layout, cx, head, key_head: step.key_head(head), tile };
                    let [from, to] = banks(step, cx);
                    task.scan(task.in_bank(from), task.in_bank(to), dim != 0);
                });
            }
        }
    }
}

/// One tile of one head.
struct Task<'t> {
    layout: &'t Layout,
    cx: &'t Context<'t>,
    head: u32,
    key_head: u32,
    tile: u32,
}

/// A lane's part of a token's vectors.
#[derive(Clone, Copy)]
struct Token {
    decay: Rows,
    q: Rows,
    k: Rows,
    v: Quad,
    beta: f32,
}

impl Task<'_> {
    /// Only small heads leave the registers to load a token `ahead`.
    #[inline(always)]
    fn scan(&self, from: Span<f32>, to: Span<f32>, loads_ahead: bool) {
        let (mut state, tokens) = (tile::read(self.layout, from), self.cx.tokens());
        let mut next = self.load(0);
        for number in 0..tokens {
            let token = if loads_ahead { next } else { self.load(number) };
            if loads_ahead {
                next = self.load((number + 1).min(tokens - 1));
            }
            self.update(&mut state, &token, number);
        }
        tile::write(
            self.layout,
            to,
            #[inline(always)]
            |group, row| state[group][row],
        );
    }

    #[inline(always)]
    fn update(&self, state: &mut Tile, token: &Token, number: u32) {
        let (layout, Token { decay, q, k, v, beta }) = (self.layout, token);
        let sum = tile::decay_and_sum(layout, state, decay, q, k);
        let sums = Vectors::new(layout, self.cx, number).sums(self.head);
        sums.cast::<u32>().put(tile::place_of_sum(layout, self.tile), sum.to_bits());
        let u = (*v - tile::along_k(sum)) * *beta;
        for group in 0..MAX_GROUPS as usize {
            if group < layout.groups() as usize {
                for row in 0..4 {
                    state[group][row] = tile::corrected(state, k, u, group, row);
                }
            }
        }
    }

    #[inline(always)]
    fn load(&self, number: u32) -> Token {
        let all = Vectors::new(self.layout, self.cx, number);
        Token {
            decay: self.own_rows(all.decay(self.head)),
            q: self.own_rows(all.qkv(0, self.key_head)),
            k: self.own_rows(all.qkv(1, self.key_head)),
            v: Quad::from_bits(
                all.qkv(2, self.head).words(self.tile * TILE_COLUMNS, (lane() & 1) * 4),
            ),
            beta: all.beta(self.head).get(0),
        }
    }

    #[inline(always)]
    fn own_rows(&self, vector: Span<f32>) -> Rows {
        let mut rows = Rows::default();
        for group in 0..MAX_GROUPS {
            if group < self.layout.groups() {
                rows[group as usize] =
                    Quad::from_bits(vector.words(group * GROUP_ROWS, (lane() >> 1) * 4));
            }
        }
        rows
    }

    #[inline(always)]
    fn in_bank(&self, bank: Span<f32>) -> Span<f32> {
        let len = self.layout.tile_len();
        bank.part((self.head * self.layout.tiles() + self.tile) * len, len)
    }
}
