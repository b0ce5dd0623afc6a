//! The launches of one step: the program kernel once, or one entry point for each op.

use deltastep_gpu::op::{MAX_SHARED_LEN, MAX_WARPS, Share};
use deltastep_gpu::ops::{ENTRIES, Entry, Image, Settings, Solo, SoloParams};
use deltastep_gpu::program::{self as kernel, BASES, Instruction};
use deltastep_gpu::ptx;
use deltastep_gpu::simt::Tensor;

use super::footprint::ProgramPlan;
use super::link;
use super::node::{Node, Op};
use crate::Error;
use crate::delta::StepKernels;
use crate::executor::{EntryPoint, Executor, Function, Grid, Launcher, Start};

/// A look at the barrier takes about half a microsecond, so this is several seconds.
const DEFAULT_PATIENCE: u32 = 1 << 24;

/// The entry points that a program uses.
pub(super) struct Kernels {
    program: Function,
    /// By their place in `ENTRIES`.
    solo: [Function; ENTRIES.len()],
    /// For a program that is one fused step.
    step: Option<StepKernels>,
    /// The most blocks that any stage keeps busy.
    useful_blocks: u32,
    pub is_one_launch: bool,
    pub patience: u32,
}

/// What the launches of a step work on.
pub(super) struct Work<'w> {
    pub nodes: &'w [Node],
    pub plan: &'w ProgramPlan,
    pub bases: [Tensor; BASES],
    /// Whether the first stage is the transfer of the inputs.
    pub transfers: bool,
}

impl Kernels {
    pub fn load(executor: &Executor, nodes: &[Node], plan: &ProgramPlan) -> Result<Self, Error> {
        let ops = link::ops(nodes).map(|op| &op.settings);
        let is_backward =
            |op: &Settings| op.entry().is_some_and(|it| ENTRIES[it].image == Image::Backward);
        let is_alone = ops.clone().count() == 1;
        let is_one_launch = !is_alone && !ops.clone().any(is_backward);
        #[cfg(feature = "cuda")]
        let is_one_launch = is_one_launch && executor.gpu().is_none_or(|gpu| gpu.cooperates);

        let mut solo = [Function::ON_CPU; ENTRIES.len()];
        for (place, entry) in ENTRIES.iter().enumerate().filter(|_| !is_one_launch) {
            let users = ops.clone().filter(|op| op.entry() == Some(place));
            if let Some(shared_len) = users.map(Settings::shared_len).max() {
                solo[place] = find(executor, entry, shared_len)?;
            }
        }
        let step = match ops.clone().next() {
            Some(Settings::Step(step)) if is_alone => {
                Some(StepKernels::load(executor, &step.layout)?)
            }
            _ => None,
        };
        let (batch, tokens) = (plan.plan.capacity.batch as u32, plan.plan.capacity.tokens as u32);
        let mut program = Function::ON_CPU;
        let has_inner_op = ops.clone().any(|op| op.entry().is_none());
        if is_one_launch || (has_inner_op && (step.is_none() || tokens > 1)) {
            program = find(
                executor,
                &kernel::Program::ENTRY,
                kernel::Program::SHARED_LEN + plan.shared_len,
            )?;
        }
        let blocks = |op: &Op| op.settings.warps(batch, tokens).div_ceil(MAX_WARPS.into());
        let most = link::stages(nodes).map(|stage| stage.map(blocks).sum::<u64>()).max();
        let useful_blocks = most.unwrap_or(1).min(u32::MAX.into()) as u32;
        Ok(Self { program, solo, step, useful_blocks, is_one_launch, patience: DEFAULT_PATIENCE })
    }

    /// Launches a step, and gives the number of blocks in its last launch.
    ///
    /// # Safety
    ///
    /// These are the kernels of `work`, whose bases hold the launcher's rows and stay valid until the
    /// step has run.
    pub unsafe fn launch(&self, launcher: &mut Launcher, work: &Work) -> Result<u32, Error> {
        let count = work.plan.instructions.bytes as usize / size_of::<Instruction>();
        // SAFETY: the caller's contract, and the builder has checked each op against the plan.
        unsafe {
            if self.is_one_launch {
                let first = usize::from(!work.transfers);
                return self.walk(launcher, work, first..count, first as u32, Start::Together);
            }
            let mut blocks = 0;
            for (index, op) in (1..).zip(link::ops(work.nodes)) {
                launcher.batch.commits = index + 1 == count;
                blocks = self.alone(launcher, work, index, op)?;
            }
            Ok(blocks)
        }
    }

    /// Launches the op of instruction `index`, through its own entry point if it has one.
    unsafe fn alone(
        &self,
        launcher: &mut Launcher,
        work: &Work,
        index: usize,
        op: &Op,
    ) -> Result<u32, Error> {
        let (settings, batch) = (op.settings, &launcher.batch);
        let operands = link::operands(work.nodes, &work.plan.plan, op);
        let operands = operands.map(|operand| operand.link(work.bases[usize::from(operand.base)]));
        // SAFETY: as in `launch`.
        unsafe {
            if let (Settings::Step(step), Some(kernels), 1) = (&settings, &self.step, batch.tokens)
            {
                return kernels.launch(launcher, step, &core::array::from_fn(|i| operands[i]));
            }
            let Some(place) = settings.entry() else {
                return self.walk(launcher, work, index..index + 1, op.stage + 1, Start::InOrder);
            };
            let (warps, function) = (ENTRIES[place].warps, &self.solo[place]);
            let useful = settings.warps(batch.sequences, batch.tokens) / u64::from(warps);
            let blocks = useful.min(launcher.max_blocks(function).into()) as u32;
            let params = SoloParams {
                share_each: Share::WHOLE.div_ceil(blocks),
                settings,
                operands,
                batch: *batch,
            };
            let grid = Grid {
                blocks,
                warps,
                shared_bytes: 4 * settings.shared_len(),
                start: launcher.earliest_start(),
            };
            launcher.launch(&Solo, function, grid, &params).map(|()| blocks)
        }
    }

    /// Launches the program kernel over a run of instructions.
    unsafe fn walk(
        &self,
        launcher: &mut Launcher,
        work: &Work,
        run: core::ops::Range<usize>,
        first_stage: u32,
        start: Start,
    ) -> Result<u32, Error> {
        let (plan, memory, size) =
            (work.plan, launcher.addresses.memory, size_of::<Instruction>() as u64);
        let params = kernel::Params {
            instructions: plan
                .instructions
                .part(run.start as u64 * size, run.len() as u64 * size)
                .span(memory),
            barrier: plan.barrier.span(memory),
            first_stage,
            patience: self.patience,
            shared_len: plan.shared_len,
            blocks_are_free: launcher.is_gpu(),
            bases: work.bases,
            batch: launcher.batch,
        };
        let grid = Grid {
            blocks: self.useful_blocks.min(launcher.max_blocks(&self.program)),
            warps: MAX_WARPS,
            shared_bytes: 4 * (kernel::Program::SHARED_LEN + plan.shared_len),
            start,
        };
        // SAFETY: as in `launch`.
        unsafe {
            launcher.launch(&kernel::Program, &self.program, grid, &params).map(|()| grid.blocks)
        }
    }
}

fn find(executor: &Executor, entry: &Entry, shared_len: u32) -> Result<Function, Error> {
    let module = match entry.image {
        #[cfg(feature = "grad")]
        Image::Backward => &ptx::GRAD,
        Image::Program => &ptx::PROGRAM,
        _ => &ptx::OPS,
    };
    executor.function(&EntryPoint {
        module,
        name: entry.name,
        warps: entry.warps,
        shared_bytes: 4 * shared_len,
        max_shared_bytes: 4 * (kernel::Program::SHARED_LEN + MAX_SHARED_LEN),
    })
}
