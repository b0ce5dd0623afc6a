//! The step's own entry points, and the choice between them.

use deltastep_gpu::delta::{Layout, Split, Step, Variant};
use deltastep_gpu::simt::{Tensor, WARP};

use crate::Error;
use crate::executor::{EntryPoint, Executor, Function, Grid, Launcher};

/// The entry points that one layout can need.
pub(crate) struct StepKernels {
    best: (Variant, Function),
    /// For tensors that are not aligned as `best` needs.
    general: (Variant, Function),
}

impl StepKernels {
    pub fn load(executor: &Executor, layout: &Layout) -> Result<Self, Error> {
        let find = |variant: Variant| {
            let entry = EntryPoint {
                #[cfg(feature = "cuda")]
                module: &deltastep_ptx::DELTA_STEP,
                name: variant.name,
                warps: variant.threads(layout) / WARP,
                shared_bytes: variant.shared_bytes(layout),
                max_shared_bytes: variant.max_shared_bytes(),
            };
            executor.function::<Variant>(&entry).map(|function| (variant, function))
        };
        let general = find(Variant::GENERAL)?;
        let best = match find(Variant::of(layout)) {
            // Every Jetson has room for every variant. Turing, with 64 KiB, does not.
            Err(Error::Shape { .. }) => general,
            found => found?,
        };
        Ok(Self { best, general })
    }

    #[cfg(feature = "cuda")]
    pub fn architecture(&self) -> Option<u32> {
        self.best.1.architecture
    }

    /// Launches one token, and gives the number of blocks.
    ///
    /// # Safety
    ///
    /// As for [`Launcher::launch`].
    #[allow(unsafe_code)]
    pub unsafe fn launch(
        &self,
        launcher: &mut Launcher,
        step: &Step,
        operands: &[Tensor; 9],
    ) -> Result<u32, Error> {
        let jobs = launcher.batch.sequences * step.layout.value_heads;
        let mut split = Split::in_turn(jobs, launcher.max_blocks(&self.best.1));
        if !launcher.uses_mailbox() {
            // Writers read the inputs again, which is cheap here but not from the mailbox.
            split = split.with_writers(launcher.sms);
        }
        let mut params = step.params(operands, &launcher.batch, split);
        params.slots = launcher.batch.slots;
        let (variant, function) = if params.is_aligned() { &self.best } else { &self.general };
        let (warps, shared_bytes) =
            (variant.threads(&step.layout) / WARP, variant.shared_bytes(&step.layout));
        let grid =
            Grid { blocks: split.blocks(), warps, shared_bytes, start: launcher.earliest_start() };
        // SAFETY: the caller's contract.
        unsafe { launcher.launch(variant, function, grid, &params).map(|()| grid.blocks) }
    }
}
