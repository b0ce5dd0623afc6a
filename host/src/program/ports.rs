//! A program's inputs and outputs.

use core::ops::Range;

use deltastep_gpu::program::{BASES, MAX_PORTS};
use deltastep_gpu::simt;

use super::link::{MEMORY, PORTS};
use super::node::{Content, Node, Role};
use crate::executor::{Places, Plan, Region};
use crate::{Dtype, Tensor, bytes};

/// What a call has for an input.
#[derive(Clone, Copy)]
pub(crate) enum Input<'i> {
    Given(Tensor<'i>),
    /// Writes all rows, for an input of f32 or indices.
    Filled(&'i dyn Fn(&mut [[u8; 4]])),
}

impl Input<'_> {
    /// Only these bytes, which are whole rows.
    pub fn part(self, range: Range<usize>) -> Self {
        match self {
            Self::Given(all) => Self::Given(Tensor { bytes: bytes::part(all.bytes, range), ..all }),
            filled @ Self::Filled(_) => filled,
        }
    }

    /// A given tensor has been checked.
    pub fn write(self, to: &mut [u8]) {
        match self {
            Self::Given(tensor) => bytes::copy(to, tensor.bytes),
            Self::Filled(fill) => fill(to.as_chunks_mut().0),
        }
    }
}

impl<'i> From<Tensor<'i>> for Input<'i> {
    fn from(tensor: Tensor<'i>) -> Self {
        Self::Given(tensor)
    }
}

/// One input or output.
#[derive(Clone, Copy)]
pub(super) struct Port {
    pub name: &'static str,
    pub width: usize,
    pub dtype: Dtype,
    /// Its place among a launch's bases.
    base: usize,
    is_per_slot: bool,
    is_output: bool,
    is_in_pieces: bool,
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

    /// Makes `rows` its base.
    pub fn bind(&self, bases: &mut [simt::Tensor; BASES], rows: simt::Tensor) {
        bases.get_mut(self.base).into_iter().for_each(|base| *base = rows);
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
                is_in_pieces: rows.scope.has_pieces(),
            })
        });
        Self(ports.take(MAX_PORTS).collect())
    }

    /// Those that the pieces of a prefill have.
    pub fn of_pieces(&self) -> Self {
        let mut own = heapless::Vec::new();
        for &port in self.0.iter().filter(|port| port.is_in_pieces) {
            // There is room for all.
            let _ = own.push(port);
        }
        Self(own)
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Port> {
        self.0.iter().filter(|port| !port.is_output)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Port> {
        self.0.iter().filter(|port| port.is_output)
    }

    /// Where they lie in the mailbox.
    pub fn places(&self, plan: &Plan, extent: Extent) -> Places {
        let share = |port: &Port| {
            (port.name, port.dtype, port.rows(Extent { sequences: 1, ..extent }) * port.width)
        };
        Places::new(plan, extent.sequences, self.inputs().map(share), self.outputs().map(share))
    }
}

/// The bases of a launch, with only that of the device memory at `memory` filled in.
pub(super) fn bases(plan: &Plan, memory: u64) -> [simt::Tensor; BASES] {
    let mut bases = [simt::Tensor::EMPTY; BASES];
    bases[MEMORY].bytes = Region::first(plan.caches.end()).span(memory);
    bases
}
