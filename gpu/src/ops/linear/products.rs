//! The loop over a round's pieces.
//!
//! A warp loads a piece and then works on it. Sixteen warps in different places of that cycle keep
//! enough bytes in flight. Having the L2 cache fetch the next piece gains nothing on a few SMs. On a whole
//! card it costs up to a fifth of the speed, and slows the ops that follow.
//!
//! Shared memory and shuffles share a queue with the loads of all warps. So a warp uses them while it
//! waits for its own, and not in the middle of its arithmetic.

use super::job::{Job, Round};
use super::layout::{CHUNK, LANES, TILE_ROWS};
use super::pieces::{Piece, Pieces};
use super::tiling::{TERM_LEN, segment_len};
use super::weights::{Way, Weights};
use super::{lanes, tiles};
use crate::simt::{Dtype, F32, Mask, Shared, U32, lane, routine, specialised, with_known};

/// Each warp's first piece of a tuned job's round, which starts to arrive now.
#[inline(always)]
pub(super) fn start<'j>(job: &'j Job, round: &'j Round) -> impl Fn(u32) -> Weights + use<'j> {
    job.cx.block.early(
        #[inline(always)]
        move |warp| Pieces::new(job, round, job.bits, job.is_alone).first(warp),
    )
}

/// Leaves the sums of each piece of a tuned job's round in shared memory. `first` is from [`start`].
#[inline(always)]
pub(super) fn multiply_tuned(job: &Job, round: &Round, first: impl Fn(u32) -> Weights) {
    for warp in job.cx.phase() {
        let (pieces, dtype) =
            (Pieces::new(job, round, job.bits, job.is_alone), job.op.layout.dtype);
        with_known!(dtype => take_pieces(job, &pieces.of_type(dtype), warp, &mut first(warp)));
    }
}

/// The same for any job.
#[inline(always)]
pub(super) fn multiply(job: &Job, round: &Round) {
    for warp in job.cx.phase() {
        let is_alone = job.run.routes == 1 && job.cx.block.has_tensor_cores();
        if is_alone && matches!(job.bits, 4 | 8) {
            specialised!(bits = job.bits, [4, 8] => take_all(job, round, bits, true, warp));
        } else {
            specialised!(bits = job.bits, [4, 16, 8, 32, 2, 3, 5, 6] => {
                take_all(job, round, bits, false, warp);
            });
        }
    }
}

#[inline(always)]
fn take_all(job: &Job, round: &Round, bits: u32, is_alone: bool, warp: u32) {
    let pieces = Pieces::new(job, round, bits, is_alone);
    take_pieces(job, &pieces, warp, &mut pieces.first(warp));
}

/// A piece with one route or four, or with the rests of their inputs.
#[derive(Clone, Copy)]
struct Turn {
    piece: Piece,
    route: u32,
    is_rest: bool,
}

/// `weights` has the warp's first piece. All turns are one loop: from an inner one `ptxas` would lift
/// the unpacked codes, and spill them.
#[inline(always)]
fn take_pieces(job: &Job, pieces: &Pieces, warp: u32, weights: &mut Weights) {
    if warp >= pieces.count {
        return;
    }
    let (warps, at_once) = (job.cx.warps, if pieces.way == Way::TileOfFour { 4 } else { 1 });
    let has_one_turn = match pieces.way {
        Way::Lanes => job.is_alone,
        Way::TileOfOne => true,
        Way::TileOfFour => job.is_tuned,
    };
    let (mut index, mut turn) = (warp, Turn { piece: pieces.get(warp), route: 0, is_rest: false });
    while index < pieces.count {
        let x = Inputs::read(job, pieces, turn);
        // Or `ptxas` would move those reads down into the arithmetic.
        job.cx.block.join_lanes();
        // Without a branch, this fills the gaps in the arithmetic.
        let next = pieces.get((index + warps).min(pieces.count - 1));
        let (done, (sums, signs)) = (turn, x.times(job, pieces, turn, weights));
        turn.is_rest = pieces.bits <= 8 && !(signs >> 31).equals(0).all();
        if !turn.is_rest {
            turn.route += at_once;
            if has_one_turn || turn.route >= job.run.routes {
                (index, turn.piece, turn.route) = (index + warps, next, 0);
                if index < pieces.count {
                    pieces.load(next, weights);
                }
            }
        }
        store(job, pieces.way, done, sums);
    }
}

/// A turn's inputs, and what it reads of them ahead of its arithmetic.
struct Inputs {
    all: Shared,
    floats: [U32; CHUNK as usize],
    columns: tiles::Columns,
}

impl Inputs {
    #[inline(always)]
    fn read(job: &Job, pieces: &Pieces, Turn { piece, route, is_rest }: Turn) -> Self {
        let start = piece.segment * segment_len(pieces.bits) + u32::from(is_rest) * TERM_LEN;
        let (all, none) = (job.tiling.inputs_from(route).after(start), U32::splat(0));
        let mut inputs = Self { all, floats: [none; _], columns: [[[none; _]; _]; _] };
        if pieces.bits > 8 {
            inputs.floats = lanes::floats(all);
        } else if pieces.way == Way::TileOfOne {
            inputs.columns = tiles::columns(pieces.bits, all);
        }
        inputs
    }

    /// A lane's sums for its two rows, and words whose sign tells of a rest.
    #[inline(always)]
    fn times(&self, job: &Job, pieces: &Pieces, turn: Turn, weights: &Weights) -> ([F32; 2], U32) {
        let Pieces { bits, way, dtype, .. } = *pieces;
        let routes = (job.run.routes - turn.route, job.tiling.route_len);
        routine!(match way {
            Way::TileOfOne => tiles::with_one(weights, bits, dtype, &self.columns),
            Way::TileOfFour =>
                with_known!(dtype => tiles::with_four(weights, bits, dtype, self.all, routes)),
            Way::Lanes if bits <= 8 => lanes::with_codes(weights, bits, dtype, self.all),
            Way::Lanes if bits == 32 =>
                (lanes::with_floats(weights, Dtype::F32, &self.floats), U32::splat(0)),
            Way::Lanes =>
                with_known!(dtype => (lanes::with_floats(weights, dtype, &self.floats), U32::splat(0))),
        })
    }
}

/// Stores the sums of a turn, after joining the lanes' if they are those of classes.
#[inline(always)]
fn store(job: &Job, way: Way, turn: Turn, [low, high]: [F32; 2]) {
    let (pair, row) = (lane() & 3, lane() >> 2);
    if way == Way::TileOfFour {
        let own = pair * job.tiling.route_sums_len() + row;
        let is_used = pair.less_than(job.run.routes - turn.route);
        put(job, turn, own, is_used, low);
        return put(job, turn, own + LANES, is_used, high);
    }
    let (own, distance) = if way == Way::Lanes { (lane(), LANES) } else { (row + pair * LANES, 1) };
    let half = low.join(high, distance);
    put(job, turn, own, own.less_than(TILE_ROWS), half + half.swap(2 * distance));
}

/// The sums of a rest are added to those that are there.
#[inline(always)]
fn put(job: &Job, Turn { piece, route, is_rest }: Turn, own: U32, is_used: Mask, sum: F32) {
    let (sums, own) =
        (job.tiling.sums_from(route), is_used.select_bits(own + piece.place, u32::MAX));
    sums.scatter(own, sums.pick(own | if is_rest { 0 } else { u32::MAX }) + sum);
}
