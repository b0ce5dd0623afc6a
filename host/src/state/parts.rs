//! The states and caches of a slot, in the order of their declaration.

use super::{CacheShape, StateShape};
use crate::Node;
use crate::executor::Region;

#[derive(Clone, Copy)]
pub(crate) enum Parts<'n> {
    /// That of a step by itself, which fills a bank.
    One(StateShape),
    Of(&'n [Node]),
}

#[derive(Clone, Copy)]
pub(crate) enum Part {
    State {
        shape: StateShape,
        in_bank: Region,
    },
    Cache {
        shape: CacheShape,
        /// Where the entries of all slots start among the caches.
        offset: u64,
        /// The word that has its length.
        in_bank: Region,
    },
}

impl<'n> Parts<'n> {
    /// The first part at `position` or later, and the position after it.
    pub fn from(self, position: usize) -> Option<(Part, usize)> {
        match self {
            Self::One(shape) => {
                let in_bank = Region::first(4 * shape.stored_len());
                (position == 0).then_some((Part::State { shape, in_bank }, 1))
            }
            Self::Of(nodes) => {
                (position..nodes.len()).find_map(|at| Some((Node::part(nodes, at)?, at + 1)))
            }
        }
    }

    pub fn iter(self) -> impl Iterator<Item = Part> + 'n {
        core::iter::successors(self.from(0), move |&(_, next)| self.from(next))
            .map(|(part, _)| part)
    }

    /// The positions that it has room for.
    pub fn smallest_cache(self) -> Option<usize> {
        let capacity =
            |part| if let Part::Cache { shape, .. } = part { Some(shape.capacity()) } else { None };
        self.iter().filter_map(capacity).min()
    }
}

impl Part {
    /// Each of its heads, for a cache, lies in a run of device memory of its own.
    pub const fn runs(&self) -> usize {
        if let Self::Cache { shape, .. } = self { shape.kv_heads } else { 1 }
    }

    /// One of those in a slot with this `bank`, if a cache has so many `positions`.
    pub const fn run(
        &self,
        caches: Region,
        slot: usize,
        bank: Region,
        run: usize,
        positions: u32,
    ) -> Region {
        match *self {
            Self::State { in_bank, .. } => bank.part(in_bank.offset, in_bank.bytes),
            Self::Cache { shape, offset, .. } => {
                let head = (slot * shape.kv_heads + run) as u64 * shape.capacity() as u64;
                let entry_bytes = shape.stored_entry_len() as u64 * self.element_bytes() as u64;
                caches.part(offset + head * entry_bytes, positions as u64 * entry_bytes)
            }
        }
    }

    pub const fn element_bytes(&self) -> usize {
        if let Self::Cache { shape, .. } = self { shape.dtype().bytes() } else { 4 }
    }

    /// Its size without padding.
    pub const fn plain_bytes(&self, positions: u32) -> u64 {
        let len = match self {
            Self::State { shape, .. } => shape.len() as u64,
            Self::Cache { shape, .. } => positions as u64 * shape.entry_len() as u64,
        };
        len * self.element_bytes() as u64
    }
}
