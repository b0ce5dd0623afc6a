//! The state: each tile is read from memory once, read again from the cache, and written once.
//!
//! A vector holds one row of two neighbouring tiles. So its lanes share their factors, and no sum
//! crosses lanes.

use super::super::TILE_COLUMNS;
use super::super::layout::GROUP_ROWS;
use super::Token;
use super::vectors::Vectors;
use crate::math::Floats;
use crate::native::sums::tree;
use crate::native::tuning::{CLASSES_AT_ONCE, STATE_AHEAD_BYTES};
use crate::native::{LINE_BYTES, Line, Register, Vector, WIDTH, apart, prefetch};
use crate::simt::Span;

const _: () = assert!(WIDTH == 2 * TILE_COLUMNS);

/// A group has a run for each of the four rows of a class.
const RUNS: usize = 4;
const CLASSES: usize = GROUP_ROWS as usize / RUNS;
const GROUP_LEN: u32 = GROUP_ROWS * TILE_COLUMNS;

/// A vector over K, with the zeros after it.
type Factors = [[[f32; RUNS]; CLASSES]];

/// Writes a head's new state, and leaves Dᵀk and Dᵀq in `vectors`.
#[inline(always)]
pub fn update<R: Register>(token: &Token, head: u32, vectors: &mut Vectors) {
    // With whole groups, all places in one are constants.
    if token.params.layout.key_width().is_multiple_of(GROUP_ROWS) {
        apart!(R, update_tiles::<R, true>(token, head, vectors));
    } else {
        apart!(R, update_tiles::<R, false>(token, head, vectors));
    }
}

#[inline(always)]
fn update_tiles<R: Register, const IS_WHOLE: bool>(
    token: &Token,
    head: u32,
    vectors: &mut Vectors,
) {
    let (layout, tiles) = (&token.params.layout, token.params.layout.tiles());
    let [decay, k, q] =
        [&*vectors.decay, &*vectors.k, &*vectors.q].map(|it| factors(it, layout.groups()));
    for line in 0..tiles.div_ceil(2) {
        // An odd last tile fills both halves, and is written twice with the same floats.
        let (first, second) = (2 * line, (2 * line + 1).min(tiles - 1));
        let tile = |bank: Span<f32>, tile| {
            bank.part((head * tiles + tile) * layout.tile_len(), layout.tile_len())
        };
        let two = |bank| Tiles::<IS_WHOLE>([tile(bank, first), tile(bank, second)]);
        let (before, line) = (two(token.before), line as usize);

        let [mut along_k, mut along_q] = before.sums::<R>(decay, k, q);
        let mut u = (Vector::from(vectors.v[line]) - along_k) * vectors.beta;
        if first == second {
            u = u.with_upper(u.swap(TILE_COLUMNS));
            (along_k, along_q) =
                (along_k.with_upper(Vector::zero()), along_q.with_upper(Vector::zero()));
        }
        (vectors.along_k[line], vectors.along_q[line]) = (along_k.line(), along_q.line());
        before.correct(decay, k, u, two(token.after));
    }
}

#[inline(always)]
fn factors(lines: &[Line], groups: u32) -> &Factors {
    &lines.as_flattened().as_chunks().0.as_chunks().0[..groups as usize]
}

/// Two tiles. If they are whole, each of their groups has all its rows.
#[derive(Clone, Copy)]
struct Tiles<const IS_WHOLE: bool>([Span<f32>; 2]);

impl<const IS_WHOLE: bool> Tiles<IS_WHOLE> {
    /// Dᵀk and Dᵀq.
    #[inline(always)]
    fn sums<R: Register>(self, decay: &Factors, k: &Factors, q: &Factors) -> [Vector<R>; 2] {
        const BYTES_AT_ONCE: u32 = (CLASSES_AT_ONCE * RUNS) as u32 * LINE_BYTES;

        let [mut along_k, mut along_q] = [[Vector::zero(); CLASSES / CLASSES_AT_ONCE]; 2];
        let mut ahead = self.0[0].address() + u64::from(STATE_AHEAD_BYTES);
        for turn in 0..CLASSES / CLASSES_AT_ONCE {
            let [mut with_k, mut with_q] = [[Vector::zero(); CLASSES_AT_ONCE]; 2];
            let first = turn * CLASSES_AT_ONCE;
            for (group, ((decay, k), q)) in decay.iter().zip(k).zip(q).enumerate() {
                prefetch(ahead, BYTES_AT_ONCE);
                ahead += u64::from(BYTES_AT_ONCE);
                for run in 0..RUNS {
                    for i in 0..CLASSES_AT_ONCE {
                        let (row, class) = (self.row(group, first + i, run), first + i);
                        let decayed = Vector::<R>::load_two(row) * decay[class][run];
                        with_k[i] = decayed.mul_add(k[class][run], with_k[i]);
                        with_q[i] = decayed.mul_add(q[class][run], with_q[i]);
                    }
                }
            }
            (along_k[turn], along_q[turn]) = (tree(with_k), tree(with_q));
        }
        [tree(along_k), tree(along_q)]
    }

    /// Stores D + k·uᵀ.
    #[inline(always)]
    fn correct<R: Register>(self, decay: &Factors, k: &Factors, u: Vector<R>, to: Self) {
        for (group, (decay, k)) in decay.iter().zip(k).enumerate() {
            for run in 0..RUNS {
                // In pieces that the compiler unrolls.
                for piece in 0..CLASSES / 4 {
                    for class in 4 * piece..4 * piece + 4 {
                        let decayed =
                            Vector::load_two(self.row(group, class, run)) * decay[class][run];
                        u.mul_add(k[class][run], decayed).store_two(to.row(group, class, run));
                    }
                }
            }
        }
    }

    /// Where each tile has a row of a class. That is empty if the last group lacks it.
    #[inline(always)]
    fn row(self, group: usize, class: usize, run: usize) -> [Span<f32>; 2] {
        let (start, in_run, mut rows) =
            (group as u32 * GROUP_LEN, class as u32 * TILE_COLUMNS, self.0);
        for tile in &mut rows {
            let len = if IS_WHOLE { GROUP_LEN } else { GROUP_LEN.min(tile.len() - start) };
            let run_len = len / RUNS as u32;
            *tile = if IS_WHOLE || in_run < run_len {
                tile.part(start, len).part(run as u32 * run_len + in_run, TILE_COLUMNS)
            } else {
                Span::EMPTY
            };
        }
        rows
    }
}
