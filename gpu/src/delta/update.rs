//! The state: read once, held in registers, and written once.
//!
//! A warp takes its tiles in rounds, and has a landing in shared memory for each tile of a round. As
//! soon as it has moved a tile from there to its registers it starts to copy the one that lands
//! there next, which arrives while it works and stores.

use super::job::{Jobs, Launch, Place};
use super::layout::{GROUP_ROWS, MAX_KEY_DIM, TILE_COLUMNS};
use super::stage::Stage;
use crate::simt::{
    COPIES_IN_BACKGROUND, Crew, F32, Quad, STARTS_EARLY, Shared, Span, await_copies,
    await_launch_ahead, lane,
};

const MAX_GROUPS: u32 = MAX_KEY_DIM / GROUP_ROWS;

/// A lane's share of a tile: in each group, four rows of four columns.
type Tile = [[Quad; 4]; MAX_GROUPS as usize];

/// The elements of a vector over K that belong to a lane's rows, by group.
type Rows = [Quad; MAX_GROUPS as usize];

/// The warps that own the state.
pub(super) struct StateCrew<'p>(pub Jobs<'p>);

impl StateCrew<'_> {
    /// A writer needs only the tiles that it stores.
    #[inline(always)]
    fn is_needed(&self, warp: u32) -> bool {
        self.0.gives_output() || self.0.stores_state(warp)
    }

    /// In a program, starts the copies of the first job, which depend on no other op.
    #[inline(always)]
    pub fn fetch_first(&self, warp: u32) {
        let (jobs, job) = (&self.0, self.0.get(0));
        if self.is_needed(warp) {
            self.fetch(warp, Place::new(job, &jobs.ledger(job).read()));
        }
    }

    #[inline(always)]
    fn fetch(&self, warp: u32, place: Place) {
        let (jobs, own) = (&self.0, warp * self.0.landings);
        for i in 0..jobs.landings {
            jobs.landing(own + i).start_copy(jobs.tile(place, own + i));
        }
    }
}

impl Crew for StateCrew<'_> {
    /// Where the tiles that are landing come from.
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
        if STARTS_EARLY {
            // The launch ahead may be stepping this very slot, and then this is the wrong bank. But
            // the right one is then in the L2 cache already.
            let guess = Place::new(job, &jobs.ledger(job).read());
            for i in 0..jobs.landings {
                jobs.tile(guess, warp * jobs.landings + i).prefetch();
            }
            await_launch_ahead();
        }
        Place::new(job, &jobs.ledger(job).read())
    }

    #[inline(always)]
    fn phase(&self, phase: u32, warp: u32, place: &mut Place) {
        let jobs = &self.0;
        if phase > jobs.count() || !self.is_needed(warp) {
            return;
        }
        let own = warp * jobs.landings;
        let Some(turn) = phase.checked_sub(1) else {
            // Not before the first barrier, which keeps the small vectors' loads ahead of these.
            if matches!(jobs.launch, Launch::Own { .. }) {
                self.fetch(warp, *place);
            }
            return;
        };

        let (stage, tiles) = (jobs.stage(turn), jobs.layout.tiles());
        let (q, k) = (own_rows(jobs, stage.qkv(0)), own_rows(jobs, stage.qkv(1)));
        let decay = own_rows(jobs, stage.decay());
        let (spare, head) = (jobs.spare(place.bank), place.head);
        let (mut first, per_round) = (own, jobs.state_warps * jobs.landings);
        loop {
            // In a tuned kernel one round takes all tiles, and the first test removes the loop.
            let is_last = per_round >= tiles || first + per_round >= tiles;
            let next_first = if is_last { own } else { first + per_round };
            let has_next = !is_last || phase < jobs.count();
            if is_last && has_next {
                *place = stage.next();
            }

            await_copies();
            for i in 0..jobs.landings {
                let (landing, index) = (jobs.landing(own + i), first + i);
                let mut tile = read(jobs, landing);
                if COPIES_IN_BACKGROUND && has_next {
                    landing.start_copy(jobs.tile(*place, next_first + i));
                }
                let sum = decay_and_sum(jobs, &mut tile, &decay, &q, &k);
                store_sums(jobs, &stage, index, sum);
                if jobs.stores_state(warp) {
                    let u = correction(&stage, index, sum);
                    write(jobs, &tile, &k, u, jobs.tile_in(spare, head, index));
                }
                if !COPIES_IN_BACKGROUND && has_next {
                    landing.start_copy(jobs.tile(*place, next_first + i));
                }
            }

            if is_last {
                break;
            }
            first = next_first;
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

/// Turns the tile into D, and gives one element of Dᵀk or Dᵀq in each lane: bit 1 of the lane's
/// number is set for Dᵀq, and bits 0, 2 and 3 count 4, 2 and 1 columns.
#[inline(always)]
fn decay_and_sum(jobs: &Jobs, tile: &mut Tile, decay: &Rows, q: &Rows, k: &Rows) -> F32 {
    let (mut along_k, mut along_q) = (Quad::default(), Quad::default());
    for group in 0..MAX_GROUPS {
        if group < jobs.layout.groups() {
            let (decay, q, k) = (&decay[group as usize], &q[group as usize], &k[group as usize]);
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
        four[i] = along_k.0[i].join(along_q.0[i], 2);
    }
    let one = four[0].join(four[2], 4).join(four[1].join(four[3], 4), 8);
    one + one.swap(16)
}

#[inline(always)]
fn store_sums(jobs: &Jobs, stage: &Stage, tile: u32, sum: F32) {
    let column = ((lane() & 1) << 2) + ((lane() & 4) >> 1) + ((lane() & 8) >> 3);
    let vector = ((lane() & 2) >> 1) * jobs.layout.value_width();
    // The upper half of the warp holds the same sums again, and aims past the end.
    stage.sums().scatter(vector + column + tile * TILE_COLUMNS + (lane() >> 4 << 16), sum);
}

/// u for this lane's four columns.
#[inline(always)]
fn correction(stage: &Stage, tile: u32, sum: F32) -> Quad {
    let half = lane() & 1;
    let mut along_k = Quad::default();
    for (column, holder) in [0, 8, 4, 12].into_iter().enumerate() {
        along_k.0[column] = sum.of_lane(half + holder);
    }
    let v = stage.qkv(2).part(tile * TILE_COLUMNS, TILE_COLUMNS).gather(half);
    (v - along_k) * stage.beta()
}

/// Stores D + k·uᵀ.
#[inline(always)]
fn write(jobs: &Jobs, tile: &Tile, k: &Rows, u: Quad, to: Span<f32>) {
    for group in 0..MAX_GROUPS {
        if group < jobs.layout.groups() {
            let k = &k[group as usize];
            for row in 0..4 {
                let (start, len) = jobs.layout.run(group, row as u32);
                to.part(start, len).store_once(u.mul_add(k.0[row], tile[group as usize][row]));
            }
        }
    }
}

#[inline(always)]
fn own_rows(jobs: &Jobs, vector: Shared) -> Rows {
    let mut rows = Rows::default();
    for group in 0..MAX_GROUPS {
        if group < jobs.layout.groups() {
            rows[group as usize] = vector.gather((lane() >> 1) + group * (GROUP_ROWS / 4));
        }
    }
    rows
}
