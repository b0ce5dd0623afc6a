//! Programs: a list of ops that costs one launch.
//!
//! - `builder`, `draft` and `ops` record and check a program as `node`s, and place its barriers.
//! - `footprint` shares out the scratch memory, and sizes everything.
//! - `weights` loads what the program was declared with, and `link` makes its instructions.
//! - `kernels` launches them, over the `ports` of a call.

mod builder;
mod cache;
mod cache_shape;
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
mod state;
mod state_shape;
#[cfg(test)]
mod tests;
mod weights;

use core::fmt;

pub use builder::Builder;
pub use cache_shape::CacheShape;
use deltastep_gpu::program::Instruction;
pub use fault::Fault;
pub use handles::{Buffer, Cache, Indices, Matrix, State, StepWeights, Taps, Vector};
pub use node::Node;
pub use ops::*;
pub use state_shape::StateShape;
pub use weights::{Format, GateUp, Loader, MatrixData, MatrixShape};

use crate::arena::Kept;
use crate::executor::{ALIGN, Exchange, Executor, Region};
use crate::{Device, Error, Memory, Tensor, TensorMut, Threads};
use footprint::ProgramPlan;
use kernels::{Kernels, Work};
use ports::{Extent, Ports, places};
pub(crate) use ports::{Input, Output};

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
    /// What cut a step of several launches short, until the ledgers have been settled.
    interruption: Option<Error>,
}

impl<'a> Program<'a> {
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
        let kernels = Kernels::load(&executor, &nodes, &plan)?;
        executor.clear(Region::first(plan.plan.extra.end()))?;
        Loader::run(&mut executor, &mut nodes, load)?;

        let ports = Ports::new(&nodes);
        let mut program = Self { executor, ports, nodes, plan, kernels, interruption: None };
        program.write_instructions()?;
        program.launch(&[0], 1, false)?;
        program.reset(0)?;
        Ok(program)
    }

    /// Steps one slot by one token, and waits for the outputs.
    ///
    /// # Errors
    ///
    /// As for [`Self::step_batch`].
    pub fn step(
        &mut self,
        slot: usize,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<(), Error> {
        self.step_batch(&[slot], 1, inputs, outputs)
    }

    /// Steps each of `slots` by `tokens` tokens, and waits for the outputs. The tensors come in the
    /// order and the types of their declaration, each `[slots, tokens, width]`.
    ///
    /// # Errors
    ///
    /// - [`Error::BatchTooLarge`], [`Error::SlotOutOfRange`], [`Error::SlotRepeated`],
    ///   [`Error::Shape`] for the tokens, [`Error::Dtype`] or [`Error::Length`]: nothing has run.
    /// - [`Error::NonFinite`]: an op met a NaN, an infinity, an overflow or an index out of range.
    ///   [`Self::failed_slots`] lists the slots. They keep all their states, and their outputs are not
    ///   written. The others have stepped.
    /// - [`Error::CacheFull`]: likewise, if the first of them has no room in a cache.
    /// - [`Error::Stalled`]: no slot has stepped, and no output is written.
    pub fn step_batch(
        &mut self,
        slots: &[usize],
        tokens: usize,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<(), Error> {
        self.round_trip(slots, tokens, inputs, outputs, false)
    }

    /// The slots that met a bad value or a full cache in the last step from host slices, in the order of its batch.
    pub fn failed_slots(&self) -> impl Iterator<Item = usize> {
        self.executor.failed_slots()
    }

    /// The barriers between its ops, each of which costs about a microsecond on a GPU.
    pub fn barriers(&self) -> usize {
        link::stages(&self.nodes).count() - 1
    }

    /// Confines later steps to `limit` SMs, or with `None` lets them use all. No bit of any result
    /// changes. On the CPU it confines nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Shape`] if `limit` is 0 or more than the GPU has.
    pub fn set_sm_limit(&mut self, limit: Option<usize>) -> Result<(), Error> {
        self.executor.set_sm_limit(limit)
    }

    /// Shares later steps on the CPU among `threads`, or with `None` keeps them on the calling
    /// thread. No more work at once than [`Capacity::with_threads`](crate::Capacity::with_threads)
    /// made room for. No bit of any result changes, and a GPU does not use them.
    pub fn set_threads(&mut self, threads: Option<&'a dyn Threads>) {
        *self.executor.threads = threads;
    }

    /// Sets how often a block looks whether the others have reached a barrier, before it gives up and
    /// the step ends with [`Error::Stalled`]. A look takes about half a microsecond. It starts at 2²⁴.
    pub fn set_barrier_limit(&mut self, looks: u32) {
        self.kernels.patience = looks;
    }

    /// Keeps the arena of `front`, which its own memory was split off, lent out while it lives.
    pub(crate) fn hold(&mut self, front: Memory<'a>) {
        self.executor.arena.hold(front);
    }

    /// For a call that may be refused before it gets here: no slot has failed in it.
    pub(crate) fn forget_failures(&mut self) {
        // An empty batch is always accepted.
        let _ = self.executor.begin(&[]);
    }

    #[allow(unsafe_code)]
    fn write_instructions(&mut self) -> Result<(), Error> {
        let list =
            link::instructions(&self.nodes, &self.plan).map(|it| (it, size_of::<Instruction>()));
        self.executor.write_run(self.plan.instructions.offset, list, |instruction, bytes| {
            // SAFETY: the piece has the size of an instruction, and only kernels read it.
            unsafe { bytes.as_mut_ptr().cast::<Instruction>().write_unaligned(instruction) }
        })
    }

    fn extent(&self, slots: &[usize], tokens: usize) -> Result<Extent, Error> {
        Error::check_range("the number of tokens", tokens, 0, self.plan.plan.capacity.tokens)?;
        Ok(Extent { sequences: slots.len(), tokens })
    }

    /// Copies the inputs into the mailbox, runs the step, and copies the sound rows out.
    pub(crate) fn round_trip<'i>(
        &mut self,
        slots: &[usize],
        tokens: usize,
        inputs: &[impl Into<Input<'i>> + Copy],
        outputs: &mut [impl Output],
        timed: bool,
    ) -> Result<(), Error> {
        self.executor.begin(slots)?;
        let (extent, plan) = (self.extent(slots, tokens)?, self.plan.plan);
        self.ports.check_counts(inputs.len(), outputs.len())?;
        for (port, &input) in self.ports.inputs().zip(inputs) {
            if let Input::Given(input) = input.into() {
                port.check(extent, input.dtype, input.len())?;
            }
        }
        for (port, output) in self.ports.outputs().zip(&mut *outputs) {
            output.tensor().map_or(Ok(()), |it| port.check(extent, it.dtype, it.len()))?;
        }
        if slots.is_empty() || tokens == 0 {
            // A sum over no tokens is zero, and no other output has an element.
            outputs.iter_mut().filter_map(Output::tensor).for_each(|output| output.bytes.fill(0));
            return Ok(());
        }

        self.settle()?;
        let mailbox = self.executor.mailbox()?;
        for ((_, place), &input) in places(self.ports.inputs(), plan.inputs, extent).zip(inputs) {
            input.into().write(&mut mailbox[place.range()]);
        }
        self.launch(slots, tokens, timed).inspect_err(|error| self.note(error))?;
        if self.executor.has_failed(plan.capacity.batch)? {
            return Err(Error::Stalled);
        }
        for ((_, place), output) in places(self.ports.outputs(), plan.output, extent).zip(outputs) {
            if let Some(output) = output.tensor() {
                self.executor.copy_sound_rows(slots.len(), place, output.bytes)?;
            }
        }
        self.executor.verdict(slots).or_else(|error| Err(self.explain(error)?))
    }

    /// Op by op, the driver may refuse a launch after an earlier one has failed a slot.
    fn note(&mut self, error: &Error) {
        if matches!(error, Error::Driver { .. })
            && link::ops(&self.nodes).nth(1).is_some()
            && !self.kernels.is_one_launch
        {
            self.interruption = Some(*error);
        }
    }

    /// Keeps such a failure from falling on the slot's next step.
    fn settle(&mut self) -> Result<(), Error> {
        if self.interruption.is_some() {
            self.executor.settle_ledgers()?;
            self.interruption = None;
        }
        Ok(())
    }

    /// Runs a step over what the mailbox holds, and waits for it.
    #[allow(unsafe_code)]
    fn launch(&mut self, slots: &[usize], tokens: usize, timed: bool) -> Result<(), Error> {
        let (extent, plan) = (Extent { sequences: slots.len(), tokens }, &self.plan.plan);
        let inputs = || places(self.ports.inputs(), plan.inputs, extent);
        let outputs = || places(self.ports.outputs(), plan.output, extent);
        let last_input = inputs().last().map_or(plan.inputs.part(0, 0), |(_, place)| place);
        let last_output = outputs().last().map_or(plan.failures, |(_, place)| place);
        let exchange = Exchange::new(plan, last_input, last_output, timed);

        let transfers = false;
        #[cfg(feature = "cuda")]
        let transfers = self
            .executor
            .gpu()
            .map_or(transfers, |gpu| gpu.maps_memory && self.kernels.is_one_launch);
        self.executor.run(exchange, slots, tokens, |launcher| {
            let at = launcher.addresses;
            let mut bases = ports::bases(plan, at.memory);
            let all_inputs = plan.inputs.part(0, exchange.inputs.bytes.next_multiple_of(ALIGN));
            bases[link::MAILBOX].bytes = all_inputs.span(at.mailbox);
            for (port, place) in inputs() {
                let copy = self.plan.inbox.part(place.offset - plan.inputs.offset, place.bytes);
                bases[port.base] = if transfers {
                    port.view(copy, at.memory)
                } else {
                    port.view(place, at.mailbox)
                };
            }
            for (port, place) in outputs() {
                bases[port.base] = port.view(place, at.mailbox);
            }
            let work = Work { nodes: &self.nodes, plan: &self.plan, bases, transfers };
            // SAFETY: all bases are pieces of the plan, with room for these rows.
            unsafe { self.kernels.launch(launcher, &work) }
        })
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
