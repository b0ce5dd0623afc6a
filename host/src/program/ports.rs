//! A program's inputs and outputs.

use deltastep_gpu::program::{BASES, MAX_PORTS};
use deltastep_gpu::simt;

use super::link::{MEMORY, PORTS};
use super::node::{Content, Node, Role};
use crate::executor::{Plan, Region};
use crate::{Dtype, Error, Tensor, TensorMut};

/// What a call has for an input.
#[derive(Clone, Copy)]
pub(crate) enum Input<'i> {
    Given(Tensor<'i>),
    /// Writes all rows, for an input of f32 or indices.
    Filled(&'i dyn Fn(&mut [[u8; 4]])),
}

impl Input<'_> {
    /// A given tensor has been checked.
    pub(super) fn write(self, to: &mut [u8]) {
        match self {
            Self::Given(tensor) => to.copy_from_slice(tensor.bytes),
            Self::Filled(fill) => fill(to.as_chunks_mut().0),
        }
    }
}

impl<'i> From<Tensor<'i>> for Input<'i> {
    fn from(tensor: Tensor<'i>) -> Self {
        Self::Given(tensor)
    }
}

/// What a call has for an output: a tensor, or none if it does not want it.
pub(crate) trait Output {
    fn tensor(&mut self) -> Option<TensorMut<'_>>;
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

/// One input or output.
#[derive(Clone, Copy)]
pub(super) struct Port {
    pub name: &'static str,
    pub width: usize,
    pub dtype: Dtype,
    /// Its place among a launch's bases.
    pub base: usize,
    is_per_slot: bool,
    is_output: bool,
}

/// The sequences of a step, and the tokens of each.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub sequences: usize,
    pub tokens: usize,
}

impl Port {
    pub fn rows(&self, extent: Extent) -> usize {
        extent.sequences * if self.is_per_slot { 1 } else { extent.tokens }
    }

    /// Checks a host tensor.
    pub fn check(&self, extent: Extent, dtype: Dtype, len: usize) -> Result<(), Error> {
        Error::check_dtype(self.name, self.dtype, dtype)?;
        Error::check_length(self.name, self.rows(extent) * self.width, len)
    }

    /// Its rows in `region` of the allocation at `address`.
    pub fn view(&self, region: Region, address: u64) -> simt::Tensor {
        let dtype = self.dtype.for_kernel();
        simt::Tensor { bytes: region.span(address), row_stride: self.width as u32, dtype }
    }
}

/// In the order of their declaration.
pub(super) struct Ports(heapless::Vec<Port, MAX_PORTS>);

impl Ports {
    pub fn new(nodes: &[Node]) -> Self {
        let ports = nodes.iter().filter_map(|node| {
            let Content::Buffer(rows) = node.content else { return None };
            let (Role::Input(number) | Role::Output(number)) = rows.role else { return None };
            Some(Port {
                name: node.name,
                width: rows.width as usize,
                dtype: rows.dtype,
                base: PORTS + usize::from(number),
                is_per_slot: rows.is_per_slot,
                is_output: rows.role == Role::Output(number),
            })
        });
        Self(ports.take(MAX_PORTS).collect())
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Port> {
        self.0.iter().filter(|port| !port.is_output)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Port> {
        self.0.iter().filter(|port| port.is_output)
    }

    /// Checks that a call has a tensor for each.
    pub fn check_counts(&self, inputs: usize, outputs: usize) -> Result<(), Error> {
        Error::check_length("inputs", self.inputs().count(), inputs)?;
        Error::check_length("outputs", self.outputs().count(), outputs)
    }
}

/// Where `ports` lie in an `area` of the mailbox: close together, so that one copy takes them all.
pub(super) fn places<'p>(
    ports: impl Iterator<Item = &'p Port>,
    area: Region,
    extent: Extent,
) -> impl Iterator<Item = (&'p Port, Region)> {
    ports.scan(area.part(0, 0), move |last, port| {
        *last = last.then(port.rows(extent) as u64 * (port.width * port.dtype.bytes()) as u64);
        Some((port, *last))
    })
}

/// The bases of a launch, with only that of the device memory at `memory` filled in.
pub(super) fn bases(plan: &Plan, memory: u64) -> [simt::Tensor; BASES] {
    let mut bases = [simt::Tensor::EMPTY; BASES];
    bases[MEMORY].bytes = Region::first(plan.caches.end()).span(memory);
    bases
}
