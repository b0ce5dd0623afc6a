//! Ops that are launched one at a time, each through its own entry point.

use deltastep_gpu::op::{MAX_OPERANDS, Share};
use deltastep_gpu::ops::{ENTRIES, Entry, Settings, Solo, SoloParams};
use deltastep_gpu::program::Program;
use deltastep_gpu::simt::Tensor;

use super::{EntryPoint, Executor, Function, Grid, Launcher};
use crate::Error;

/// A place in `ENTRIES`, or the one after them for an op without an entry point, which only the CPU's native
/// bodies can run alone.
fn place_of(op: &Settings) -> usize {
    op.entry().unwrap_or(ENTRIES.len())
}

fn entry_at(place: usize) -> &'static Entry {
    ENTRIES.get(place).unwrap_or(&Program::ENTRY)
}

/// The places that there are.
pub(crate) const PLACES: usize = ENTRIES.len() + 1;

/// Up to `N` entry points, each with its place.
pub(crate) struct SoloKernels<const N: usize = PLACES>(heapless::Vec<(usize, Function), N>);

impl<const N: usize> SoloKernels<N> {
    /// Those of `ops`, which are of no more than `N` kinds.
    pub fn load(
        executor: &Executor,
        ops: impl Iterator<Item = Settings> + Clone,
    ) -> Result<Self, Error> {
        let mut functions = heapless::Vec::new();
        for place in 0..PLACES {
            let users = ops.clone().filter(|op| place_of(op) == place);
            if let Some(shared_len) = users.map(|op| op.shared_len()).max() {
                let entry = EntryPoint::op(entry_at(place), shared_len);
                // One for which there is no room fails its launch.
                let _ = functions.push((place, executor.function::<Solo>(&entry)?));
            }
        }
        Ok(Self(functions))
    }

    /// Launches one of them, and gives the number of blocks.
    ///
    /// # Safety
    ///
    /// As for [`Launcher::launch`], and the operands fit the op and the launcher's rows.
    pub unsafe fn launch(
        &self,
        launcher: &mut Launcher,
        settings: Settings,
        operands: [Tensor; MAX_OPERANDS],
    ) -> Result<u32, Error> {
        let (place, batch) = (place_of(&settings), launcher.batch);
        let function = self.0.iter().find(|it| it.0 == place).map_or(&Function::NONE, |it| &it.1);
        let warps = entry_at(place).warps;
        let useful = settings.warps(batch.sequences, batch.tokens) / u64::from(warps.max(1));
        let blocks = (useful.min(launcher.max_blocks(function).into()) as u32).max(1);
        let params =
            SoloParams { share_each: Share::WHOLE.div_ceil(blocks), settings, operands, batch };
        let grid = Grid {
            blocks,
            warps,
            shared_bytes: 4 * settings.shared_len(),
            start: launcher.earliest_start(),
        };
        // SAFETY: the caller's contract.
        unsafe { launcher.launch(&Solo, function, grid, &params).map(|()| blocks) }
    }
}
