//! The state: read once, held in registers, and written once.
//!
//! A warp takes its tiles in rounds, and has a landing in shared memory for each tile of a round. As
//! soon as it has moved a tile from there to its registers it starts to copy the one that lands
//! there next, which arrives while it works and stores.

use super::job::{Jobs, Launch, Place};
use super::layout::{GROUP_ROWS, TILE_COLUMNS};
use super::stage::Stage;
use super::tile::{self, MAX_GROUPS, Rows};
use crate::simt::{
    COPIES_IN_BACKGROUND, Crew, F32, Quad, STARTS_EARLY, Shared, await_copies, await_launch_ahead,
    lane,
};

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
                let mut tile = tile::read(&jobs.layout, landing);
                if COPIES_IN_BACKGROUND && has_next {
                    landing.start_copy(jobs.tile(*place, next_first + i));
                }
                let sum = tile::decay_and_sum(&jobs.layout, &mut tile, &decay, &q, &k);
                stage.sums().scatter(tile::place_of_sum(&jobs.layout, index), sum);
                if jobs.stores_state(warp) {
                    let u = correction(&stage, index, sum);
                    tile::write(
                        &jobs.layout,
                        jobs.tile_in(spare, head, index),
                        #[inline(always)]
                        |group, row| tile::corrected(&tile, &k, u, group, row),
                    );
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

/// u for this lane's four columns.
#[inline(always)]
fn correction(stage: &Stage, tile: u32, sum: F32) -> Quad {
    let along_k = tile::along_k(sum);
    let v = stage.qkv(2).part(tile * TILE_COLUMNS, TILE_COLUMNS).gather(lane() & 1);
    (v - along_k) * stage.beta()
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
