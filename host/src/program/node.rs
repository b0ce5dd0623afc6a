//! What a builder records.

use core::fmt;

use deltastep_gpu::op::MAX_OPERANDS;
use deltastep_gpu::ops::Settings;

use super::handles::Key;
use crate::executor::Region;
use crate::state::Part;
use crate::{CacheShape, Dtype, Rope, StateShape};

/// Room for one buffer, weight, state or op of a program. A [`Builder`](crate::Builder) borrows a
/// slice of these.
#[derive(Clone, Copy)]
pub struct Node {
    pub(super) key: Key,
    pub(super) name: &'static str,
    /// Its piece of the weights, of a bank, of the caches or of the scratch memory.
    pub(super) region: Region,
    pub(super) content: Content,
}

impl Node {
    /// One that holds nothing yet.
    pub const EMPTY: Self =
        Self { key: Key::NONE, name: "", region: Region::first(0), content: Content::Empty };

    /// Its op, if the pieces of a prefill run that.
    pub(super) const fn op_of_pieces(&self) -> Option<&Op> {
        match &self.content {
            Content::Op(op) | Content::PieceOp(op) if op.scope.has_pieces() => Some(op),
            _ => None,
        }
    }

    /// The part of a slot that a node is, if any.
    pub(crate) fn part(nodes: &[Self], index: usize) -> Option<Part> {
        let Self { region, content, .. } = nodes.get(index)?;
        match *content {
            Content::State { shape, .. } => Some(Part::State { shape: shape?, in_bank: *region }),
            Content::Cache(shape) => Some(Part::Cache {
                shape,
                offset: region.offset,
                in_bank: nodes.get(index + 1)?.region,
            }),
            _ => None,
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("name", &self.name).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Content {
    Empty,
    Buffer(Rows),
    /// `loaded` counts up to `parts`: the experts of a stack, or else one.
    Weights {
        parts: u32,
        loaded: u32,
    },
    /// Without a shape, the length of the cache before it.
    State {
        shape: Option<StateShape>,
        is_stepped: bool,
    },
    /// The entries of all slots.
    Cache(CacheShape),
    /// Weights that follow from the settings, and that nobody has to load.
    Frequencies(Rope),
    /// One that steps run, and pieces of a prefill too if its scope says so.
    Op(Op),
    /// One that only pieces run. It has no instruction, and adds no barrier.
    PieceOp(Op),
}

/// What an op or a buffer serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    All,
    /// Steps, and not the pieces of a prefill.
    Steps,
    /// The reverse.
    Pieces,
}

impl Scope {
    pub const fn has_pieces(self) -> bool {
        !matches!(self, Self::Steps)
    }
}

/// A buffer of numbers or indices.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub role: Role,
    pub width: u32,
    pub dtype: Dtype,
    /// Whether it has a row for each slot, and not for each token.
    pub is_per_slot: bool,
    pub scope: Scope,
    /// The first and the last stage that use it.
    pub life: Option<(u32, u32)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Scratch,
    /// With its number among all inputs and outputs.
    Input(u8),
    Output(u8),
}

#[derive(Clone, Copy)]
pub(super) struct Op {
    pub settings: Settings,
    pub scope: Scope,
    pub stage: u32,
    /// Roughly the bytes that it moves at full capacity, once the program has been made.
    pub cost: u64,
    pub operands: [Option<Access>; MAX_OPERANDS],
}

/// The columns of a node that an op uses. Of weights and states it uses all.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub node: u32,
    pub start: u32,
    pub end: u32,
    pub writes: bool,
}

impl Access {
    /// Whether the two ops must not run at the same time.
    pub const fn conflicts_with(self, other: Self) -> bool {
        let overlaps = self.node == other.node && self.start < other.end && other.start < self.end;
        overlaps && (self.writes || other.writes)
    }
}

/// Whether the ops among `nodes` write all the columns of `access`.
pub(super) const fn is_written(nodes: &[Node], access: Access) -> bool {
    let mut column = access.start;
    // Ops come after the buffer's own node. Each pass gets further, or is the last.
    loop {
        let (before, mut index) = (column, access.node as usize);
        while index < nodes.len() {
            if let Content::Op(op) | Content::PieceOp(op) = &nodes[index].content {
                let mut number = 0;
                while number < MAX_OPERANDS {
                    if let Some(Access { node, start, end, writes: true }) = op.operands[number]
                        && node == access.node
                        && start <= column
                        && column < end
                    {
                        column = end;
                    }
                    number += 1;
                }
            }
            if column >= access.end {
                return true;
            }
            index += 1;
        }
        if column == before {
            return false;
        }
    }
}
