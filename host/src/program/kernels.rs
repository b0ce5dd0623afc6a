//! The launches of one step: the program kernel once or for each cut, or one entry point for each op.

use deltastep_gpu::op::MAX_WARPS;
use deltastep_gpu::ops::{ENTRIES, Image, Settings};
use deltastep_gpu::program::{self as kernel, BASES, Instruction, Team, Vigil};
use deltastep_gpu::simt::{Span, Tensor};

use super::cuts::{Cut, cuts};
use super::footprint::ProgramPlan;
use super::node::{Node, Op};
use super::{link, profile};
use crate::Error;
use crate::delta::StepKernels;
use crate::executor::{EntryPoint, Executor, Function, Grid, Launcher, Region, SoloKernels, Start};

/// A look at the barrier takes about half a microsecond, so this is several seconds.
const DEFAULT_PATIENCE: u32 = 1 << 24;

/// The entry points that a program uses.
pub(super) struct Kernels {
    program: Function,
    solo: SoloKernels,
    /// For a program that is one fused step.
    step: Option<StepKernels>,
    /// The most blocks that any stage keeps busy.
    useful_blocks: u32,
    stages: u32,
    /// Whether the program kernel has all of the ops.
    is_forward: bool,
    /// Whether a launch of it can have several stages.
    cooperates: bool,
    /// Whether it runs a step that is neither cut nor resident.
    is_one_launch: bool,
    pub patience: u32,
    pub limit_bytes: Option<u64>,
    pub profiles: bool,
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
        let (is_alone, is_forward) = (ops.clone().count() == 1, !ops.clone().any(is_backward));
        let cooperates = true;
        #[cfg(feature = "cuda")]
        let cooperates = executor.gpu().map_or(cooperates, |gpu| gpu.cooperates);
        let is_one_launch = !is_alone && is_forward && cooperates;

        let alone = ops.clone().copied().filter(|op| !is_one_launch && op.entry().is_some());
        let solo = SoloKernels::load(executor, alone)?;
        let step = match ops.clone().next() {
            Some(Settings::Step(step)) if is_alone => {
                Some(StepKernels::load(executor, &step.layout)?)
            }
            _ => None,
        };
        let (batch, tokens) = (plan.plan.capacity.batch as u32, plan.plan.capacity.tokens as u32);
        let blocks = |op: &Op| op.settings.warps(batch, tokens).div_ceil(MAX_WARPS.into());
        let most = link::stages(nodes).map(|stage| stage.map(blocks).sum::<u64>()).max();
        let has_inner_op = ops.clone().any(|op| op.entry().is_none());
        let walks = is_one_launch || (has_inner_op && (step.is_none() || tokens > 1));
        let mut kernels = Self {
            program: Function::NONE,
            solo,
            step,
            useful_blocks: most.unwrap_or(1).min(u32::MAX.into()) as u32,
            stages: link::stages(nodes).count() as u32,
            is_forward,
            cooperates,
            is_one_launch,
            patience: DEFAULT_PATIENCE,
            limit_bytes: None,
            profiles: false,
        };
        if walks {
            kernels.load_program(executor, plan)?;
        }
        Ok(kernels)
    }

    /// The program kernel, for `what` runs every op in it.
    pub fn program_for(
        &mut self,
        what: &'static str,
        executor: &Executor,
        plan: &ProgramPlan,
    ) -> Result<Function, Error> {
        if !self.is_forward {
            return Err(Error::Unsupported { what, why: "the program has a backward op" });
        }
        self.load_program(executor, plan)
    }

    /// Whether a step from the mailbox would run all ops in the program kernel.
    pub fn walks(&self, launcher: &Launcher) -> bool {
        let must = self.limit_bytes.is_some() || self.profiles || launcher.resident().is_some();
        self.is_one_launch || must
    }

    fn is_profiled(&self, launcher: &Launcher) -> bool {
        self.profiles && launcher.uses_mailbox()
    }

    /// Launches a step, and gives the number of blocks in its last launch.
    ///
    /// # Safety
    ///
    /// These are the kernels of `work`, whose bases hold the launcher's rows and stay valid until the
    /// step has run.
    pub unsafe fn launch(&self, launcher: &mut Launcher, work: &Work) -> Result<u32, Error> {
        let (is_profiled, plan) = (self.is_profiled(launcher), &work.plan.plan);
        let unused = usize::from(plan.capacity.profiles && !is_profiled);
        let count = work.plan.instructions.bytes as usize / size_of::<Instruction>() - unused;
        let (first, mut blocks) = (u32::from(!work.transfers), 0);
        // SAFETY: the caller's contract, and the builder has checked each op against the plan.
        unsafe {
            if let Some(limit_bytes) = self.limit_bytes.or(self.profiles.then_some(u64::MAX)) {
                let transfer = work.transfers.then_some((1, work.plan.inbox.bytes));
                let stages = link::stages(work.nodes)
                    .map(|stage| stage.fold((0, 0), |(n, sum), op| (n + 1, sum + op.cost)));
                let stages =
                    transfer.into_iter().chain(stages).chain(is_profiled.then_some((1, 0)));
                for cut in cuts(stages, first, limit_bytes, self.cooperates) {
                    launcher.batch.commits =
                        cut.instructions.end == count && cut.part + 1 == cut.parts;
                    blocks = self.walk(launcher, work, cut)?;
                }
            } else if self.walks(launcher) {
                let (instructions, stages) = (first as usize..count, self.stages + 1 - first);
                blocks = self.walk(
                    launcher,
                    work,
                    Cut { instructions, first_stage: first, stages, part: 0, parts: 1 },
                )?;
            } else {
                for (index, op) in link::ops(work.nodes).enumerate() {
                    launcher.batch.commits = index + 2 == count;
                    blocks = self.alone(launcher, work, index + 1, op)?;
                }
            }
        }
        Ok(blocks)
    }

    fn load_program(&mut self, executor: &Executor, plan: &ProgramPlan) -> Result<Function, Error> {
        if !self.program.is_loaded() {
            self.program =
                executor.function::<kernel::Program>(&EntryPoint::program(plan.shared_len))?;
        }
        Ok(self.program)
    }

    /// Launches the op of instruction `index`, through its own entry point if it has one.
    unsafe fn alone(
        &self,
        launcher: &mut Launcher,
        work: &Work,
        index: usize,
        op: &Op,
    ) -> Result<u32, Error> {
        let operands = link::tensors(work.nodes, &work.plan.plan, op, &work.bases);
        // SAFETY: as in `launch`.
        unsafe {
            if let (Settings::Step(step), Some(kernels), 1) =
                (&op.settings, &self.step, launcher.batch.tokens)
            {
                kernels.launch(launcher, step, &core::array::from_fn(|i| operands[i]))
            } else if op.settings.entry().is_some() {
                self.solo.launch(launcher, op.settings, operands)
            } else {
                let (instructions, first_stage) = (index..index + 1, op.stage + 1);
                self.walk(
                    launcher,
                    work,
                    Cut { instructions, first_stage, stages: 1, part: 0, parts: 1 },
                )
            }
        }
    }

    /// Launches the program kernel.
    unsafe fn walk(&self, launcher: &mut Launcher, work: &Work, cut: Cut) -> Result<u32, Error> {
        let (plan, memory, size) =
            (work.plan, launcher.addresses.memory, size_of::<Instruction>() as u64);
        let (run, blocks) =
            (cut.instructions, self.useful_blocks.min(launcher.max_blocks(&self.program)));
        let of_run = |all: Region, size| all.part(run.start as u64 * size, run.len() as u64 * size);
        let clocks = of_run(plan.clocks, profile::INSTRUCTION_BYTES).span(memory);
        let params = kernel::Params {
            instructions: of_run(plan.instructions, size).span(memory),
            barrier: plan.barrier.span(memory),
            clocks: if self.is_profiled(launcher) { clocks } else { Span::EMPTY },
            team: Team { first: cut.part * blocks, count: cut.parts * blocks },
            first_stage: cut.first_stage,
            patience: self.patience,
            shared_len: plan.shared_len,
            blocks_are_free: launcher.is_gpu() && cut.parts == 1,
            vigil: Vigil::NONE,
            bases: work.bases,
            batch: launcher.batch,
        };
        let grid = Grid {
            blocks,
            warps: MAX_WARPS,
            shared_bytes: 4 * (kernel::Program::SHARED_LEN + plan.shared_len),
            start: if cut.stages > 1 { Start::Together } else { Start::InOrder },
        };
        // SAFETY: as in `launch`.
        unsafe { launcher.walk(&self.program, grid, &params).map(|()| blocks) }
    }
}
