//! Steps, as one or more launches on either device.

use core::ffi::CStr;

use deltastep_gpu::delta::MAX_BATCH;
use deltastep_gpu::op::Batch;
use deltastep_gpu::ptx::Module;
use deltastep_gpu::report::Report;
use deltastep_gpu::simt::Kernel;

use super::cpu::{self, CpuArena, CpuLauncher};
use super::{Executor, Plan, Region, plan};
use crate::Error;
#[cfg(feature = "cuda")]
use crate::{Stream, cuda::GpuLauncher};

/// Where the allocations start, as a kernel addresses them.
#[derive(Clone, Copy)]
pub(crate) struct Addresses {
    pub memory: u64,
    pub mailbox: u64,
}

/// What passes through the mailbox in one step.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "the CPU needs no copies"))]
pub(crate) struct Exchange {
    /// What the kernels read there.
    pub inputs: Region,
    /// What they write there.
    pub results: Region,
    /// Whether to time the step on the device.
    pub timed: bool,
}

impl Exchange {
    pub fn new(plan: &Plan, last_input: Region, last_output: Region, timed: bool) -> Self {
        let inputs = plan.inputs.part(0, last_input.end() - plan.inputs.offset);
        Self { inputs, results: Region::first(last_output.end()), timed }
    }
}

/// An entry point to look for, and the largest blocks that will run it.
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "the CPU calls kernels directly"))]
pub(crate) struct EntryPoint {
    pub module: &'static Module,
    pub name: &'static CStr,
    pub warps: u32,
    pub shared_bytes: u32,
    /// The most that any user of the entry point asks for.
    pub max_shared_bytes: u32,
}

/// An entry point that is ready to launch.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "the CPU calls kernels directly"))]
pub(crate) struct Function {
    pub handle: usize,
    /// Blocks that the whole GPU runs at once, or that one thread of the CPU gets.
    pub resident_blocks: u32,
    pub can_start_early: bool,
    /// Of its image. `None` on the CPU.
    pub architecture: Option<u32>,
}

impl Function {
    pub const ON_CPU: Self = Self {
        handle: 0,
        resident_blocks: cpu::BLOCKS_PER_THREAD,
        can_start_early: false,
        architecture: None,
    };
}

/// The blocks of one launch.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub blocks: u32,
    pub warps: u32,
    pub shared_bytes: u32,
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "blocks run in turn on the CPU"))]
    pub start: Start,
}

/// When blocks start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    /// After the launch ahead, and as SMs are free.
    InOrder,
    /// Where the function can, while the launch ahead still runs.
    Early,
    /// All at once, so that they can wait for each other.
    Together,
}

/// What the launches of one step go through.
pub(crate) struct Launcher<'l> {
    pub addresses: Addresses,
    pub batch: Batch,
    /// The SMs that the step may use.
    pub sms: u32,
    pub sm_limit: Option<u32>,
    device: Target<'l>,
}

enum Target<'l> {
    Cpu(CpuLauncher<'l>),
    #[cfg(feature = "cuda")]
    Gpu(GpuLauncher<'l>),
}

impl Launcher<'_> {
    /// The most blocks to launch. A block runs on one SM, so a limit on SMs is a limit on blocks.
    pub fn max_blocks(&self, function: &Function) -> u32 {
        let at_once = match &self.device {
            Target::Cpu(cpu) => function.resident_blocks * cpu.team.size(),
            #[cfg(feature = "cuda")]
            Target::Gpu(_) => function.resident_blocks,
        };
        self.sm_limit.unwrap_or(at_once).min(plan::MAX_BLOCKS)
    }

    /// Whether a host waits for the step, whose tensors then lie in the mailbox.
    pub fn uses_mailbox(&self) -> bool {
        self.batch.report.sequence != 0
    }

    pub fn is_gpu(&self) -> bool {
        !matches!(self.device, Target::Cpu(_))
    }

    /// When a kernel that awaits the launch ahead may start. Blocks that start early take SMs beside
    /// those of that launch, and a step from the mailbox has none ahead.
    pub fn earliest_start(&self) -> Start {
        if self.uses_mailbox() || self.sm_limit.is_some() { Start::InOrder } else { Start::Early }
    }

    /// # Safety
    ///
    /// `function` is `kernel`. Every view in `params` is a piece of the plan, or else stays valid
    /// until the launch has run.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub unsafe fn launch<K: Kernel<Params: Sync> + Sync>(
        &mut self,
        kernel: &K,
        function: &Function,
        grid: Grid,
        params: &K::Params,
    ) -> Result<(), Error> {
        // SAFETY: the caller's contract.
        unsafe {
            match &mut self.device {
                Target::Cpu(cpu) => cpu.launch(kernel, grid, params),
                #[cfg(feature = "cuda")]
                Target::Gpu(gpu) => {
                    gpu.launch(function, grid, core::ptr::from_ref(params).cast())?
                }
            }
        }
        Ok(())
    }
}

impl Executor<'_> {
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn function(&self, entry: &EntryPoint) -> Result<Function, Error> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.gpu() {
            return gpu.function(entry);
        }
        Ok(Function::ON_CPU)
    }

    fn sms(&self) -> u32 {
        let all = cpu::BLOCKS_PER_THREAD;
        #[cfg(feature = "cuda")]
        let all = self.gpu().map_or(all, |gpu| gpu.info.sm_count as u32);
        self.sm_limit.unwrap_or(all)
    }

    /// Has `launch` start a step of a checked batch through the mailbox, and waits for it. `launch`
    /// gives the number of blocks in its last launch.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn run(
        &mut self,
        exchange: Exchange,
        slots: &[usize],
        tokens: usize,
        launch: impl FnOnce(&mut Launcher<'_>) -> Result<u32, Error>,
    ) -> Result<(), Error> {
        self.sequence += 1;
        let (plan, sequence, sms, sm_limit) =
            (&self.plan, self.sequence, self.sms(), self.sm_limit);
        let start = |addresses: Addresses, device: Target<'_>| {
            let batch =
                batch(plan, addresses, slots, tokens, plan.report(addresses.mailbox, sequence));
            launch(&mut Launcher { addresses, batch, sms, sm_limit, device })
        };
        #[cfg(feature = "cuda")]
        if let Some(session) = &mut self.session {
            let addresses = session.addresses();
            return session.run(exchange, sequence, |gpu| start(addresses, Target::Gpu(gpu)));
        }
        let (addresses, cpu) =
            CpuArena::new(&mut self.arena, plan).launcher(*self.threads, sequence);
        start(addresses, Target::Cpu(cpu)).map(drop)
    }

    /// Has `launch` put a step of a checked batch on the caller's stream.
    #[cfg(feature = "cuda")]
    pub fn enqueue(
        &mut self,
        stream: Stream<'_>,
        slots: &[usize],
        tokens: usize,
        launch: impl FnOnce(&mut Launcher<'_>) -> Result<u32, Error>,
    ) -> Result<(), Error> {
        let sms = self.sms();
        let session = self.session.as_mut().ok_or(Error::NeedsGpu)?;
        let (addresses, sm_limit) = (session.addresses(), self.sm_limit);
        let batch = batch(&self.plan, addresses, slots, tokens, Report::NONE);
        session.enqueue(stream, |gpu| {
            launch(&mut Launcher { addresses, batch, sms, sm_limit, device: Target::Gpu(gpu) })
        })
    }
}

fn batch(plan: &Plan, at: Addresses, slots: &[usize], tokens: usize, report: Report) -> Batch {
    let mut batch = Batch {
        sequences: slots.len() as u32,
        tokens: tokens as u32,
        commits: true,
        ledgers: plan.ledgers.span(at.memory),
        report,
        slots: [0; MAX_BATCH],
    };
    batch.slots.iter_mut().zip(slots).for_each(|(entry, &slot)| *entry = slot as u16);
    batch
}
