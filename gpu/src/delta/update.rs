//! The state: read once, held in registers, and written once.
//!
//! Each warp has a landing for one tile in shared memory. As soon as it has moved a tile from there
//! to its registers it starts to copy the next, which arrives while it works and stores.

use super::job::{Jobs, Place};
use super::layout::{GROUP_ROWS, MAX_KEY_DIM, TILE_COLUMNS};
use super::stage::Stage;
use crate::simt::{
    COPIES_IN_BACKGROUND, Crew, F32, Quad, STARTS_EARLY, Shared, Span, U32, await_copies,
    await_launch_ahead, lane,
};

const MAX_GROUPS: u32 = MAX_KEY_DIM / GROUP_ROWS;

/// A lane's share of a tile: in each group, four rows of four columns.
type Tile = [[Quad; 4]; MAX_GROUPS as usize];

/// The warps that own the state. Warp w of n takes tiles w, w + n and so on.
pub(super) struct StateCrew<'p>(pub Jobs<'p>);

impl StateCrew<'_> {
    /// A writer needs only the tiles that it stores.
    #[inline(always)]
    fn is_needed(&self, warp: u32) -> bool {
        self.0.gives_output() || self.0.stores_state(warp)
    }
}

impl Crew for StateCrew<'_> {
    /// Where the tile that is landing comes from.
    type Registers = Place;

    #[inline(always)]
    fn warps(&self) -> u32 {
        self.0.state_warps
    }

    #[inline(always)]
    fn start(&self, warp: u32) -> Place {
        let (jobs, job) = (&self.0, self.0.get(0));
        if !self.is_needed(warp) {
            return Place { bank: 0, head: 0 };
        }
        let mut place = jobs.find(job);
        if STARTS_EARLY {
            // That was a guess, as the launch ahead may be stepping this very slot. It is checked
            // while the copy runs.
            jobs.tile(place, warp).prefetch();
            await_launch_ahead();
            let ledger = jobs.ledger(job).read();
            jobs.landing(warp).start_copy(jobs.tile(place, warp));
            if ledger.bank() == place.bank % 2 {
                return place;
            }
            place.bank ^= 1;
            await_copies();
        }
        jobs.landing(warp).start_copy(jobs.tile(place, warp));
        place
    }

    #[inline(always)]
    fn phase(&self, phase: u32, warp: u32, place: &mut Place) {
        let (jobs, turn) = (&self.0, phase.wrapping_sub(1));
        if turn >= jobs.count() || !self.is_needed(warp) {
            return;
        }
        let (stage, landing, tiles) = (jobs.stage(turn), jobs.landing(warp), jobs.layout.tiles());
        let spare = Place { bank: place.bank ^ 1, head: place.head };
        let mut index = warp;
        loop {
            // In a tuned kernel each warp has one tile, and the first test removes the loop.
            let is_last = jobs.state_warps >= tiles || index + jobs.state_warps >= tiles;
            let next_index = if is_last { warp } else { index + jobs.state_warps };
            let has_next = !is_last || phase < jobs.count();
            if is_last && has_next {
                *place = stage.next();
            }

            await_copies();
            let mut tile = read(jobs, landing);
            if COPIES_IN_BACKGROUND && has_next {
                landing.start_copy(jobs.tile(*place, next_index));
            }
            let sum = decay_and_sum(jobs, &stage, &mut tile);
            let (column, is_along_q) = held_sum();
            let at = is_along_q * jobs.layout.value_width() + column + index * TILE_COLUMNS;
            // The upper half of the warp holds the same sums again, and aims past the end.
            stage.sums().scatter(at + (lane() >> 4 << 16), sum);
            if jobs.stores_state(warp) {
                let u = correction(&stage, index, sum);
                write(jobs, &stage, &tile, u, jobs.tile(spare, index));
            }
            if !COPIES_IN_BACKGROUND && has_next {
                landing.start_copy(jobs.tile(*place, next_index));
            }

            if is_last {
                break;
            }
            index = next_index;
        }
    }
}

#[inline(always)]
fn read(jobs: &Jobs, landing: Shared) -> Tile {
    let mut tile = [[Quad::default(); 4]; MAX_GROUPS as usize];
    for group in 0..MAX_GROUPS {
        if group < jobs.layout.groups() {
            for row in 0..4 {
                let (start, len) = jobs.layout.run(group, row);
                tile[group as usize][row as usize] = landing.part(start, len).load();
            }
        }
    }
    tile
}

/// Turns the tile into D, and gives one element of Dᵀk or Dᵀq in each lane: see [`held_sum`].
#[inline(always)]
fn decay_and_sum(jobs: &Jobs, stage: &Stage, tile: &mut Tile) -> F32 {
    let (mut along_k, mut along_q) = (Quad::default(), Quad::default());
    for group in 0..MAX_GROUPS {
        if group < jobs.layout.groups() {
            let decay = own_rows(stage.decay(), group);
            let (q, k) = (own_rows(stage.qkv(0), group), own_rows(stage.qkv(1), group));
            for row in 0..4 {
                let element = &mut tile[group as usize][row];
                *element = *element * decay.0[row];
                along_k = element.mul_add(k.0[row], along_k);
                along_q = element.mul_add(q.0[row], along_q);
            }
        }
    }

    // Eight sums run over the same 16 lanes. At each level of the tree a lane keeps half of its sums
    // and hands its partner the other half, which takes 8 shuffles in place of 32.
    let mut four = along_k.0;
    for i in 0..4 {
        four[i] = join(along_k.0[i], along_q.0[i], 2);
    }
    let one = join(join(four[0], four[2], 4), join(four[1], four[3], 4), 8);
    one + one.swap(16)
}

/// Of two lanes that are `distance` apart, the lower ends with their sum of `lower`, and the upper
/// with their sum of `upper`.
#[inline(always)]
fn join(lower: F32, upper: F32, distance: u32) -> F32 {
    let is_lower = (lane() & distance).less_than(1);
    is_lower.select(lower, upper) + is_lower.select(upper, lower).swap(distance)
}

/// The column of the tile whose sum a lane holds, and 1 if it is that along q.
#[inline(always)]
fn held_sum() -> (U32, U32) {
    (((lane() & 1) << 2) + ((lane() & 4) >> 1) + ((lane() & 8) >> 3), (lane() & 2) >> 1)
}

/// u for this lane's four columns.
#[inline(always)]
fn correction(stage: &Stage, tile: u32, sum: F32) -> Quad {
    let half = lane() & 1;
    let along_k = Quad([0, 8, 4, 12].map(
        #[inline(always)]
        |holder| sum.of_lane(half + holder),
    ));
    let v = stage.qkv(2).part(tile * TILE_COLUMNS, TILE_COLUMNS).gather(half);
    (v - along_k) * stage.beta()
}

/// Stores D + k·uᵀ.
#[inline(always)]
fn write(jobs: &Jobs, stage: &Stage, tile: &Tile, u: Quad, to: Span<f32>) {
    for group in 0..MAX_GROUPS {
        if group < jobs.layout.groups() {
            let k = own_rows(stage.qkv(1), group);
            for row in 0..4 {
                let (start, len) = jobs.layout.run(group, row as u32);
                to.part(start, len).store_once(u.mul_add(k.0[row], tile[group as usize][row]));
            }
        }
    }
}

/// The elements of a vector over K that belong to this lane's rows in a group.
#[inline(always)]
fn own_rows(vector: Shared, group: u32) -> Quad {
    vector.gather((lane() >> 1) + group * (GROUP_ROWS / 4))
}
