//! The second phase of a job: the state is read once, held in registers, and written once.

use super::job::{Job, Jobs};
use super::layout::{GROUP_ROWS, TILE_COLUMNS};
use crate::commit::Ledger;
use crate::simt::{Crew, F32, Quad, Shared, Span, lane};

/// While |u| is below this, adding k·u to a finite number cannot round to infinity, since |k| ≤ 1.
/// And Dᵀk is finite only if all of D is. So checking u checks the whole new state.
const MAX_UPDATE: f32 = (1u128 << 102) as f32;

/// The warps that own the state. Each holds `TILES` tiles at a time, of up to `GROUPS` groups.
pub(super) struct StateCrew<'p, const GROUPS: usize, const TILES: usize> {
    pub jobs: Jobs<'p>,
    pub warps: u32,
}

/// A lane's share of a tile: in each group, four rows of four columns.
type Tile<const GROUPS: usize> = [[Quad; 4]; GROUPS];

/// Tiles on their way from memory.
pub(super) struct Held<const GROUPS: usize, const TILES: usize> {
    tiles: [Tile<GROUPS>; TILES],
    /// The bank that they come from.
    bank: u32,
}

impl<const GROUPS: usize, const TILES: usize> Default for Held<GROUPS, TILES> {
    #[inline(always)]
    fn default() -> Self {
        Self { tiles: [[[Quad::default(); 4]; GROUPS]; TILES], bank: 0 }
    }
}

impl<const GROUPS: usize, const TILES: usize> Crew for StateCrew<'_, GROUPS, TILES> {
    type Registers = Held<GROUPS, TILES>;

    /// Updates the tiles of the job before, and starts loading those of this phase's job. The loads
    /// stay in flight across the barrier.
    #[inline(always)]
    fn phase(&self, phase: u32, warp: u32, held: &mut Self::Registers) {
        let (count, first_tile) = (self.jobs.count(), warp * TILES as u32);
        let mut ledger = Ledger::default();
        if phase < count {
            ledger = self.jobs.get(phase).ledger().read();
        }
        if (1..=count).contains(&phase) {
            let job = self.jobs.get(phase - 1);
            let round = self.warps * TILES as u32;
            let mut tile = first_tile;
            loop {
                held.update(&job, tile);
                tile += round;
                // The first condition is a constant in a tuned kernel, and removes the loop.
                if round >= job.layout.tiles() || tile >= job.layout.tiles() {
                    break;
                }
                held.load(&job, tile);
            }
        }
        if phase < count {
            held.bank = ledger.bank();
            held.load(&self.jobs.get(phase), first_tile);
        }
    }
}

impl<const GROUPS: usize, const TILES: usize> Held<GROUPS, TILES> {
    #[inline(always)]
    fn load(&mut self, job: &Job, first_tile: u32) {
        for t in 0..TILES {
            let tile = tile_in(job, self.bank, first_tile + t as u32);
            for group in 0..GROUPS {
                for row in 0..4 {
                    self.tiles[t][group][row] = run_in(job, tile, group, row).load_once();
                }
            }
        }
    }

    #[inline(always)]
    fn update(&mut self, job: &Job, first_tile: u32) {
        let stage = &job.stage;
        let (q, k) = (rows_of::<GROUPS>(stage.qkv(0)), rows_of::<GROUPS>(stage.qkv(1)));
        let decay = rows_of::<GROUPS>(stage.decay());
        let mut qk = F32::splat(0.0);
        for group in 0..GROUPS {
            qk = q[group].dot(k[group], qk);
        }
        let qk = sum_classes(qk);

        for t in 0..TILES {
            let (tile, index) = (&mut self.tiles[t], first_tile + t as u32);
            let (mut along_k, mut along_q) = (Quad::default(), Quad::default());
            for group in 0..GROUPS {
                for row in 0..4 {
                    let decayed = tile[group][row] * decay[group].0[row];
                    along_k = decayed.mul_add(k[group].0[row], along_k);
                    along_q = decayed.mul_add(q[group].0[row], along_q);
                    tile[group][row] = decayed;
                }
            }
            let v = stage.qkv(2).part(index * TILE_COLUMNS, TILE_COLUMNS).gather(lane() & 1);
            let u = (v - along_k.map(sum_classes)) * stage.beta();

            let spare = tile_in(job, self.bank ^ 1, index);
            for group in 0..GROUPS {
                for row in 0..4 {
                    let updated = u.mul_add(k[group].0[row], tile[group][row]);
                    run_in(job, spare, group, row).store_once(updated);
                }
            }

            let mut o = u.mul_add(qk, along_q.map(sum_classes));
            // The norm of o is checked, so a NaN here fails the step.
            o.0[0] = u.is_within(MAX_UPDATE).select(o.0[0], f32::NAN);
            stage.o().part(index * TILE_COLUMNS, TILE_COLUMNS).store(o);
        }
    }
}

/// Sums over the 16 lanes that hold the same columns.
#[inline(always)]
fn sum_classes(partial: F32) -> F32 {
    partial.sum_every(2)
}

/// The elements of a vector over K that belong to this lane's rows.
#[inline(always)]
fn rows_of<const GROUPS: usize>(vector: Shared) -> [Quad; GROUPS] {
    let mut rows = [Quad::default(); GROUPS];
    for group in 0..GROUPS {
        rows[group] = vector.gather((lane() >> 1) + group as u32 * (GROUP_ROWS / 4));
    }
    rows
}

#[inline(always)]
fn tile_in(job: &Job, bank: u32, index: u32) -> Span<f32> {
    job.state(bank).part(index * job.layout.tile_len(), job.layout.tile_len())
}

#[inline(always)]
fn run_in(job: &Job, tile: Span<f32>, group: usize, row: usize) -> Span<f32> {
    let (start, len) = job.layout.run(group as u32, row as u32);
    tile.part(start, len)
}
