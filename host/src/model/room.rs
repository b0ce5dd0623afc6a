//! The memory that set-up needs before, and beside, the program's own.
//!
//! A builder needs nodes before it can size anything. So the front of the arena is the builder's,
//! and its size follows from a count of the records alone.

use deltastep_image::Record;

use super::build;
use super::load::{self, Load};
use crate::arena::Lent;
use crate::executor::saturate;
use crate::{Buffer, Builder, Error, Node};

/// How many of each thing set-up has room for.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Room {
    nodes: usize,
    loads: usize,
    values: usize,
    /// For weights on their way to the device.
    buffer_bytes: u64,
}

/// The lists that a build fills.
pub(super) struct Lists<'m> {
    pub nodes: Lent<'m, Node>,
    pub loads: Lent<'m, Option<Load>>,
    pub values: Lent<'m, Option<Buffer>>,
}

impl Room {
    /// With room for one more record.
    pub fn and(self, record: &Record) -> Self {
        Self {
            nodes: (self.nodes + build::most_nodes(record)).min(Builder::MAX_NODES),
            loads: self.loads + record.tensors.len(),
            values: self.values + 1,
            buffer_bytes: self.buffer_bytes.max(load::buffer_bytes(record)),
        }
    }

    /// The size of the lists.
    pub fn planning_bytes(self) -> usize {
        Lent::<Node>::bytes(self.nodes)
            + Lent::<Option<Load>>::bytes(self.loads)
            + Lent::<Option<Buffer>>::bytes(self.values)
    }

    /// The size of the lists and the buffer.
    pub fn set_up_bytes(self) -> usize {
        self.planning_bytes().saturating_add(saturate(self.buffer_bytes))
    }

    /// Cuts the lists from `bytes`, and gives what is left.
    pub fn cut(self, mut bytes: &mut [u8]) -> Result<(Lists<'_>, &mut [u8]), Error> {
        let (needed_bytes, available_bytes) = (self.planning_bytes() as u64, bytes.len() as u64);
        if available_bytes < needed_bytes {
            return Err(Error::ArenaTooSmall { needed_bytes, available_bytes });
        }
        let lists = Lists {
            nodes: Lent::cut(&mut bytes, self.nodes, Node::EMPTY),
            loads: Lent::cut(&mut bytes, self.loads, None),
            values: Lent::cut(&mut bytes, self.values, None),
        };
        Ok((lists, bytes))
    }
}
