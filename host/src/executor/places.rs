//! Where the inputs and outputs of one step lie in the mailbox.

use deltastep_gpu::program::MAX_PORTS;

use super::{Exchange, Plan, Region};
use crate::{Dtype, Error, TensorMut};

/// One input or output, with an equal share for each sequence.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub name: &'static str,
    pub dtype: Dtype,
    pub region: Region,
    /// One sequence's part of it.
    pub share_bytes: u64,
}

impl Place {
    pub fn share(&self, sequence: usize) -> Region {
        self.region.nth(sequence, self.share_bytes)
    }

    /// Checks a host tensor of `len` elements.
    pub fn check(&self, dtype: Dtype, len: usize) -> Result<(), Error> {
        Error::check_dtype(self.name, self.dtype, dtype)?;
        Error::check_length(self.name, self.region.bytes as usize / self.dtype.bytes(), len)
    }
}

/// What a call has for an output: a tensor, or none if it does not want it.
pub(crate) trait Output: Sized {
    fn tensor(&mut self) -> Option<TensorMut<'_>>;

    /// For a step without tokens. A sum over none is zero, and no other output has an element.
    fn zero(outputs: &mut [Self]) {
        outputs.iter_mut().filter_map(Self::tensor).for_each(|output| output.bytes.fill(0));
    }
}

impl Output for TensorMut<'_> {
    fn tensor(&mut self) -> Option<TensorMut<'_>> {
        Some(TensorMut { bytes: self.bytes, dtype: self.dtype })
    }
}

impl Output for Option<TensorMut<'_>> {
    fn tensor(&mut self) -> Option<TensorMut<'_>> {
        self.as_mut()?.tensor()
    }
}

/// The inputs and then the outputs. Those of a kind are close together, so that one copy takes all.
#[derive(Clone, Default)]
pub(crate) struct Places {
    all: heapless::Vec<Place, MAX_PORTS>,
    inputs: usize,
}

impl Places {
    /// Each of `inputs` and `outputs` has a name, a type, and its elements for one sequence. They fit
    /// the plan.
    pub fn new(
        plan: &Plan,
        sequences: usize,
        inputs: impl Iterator<Item = (&'static str, Dtype, usize)>,
        outputs: impl Iterator<Item = (&'static str, Dtype, usize)>,
    ) -> Self {
        let mut places = Self::default();
        places.extend(plan.inputs, sequences, inputs);
        places.inputs = places.all.len();
        places.extend(plan.output, sequences, outputs);
        places
    }

    pub fn inputs(&self) -> &[Place] {
        self.all.get(..self.inputs).unwrap_or_default()
    }

    pub fn outputs(&self) -> &[Place] {
        self.all.get(self.inputs..).unwrap_or_default()
    }

    /// The bytes of all inputs of one sequence.
    pub fn input_bytes(&self) -> u64 {
        self.inputs().iter().map(|place| place.share_bytes).sum()
    }

    /// Checks that a call has a fitting tensor, or none, for each output.
    pub fn check_outputs(&self, outputs: &mut [impl Output]) -> Result<(), Error> {
        Error::check_length("outputs", self.outputs().len(), outputs.len())?;
        let given = outputs.iter_mut().map(Output::tensor).zip(self.outputs());
        given.into_iter().try_for_each(|(tensor, place)| {
            tensor.map_or(Ok(()), |tensor| place.check(tensor.dtype, tensor.len()))
        })
    }

    pub fn exchange(&self, plan: &Plan, timed: bool) -> Exchange {
        let end = |places: &[Place], none| places.last().map_or(none, |place| place.region.end());
        let inputs =
            plan.inputs.part(0, end(self.inputs(), plan.inputs.offset) - plan.inputs.offset);
        Exchange { inputs, results: Region::first(end(self.outputs(), plan.failures.end())), timed }
    }

    fn extend(
        &mut self,
        area: Region,
        sequences: usize,
        ports: impl Iterator<Item = (&'static str, Dtype, usize)>,
    ) {
        let mut region = area.part(0, 0);
        for (name, dtype, len) in ports {
            let share_bytes = len as u64 * dtype.bytes() as u64;
            region = region.then(sequences as u64 * share_bytes);
            // No op has more ports than there is room for.
            let _ = self.all.push(Place { name, dtype, region, share_bytes });
        }
    }
}
