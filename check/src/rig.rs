//! A twin's program on a device, stepped with plain floats.

use std::ops::{Deref, DerefMut};

use deltastep::{Cache, Capacity, Device, Error, Prefill, Program, State, Tensor, TensorMut};

use crate::twin::Kind;
use crate::{Handles, Id, POISON, Twin, Values};

/// How long a step may take. It leaves time for a launch under a sanitizer.
pub const TIMEOUT_US: u64 = 120_000_000;

/// The memory that a [`Rig`] borrows.
#[derive(Default)]
pub struct Room(Vec<u8>);

/// A twin's program. It derefs to the [`Program`].
pub struct Rig<'a> {
    program: Program<'a>,
    pub(crate) twin: &'a Twin,
    handles: Handles,
}

impl Twin {
    /// Sets the program up, in exactly the arena that its footprint names for this device.
    ///
    /// # Errors
    ///
    /// Those of [`Program::new`].
    pub fn start<'a>(
        &'a self,
        device: &'a Device,
        capacity: Capacity,
        room: &'a mut Room,
    ) -> Result<Rig<'a>, Error> {
        let mut nodes = Vec::new();
        let (mut builder, handles) = self.build(&mut nodes, capacity);
        let footprint = builder.try_footprint()?;
        let is_gpu = device.gpu().is_some();
        // All ones is a NaN in every type, so memory that set-up should have cleared shows.
        room.0 = vec![0xff; if is_gpu { footprint.cuda_host_bytes } else { footprint.host_bytes }];
        let mut program = Program::new(device, &mut room.0[..], &mut builder, |loader| {
            self.load(loader, &handles)
        })?;
        program.set_timeout_us(TIMEOUT_US);
        Ok(Rig { program, twin: self, handles })
    }
}

impl Rig<'_> {
    /// The way from the twin's handles to this program's.
    pub fn handles(&self) -> &Handles {
        &self.handles
    }

    /// Steps `slots` by `tokens` into poisoned outputs, and returns those as f32, whatever the
    /// outcome. Each input is `[slots, tokens, width]`, and is rounded to its type.
    pub fn attempt(
        &mut self,
        slots: &[usize],
        tokens: usize,
        inputs: &[&[f32]],
    ) -> (Result<(), Error>, Vec<Vec<f32>>) {
        self.call(slots.len(), tokens, inputs, |program, inputs, outputs| {
            program.step_batch(slots, tokens, inputs, outputs)
        })
    }

    /// The same for one call of a prefill of so many `tokens`.
    pub fn attempt_prefill(
        &mut self,
        slot: usize,
        prefill: &mut Prefill,
        tokens: usize,
        inputs: &[&[f32]],
    ) -> (Result<(), Error>, Vec<Vec<f32>>) {
        self.call(1, tokens, inputs, |program, inputs, outputs| {
            program.prefill(slot, prefill, inputs, outputs)
        })
    }

    fn call(
        &mut self,
        batch: usize,
        tokens: usize,
        inputs: &[&[f32]],
        call: impl FnOnce(&mut Program<'_>, &[Tensor<'_>], &mut [TensorMut<'_>]) -> Result<(), Error>,
    ) -> (Result<(), Error>, Vec<Vec<f32>>) {
        let (inputs, mut outputs) = self.twin.tensors(batch, tokens, inputs);
        let to_read: Vec<Tensor<'_>> = inputs.iter().map(Into::into).collect();
        let mut to_write: Vec<TensorMut<'_>> = outputs.iter_mut().map(Into::into).collect();
        let outcome = call(&mut self.program, &to_read, &mut to_write);
        (outcome, outputs.iter().map(Values::widened).collect())
    }

    /// The outputs of a step.
    ///
    /// # Errors
    ///
    /// Those of [`Program::step_batch`].
    pub fn advance(
        &mut self,
        slots: &[usize],
        tokens: usize,
        inputs: &[&[f32]],
    ) -> Result<Vec<Vec<f32>>, Error> {
        let (outcome, outputs) = self.attempt(slots, tokens, inputs);
        outcome.map(|()| outputs)
    }

    /// Reads one of a slot's states.
    ///
    /// # Errors
    ///
    /// Those of [`Program::read_state`].
    pub fn state(&mut self, slot: usize, state: Id<State>) -> Result<Vec<f32>, Error> {
        let Kind::State { len, .. } = self.twin.items[state.item].kind else {
            panic!("a handle of another twin");
        };
        let mut values = vec![POISON; len];
        self.program.read_state(slot, self.handles.get(state), &mut values)?;
        Ok(values)
    }

    /// Reads all that a slot has in a cache.
    ///
    /// # Errors
    ///
    /// Those of [`Program::read_cache`].
    pub fn cache(&mut self, slot: usize, cache: Id<Cache>) -> Result<Vec<f32>, Error> {
        let cache = self.handles.get(cache);
        let mut values = vec![POISON; self.cache_len(slot, cache)? * cache.shape().entry_len()];
        self.read_cache(slot, cache, &mut values)?;
        Ok(values)
    }

    /// Reads all states and caches.
    ///
    /// # Errors
    ///
    /// Those of [`Program::read_state`].
    pub fn states(&mut self, slot: usize) -> Result<Vec<Vec<f32>>, Error> {
        let twin = self.twin;
        let read = |item: usize| match twin.items[item].kind {
            Kind::Cache { .. } => self.cache(slot, Id::new(item)),
            _ => self.state(slot, Id::new(item)),
        };
        twin.carried().into_iter().map(read).collect()
    }

    /// Writes one state.
    ///
    /// # Errors
    ///
    /// Those of [`Program::write_state`].
    pub fn set_state(
        &mut self,
        slot: usize,
        state: Id<State>,
        values: &[f32],
    ) -> Result<(), Error> {
        self.program.write_state(slot, self.handles.get(state), values)
    }

    /// Resets a slot, and writes all of its states and caches.
    ///
    /// # Errors
    ///
    /// Those of [`Program::write_state`].
    pub fn restart(&mut self, slot: usize, states: &[Vec<f32>]) -> Result<(), Error> {
        self.program.reset(slot)?;
        let mut states = self.twin.carried().into_iter().zip(states);
        states.try_for_each(|(item, values)| match self.twin.items[item].kind {
            Kind::Cache { .. } => {
                self.program.write_cache(slot, self.handles.get(Id::new(item)), values)
            }
            _ => self.set_state(slot, Id::new(item), values),
        })
    }
}

impl Twin {
    /// `inputs` in their types, and poisoned outputs, for a step of `batch` slots by `tokens`.
    ///
    /// # Panics
    ///
    /// If the program has another number of inputs.
    pub fn tensors(
        &self,
        batch: usize,
        tokens: usize,
        inputs: &[&[f32]],
    ) -> (Vec<Values>, Vec<Values>) {
        let (ports, outputs) = (self.inputs(), self.outputs());
        assert_eq!(inputs.len(), ports.len(), "the number of inputs");
        (
            ports.iter().zip(inputs).map(|(port, it)| Values::new(it, port.dtype)).collect(),
            outputs.iter().map(|it| Values::poisoned(batch * it.len(tokens), it.dtype)).collect(),
        )
    }
}

impl<'a> Deref for Rig<'a> {
    type Target = Program<'a>;

    fn deref(&self) -> &Self::Target {
        &self.program
    }
}

impl DerefMut for Rig<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.program
    }
}
