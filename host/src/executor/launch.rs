//! Steps, as one or more launches on either device.

use core::ffi::CStr;

use deltastep_gpu::delta::MAX_BATCH;
use deltastep_gpu::native::NativeKernel;
use deltastep_gpu::op::{Batch, MAX_FAST_SHARED_LEN, MAX_SHARED_LEN};
use deltastep_gpu::ops::{Entry, Image};
use deltastep_gpu::program;
use deltastep_gpu::report::Report;
use deltastep_gpu::simt::Kernel;

use super::cpu::{self, CpuArena, CpuLauncher};
use super::{Executor, Flight, Places, Plan, Region, plan};
use crate::Error;
#[cfg(feature = "cuda")]
use crate::{Stream, cuda::GpuLauncher, cuda::Standing, recording::Note};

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

/// An entry point to look for, and the largest blocks that will run it.
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "the CPU calls kernels directly"))]
pub(crate) struct EntryPoint {
    #[cfg(feature = "cuda")]
    pub module: &'static deltastep_ptx::Module,
    pub name: &'static CStr,
    pub warps: u32,
    pub shared_bytes: u32,
    /// The most that any user of the entry point asks for.
    pub max_shared_bytes: u32,
}

impl EntryPoint {
    /// The program kernel, for ops that need so many floats of shared memory.
    pub fn program(shared_len: u32) -> Self {
        let Entry { name, warps, .. } = program::Program::ENTRY;
        Self {
            #[cfg(feature = "cuda")]
            module: &deltastep_ptx::PROGRAM,
            name,
            warps,
            shared_bytes: 4 * (program::Program::SHARED_LEN + shared_len),
            max_shared_bytes: 4 * (program::Program::SHARED_LEN + MAX_SHARED_LEN),
        }
    }

    /// An op's own.
    pub fn op(entry: &Entry, shared_len: u32) -> Self {
        Self {
            #[cfg(feature = "cuda")]
            module: match entry.image {
                #[cfg(feature = "grad")]
                Image::Backward => &deltastep_ptx::GRAD,
                Image::Prefill => &deltastep_ptx::PREFILL,
                Image::Fast => &deltastep_ptx::FAST,
                _ => &deltastep_ptx::OPS,
            },
            name: entry.name,
            warps: entry.warps,
            shared_bytes: 4 * shared_len,
            max_shared_bytes: 4 * if entry.image == Image::Fast {
                MAX_FAST_SHARED_LEN
            } else {
                MAX_SHARED_LEN
            },
        }
    }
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
    on_cpu: Option<cpu::Launch>,
}

impl Function {
    /// In the place of one that is not needed.
    pub const NONE: Self = Self::on_gpu(0, cpu::BLOCKS_PER_THREAD, false, None);

    pub const fn on_gpu(
        handle: usize,
        resident_blocks: u32,
        can_start_early: bool,
        architecture: Option<u32>,
    ) -> Self {
        Self { handle, resident_blocks, can_start_early, architecture, on_cpu: None }
    }

    pub const fn is_loaded(&self) -> bool {
        self.handle != 0 || self.on_cpu.is_some()
    }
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
    /// Whether a launch has been made.
    has_launched: bool,
    device: Target<'l>,
}

enum Target<'l> {
    Cpu(CpuLauncher<'l>),
    #[cfg(feature = "cuda")]
    Gpu(GpuLauncher<'l>),
    /// The one launch of the program kernel is kept, and not made.
    #[cfg(feature = "cuda")]
    Resident(Function, &'l mut Option<Standing>),
}

impl Launcher<'_> {
    /// The most blocks to launch. A block runs on one SM, so a limit on SMs is a limit on blocks.
    pub fn max_blocks(&self, function: &Function) -> u32 {
        let at_once = match &self.device {
            Target::Cpu(cpu) => function.resident_blocks * cpu.team.size(),
            #[cfg(feature = "cuda")]
            _ => function.resident_blocks,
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

    /// The program kernel, if the step must be one launch of it that can stay resident.
    pub fn resident(&self) -> Option<Function> {
        #[cfg(feature = "cuda")]
        if let Target::Resident(function, _) = self.device {
            return Some(function);
        }
        None
    }

    /// # Safety
    ///
    /// `function` is `kernel`. Every view in `params` is a piece of the plan, or else stays valid
    /// until the launch has run.
    pub unsafe fn launch<K: Kernel>(
        &mut self,
        kernel: &K,
        function: &Function,
        grid: Grid,
        params: &K::Params,
    ) -> Result<(), Error> {
        let (kernel, params) = (core::ptr::from_ref(kernel), core::ptr::from_ref(params));
        // SAFETY: the caller's contract.
        unsafe {
            match (&mut self.device, function.on_cpu) {
                (Target::Cpu(cpu), Some(launch)) => launch(cpu, kernel.cast(), grid, params.cast()),
                #[cfg(feature = "cuda")]
                (Target::Gpu(gpu), None) => gpu.launch(function, grid, params.cast())?,
                _ => {
                    return Err(Error::Unsupported {
                        what: "this launch",
                        why: "its kernel is not loaded",
                    });
                }
            }
        }
        self.has_launched = true;
        Ok(())
    }

    /// Launches the program kernel, or keeps it to be resident.
    ///
    /// # Safety
    ///
    /// As for [`Self::launch`].
    pub unsafe fn walk(
        &mut self,
        function: &Function,
        grid: Grid,
        params: &program::Params,
    ) -> Result<(), Error> {
        #[cfg(feature = "cuda")]
        if let Target::Resident(_, kept) = &mut self.device {
            let grid = Grid { start: Start::Together, ..grid };
            **kept = Some(Standing { function: *function, grid, params: *params });
            return Ok(());
        }
        // SAFETY: the caller's contract.
        unsafe { self.launch(&program::Program, function, grid, params) }
    }
}

impl Executor<'_> {
    /// An entry point of kernel `K`.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn function<K: NativeKernel>(&self, entry: &EntryPoint) -> Result<Function, Error> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.gpu() {
            return gpu.function(entry);
        }
        Ok(Function { on_cpu: Some(cpu::launch::<K>), ..Function::NONE })
    }

    pub fn is_gpu(&self) -> bool {
        #[cfg(feature = "cuda")]
        return self.session.is_some();
        #[cfg(not(feature = "cuda"))]
        false
    }

    fn sms(&self) -> u32 {
        let all = cpu::BLOCKS_PER_THREAD;
        #[cfg(feature = "cuda")]
        let all = self.gpu().map_or(all, |gpu| gpu.info.sm_count as u32);
        self.sm_limit.unwrap_or(all)
    }

    /// Has `launch` start the flight. The CPU also ends it.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub(super) fn start(
        &mut self,
        timed: bool,
        launch: impl FnOnce(&mut Launcher<'_>, &Places) -> Result<u32, Error>,
    ) -> Result<(), Error> {
        let (plan, sms, sm_limit, mut has_launched) =
            (&self.plan, self.sms(), self.sm_limit, false);
        let &Flight { sequence, ref slots, tokens, form, ref places, .. } = &self.flight;
        let start = |addresses: Addresses, device: Target<'_>| {
            let report = plan.report(addresses.mailbox, sequence);
            let batch = batch(plan, addresses, slots.iter().copied(), tokens, report);
            let mut launcher = Launcher { addresses, batch, sms, sm_limit, has_launched, device };
            let blocks = launch(&mut launcher, places);
            has_launched = launcher.has_launched;
            blocks
        };
        #[cfg(feature = "cuda")]
        if let Some(session) = &mut self.session {
            let addresses = session.addresses();
            let may_reside = !timed && crate::prefill::Piece::of(form).is_none();
            if let Some(function) = session.resident.function().filter(|_| may_reside) {
                if !session.resident.suits(form, slots) {
                    let keep = |kept: &mut _| start(addresses, Target::Resident(function, kept));
                    session.resident.replace(form, keep)?;
                }
                return session.ring(sequence, slots.first().copied().unwrap_or(0));
            }
            let mut will_commit = false;
            let launch = |gpu: GpuLauncher<'_>| {
                start(addresses, Target::Gpu(gpu)).inspect(|_| will_commit = true)
            };
            let started = session.start(places.exchange(plan, timed), sequence, launch);
            self.interruption = started.err().filter(|_| has_launched && !will_commit);
            // A caller who tries again would else run its tokens twice.
            self.flight.is_dropped = started.is_err() && will_commit;
            return started;
        }
        let (addresses, cpu) =
            CpuArena::new(&mut self.arena, plan).launcher(*self.threads, self.bodies, sequence);
        start(addresses, Target::Cpu(cpu)).map(drop)
    }

    /// Checks that a batch can be enqueued, and gives the address of the device memory. Mending
    /// needs copies, which have no place in a capture.
    #[cfg(feature = "cuda")]
    pub fn begin_enqueue(&mut self, slots: &[usize]) -> Result<u64, Error> {
        self.interruption.map_or(Ok(()), Err)?;
        self.check_batch(slots)?;
        Ok(self.session.as_ref().ok_or(Error::NeedsGpu)?.addresses().memory)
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
        self.settle()?;
        for &slot in slots {
            self.supersede(slot);
            // Its inputs never pass the host.
            self.note(slot, Note::Replaced);
        }
        let (sms, mut has_launched) = (self.sms(), false);
        let session = self.session.as_mut().ok_or(Error::NeedsGpu)?;
        let (addresses, sm_limit) = (session.addresses(), self.sm_limit);
        let slots = slots.iter().map(|&slot| slot as u16);
        let batch = batch(&self.plan, addresses, slots, tokens, Report::NONE);
        let enqueued = session.enqueue(stream, |gpu| {
            let device = Target::Gpu(gpu);
            let mut launcher = Launcher { addresses, batch, sms, sm_limit, has_launched, device };
            launch(&mut launcher).inspect_err(|_| has_launched = launcher.has_launched)
        });
        self.interruption = enqueued.err().filter(|_| has_launched);
        enqueued
    }
}

fn batch(
    plan: &Plan,
    at: Addresses,
    slots: impl ExactSizeIterator<Item = u16>,
    tokens: usize,
    report: Report,
) -> Batch {
    let mut batch = Batch {
        sequences: slots.len() as u32,
        tokens: tokens as u32,
        commits: true,
        ledgers: plan.ledgers.span(at.memory),
        report,
        slots: [0; MAX_BATCH],
    };
    batch.slots.iter_mut().zip(slots).for_each(|(entry, slot)| *entry = slot);
    batch
}
