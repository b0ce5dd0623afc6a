//! Programs: a list of ops that costs one launch.
//!
//! - `builder`, `draft` and `ops` record and check a program as `node`s, and place its barriers.
//! - `footprint` shares out the scratch memory, and sizes everything.
//! - `weights` loads what the program was declared with, and `link` makes its instructions.
//! - `kernels` launches them, whole or in `cuts`, over the `ports` of the `calls`.
//! - `prefill` launches them one by one, for many tokens.
//! - `profile` reads what their clocks have noted.

mod builder;
mod cache;
mod calls;
mod cuts;
mod draft;
mod fault;
mod footprint;
#[cfg(feature = "cuda")]
mod gpu;
mod handles;
#[allow(unsafe_code)]
mod kernels;
mod link;
mod node;
mod ops;
mod ports;
mod prefill;
mod profile;
mod state;
#[cfg(test)]
mod tests;
mod weights;

use core::fmt;

pub use builder::Builder;
use deltastep_gpu::program::Instruction;
pub use fault::Fault;
pub use handles::{Buffer, Cache, Indices, Matrix, State, StepWeights, Taps, Vector};
pub use node::Node;
pub(crate) use node::Scope;
pub use ops::*;
pub use profile::{BlockTimes, OpProfile};
pub use weights::{Format, GateUp, Loader, MatrixData, MatrixShape};

use crate::arena::Kept;
use crate::control::{Stepper, common_calls};
use crate::executor::{Executor, Region, saturate};
use crate::prefill::PieceKernels;
use crate::state::Parts;
use crate::{CacheShape, Device, Error, Identity, Memory, Origin, StateShape};
use footprint::ProgramPlan;
use kernels::Kernels;
pub(crate) use ports::Input;
use ports::Ports;
pub(crate) use weights::Joined;

/// Ops that run as one launch, with their weights and the states of each slot.
///
/// A [`Builder`] describes it. All of a slot's states commit together or not at all, once for however
/// many tokens a call takes.
///
/// Every call that reaches a GPU can also fail with [`Error::Driver`], [`Error::Timeout`] or
/// [`Error::Busy`].
pub struct Program<'a> {
    executor: Executor<'a>,
    /// In the executor's arena.
    nodes: Kept<Node>,
    plan: ProgramPlan,
    ports: Ports,
    kernels: Kernels,
    /// If the capacity has room for a prefill.
    pieces: Option<PieceKernels>,
}

impl<'a> Program<'a> {
    /// The lowest limit on a launch. Starting an op counts as half of it.
    pub const MIN_LAUNCH_BYTES: u64 = 64 << 10;

    /// Does all set-up: takes the memory, loads the kernels, has `load` supply every weight, and runs
    /// a step that it throws away, so that the first real one is no slower than the rest.
    ///
    /// `memory` has at least the size that [`Builder::footprint`] gives.
    ///
    /// # Errors
    ///
    /// Those of [`Builder::try_footprint`] and of `load`; [`Error::NotLoaded`];
    /// [`Error::ArenaTooSmall`]; and on a GPU [`Error::OutOfMemory`] or [`Error::PtxTooNew`]. Whatever
    /// had been taken is given back.
    #[allow(unsafe_code)]
    pub fn new(
        device: &'a Device,
        memory: impl Into<Memory<'a>>,
        builder: &mut Builder<'_>,
        load: impl FnOnce(&mut Loader<'_, '_>) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let plan = builder.plan()?;
        let mut executor = Executor::new(device, memory.into(), plan.plan)?;
        // SAFETY: the nodes live in one struct with the executor, and are not used when it is dropped.
        let mut nodes = unsafe { executor.arena.keep(builder.used()) };
        link::weigh(&mut nodes, &plan.plan);
        let kernels = Kernels::load(&executor, &nodes, &plan)?;
        let pieces = prefill::load(&executor, &nodes, &plan)?;
        executor.clear(Region::first(plan.plan.extra.end()))?;
        Loader::run(&mut executor, &mut nodes, load)?;

        let ports = Ports::new(&nodes);
        let mut program = Self { executor, ports, nodes, plan, kernels, pieces };
        program.write_instructions()?;
        program.rehearse()?;
        Ok(program)
    }

    /// The slots that met a bad value or a full cache in the last step from host slices, in the order of its batch.
    pub fn failed_slots(&self) -> impl Iterator<Item = usize> {
        self.executor.flight.failed_slots()
    }

    /// The barriers between its ops, each of which costs about a microsecond on a GPU.
    pub fn barriers(&self) -> usize {
        link::stages(&self.nodes).count() - 1
    }

    /// Sets how often a block looks whether the others have reached a barrier, before it gives up and
    /// the step ends with [`Error::Stalled`]. A look takes about half a microsecond. It starts at 2²⁴.
    pub fn set_barrier_limit(&mut self, looks: u32) {
        self.kernels.patience = looks;
        self.executor.outdate_launches();
    }

    /// Cuts each later step into launches that move about `limit` bytes at most, or with `None` makes
    /// it one launch again. Between two of them, work of a higher [priority](Self::set_priority) can
    /// have the SMs. No bit of any result changes, and the step still commits whole or not at all.
    ///
    /// A launch takes about its bytes over the memory's bandwidth. They are counted for a full batch,
    /// and caches that are half full. No launch is less than one task of an op, such as 16 rows of a
    /// matrix or one head.
    ///
    /// It does not cut the pieces of a prefill: give that a [limit](crate::Prefill::with_limit).
    ///
    /// This is set-up: it may load a module.
    ///
    /// # Errors
    ///
    /// [`Error::Shape`] below [`Self::MIN_LAUNCH_BYTES`], or [`Error::Unsupported`] in the resident
    /// mode, with the profiler on or with a backward op.
    pub fn set_launch_limit(&mut self, limit: Option<u64>) -> Result<(), Error> {
        const WHAT: &str = "a limit on launches";
        if let Some(bytes) = limit {
            let min = Self::MIN_LAUNCH_BYTES as usize;
            Error::check_range("the limit on a launch's bytes", saturate(bytes), min, usize::MAX)?;
            if self.executor.is_resident() {
                return Err(Error::Unsupported { what: WHAT, why: "the program is resident" });
            } else if self.kernels.profiles {
                return Err(Error::Unsupported { what: WHAT, why: "the profiler is on" });
            }
            self.kernels.program_for(WHAT, &self.executor, &self.plan)?;
        }
        self.kernels.limit_bytes = limit;
        Ok(())
    }

    /// Starts a flight recorder for a slot, in the place of any other. It keeps the inputs and a digest
    /// of the outputs of each step from host slices, whatever else happens to the slot, and two
    /// snapshots, in a ring that overwrites all of `memory`.
    ///
    /// `memory` has at least [`Footprint::recording_bytes`](crate::Footprint::recording_bytes) for one
    /// step.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] without [`Capacity::with_recorder`](crate::Capacity::with_recorder),
    /// [`Error::BufferTooSmall`], or [`Error::SlotOutOfRange`].
    pub fn record(&mut self, slot: usize, memory: impl Into<Memory<'a>>) -> Result<(), Error> {
        self.executor.record(Parts::Of(&self.nodes), &Origin::Program, slot, memory.into())
    }

    common_calls!();

    /// Keeps the arena of `front`, which its own memory was split off, lent out while it lives.
    pub(crate) fn hold(&mut self, front: Memory<'a>) {
        self.executor.arena.hold(front);
    }

    /// What a model's snapshots and recordings belong to is its image.
    pub(crate) fn set_identity(&mut self, identity: Identity) {
        self.executor.identity = identity;
    }

    fn write_instructions(&mut self) -> Result<(), Error> {
        let list =
            link::instructions(&self.nodes, &self.plan).map(|it| (it, size_of::<Instruction>()));
        self.executor.write_run(self.plan.instructions.offset, list, store_instruction)
    }
}

/// Writes it to bytes of its size, which only kernels read.
#[allow(unsafe_code)]
pub(crate) fn store_instruction(instruction: Instruction, bytes: &mut [u8]) {
    if bytes.len() == size_of::<Instruction>() {
        // SAFETY: there is room.
        unsafe { bytes.as_mut_ptr().cast::<Instruction>().write_unaligned(instruction) }
    }
}

impl fmt::Debug for Program<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ops, capacity) = (link::ops(&self.nodes).count(), self.plan.plan.capacity);
        f.debug_struct("Program")
            .field("ops", &ops)
            .field("capacity", &capacity)
            .finish_non_exhaustive()
    }
}
