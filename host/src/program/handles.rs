//! What a builder hands out: small, copyable names for its buffers, weights and states.

use super::{CacheShape, MatrixShape, Node, StateShape};
use crate::{DeltaShape, Error};

/// Finds a node, and tells whether it is the one that the handle was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    pub(super) node: u32,
    /// A hash of where the builder was made, and of all that it had declared.
    pub(super) stamp: u32,
    /// The node's width or bytes. Bounds do not rest on the hash.
    pub(super) size: u64,
}

impl Key {
    /// Of something that could not be declared.
    pub(super) const NONE: Self = Self { node: u32::MAX, stamp: 0, size: 0 };

    pub(super) const fn is(self, other: Self) -> bool {
        self.node == other.node && self.stamp == other.stamp && self.size == other.size
    }

    /// Its place among a program's nodes.
    pub(super) fn find(self, nodes: &[Node]) -> Result<usize, Error> {
        let index = self.node as usize;
        nodes.get(index).filter(|node| node.key == self).map(|_| index).ok_or(Error::ForeignHandle)
    }
}

/// Numbers that pass between ops: one row for each token of each slot in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    pub(super) key: Key,
    /// `usize::MAX` if a slice did not fit.
    pub(super) start: usize,
    pub(super) width: usize,
}

impl Buffer {
    /// The most elements in a row.
    pub const MAX_WIDTH: usize = 1 << 24;

    /// The most elements in all rows together.
    pub const MAX_LEN: usize = (1 << 31) - 1;

    /// Elements in a row.
    pub const fn width(self) -> usize {
        self.width
    }

    /// `width` elements of each row, from `start` on. Writing slices of one buffer joins them. Ops are
    /// fastest on those that start at a multiple of four, in a buffer whose width is one too.
    #[must_use]
    pub const fn slice(self, start: usize, width: usize) -> Self {
        let fits = start.saturating_add(width) <= self.width;
        Self {
            start: if fits { self.start.saturating_add(start) } else { usize::MAX },
            width,
            ..self
        }
    }

    /// The elements that each of `heads` has, or `min` if that is more.
    pub(super) const fn head_step(self, heads: usize, min: usize) -> usize {
        match self.width.checked_div(heads) {
            Some(step) if step > min => step,
            _ => min,
        }
    }
}

/// Like a [`Buffer`], of `u32`: the ids of experts, or positions in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Indices(pub(super) Buffer);

impl Indices {
    /// Elements in a row.
    pub const fn width(self) -> usize {
        self.0.width
    }
}

/// Weights in a line, such as a bias. They are kept as f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vector(pub(super) Buffer);

impl Vector {
    /// Its elements.
    pub const fn width(self) -> usize {
        self.0.width
    }

    /// A buffer that ops can read, with these weights in every row.
    pub const fn as_buffer(self) -> Buffer {
        self.0
    }
}

/// The weights of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Taps {
    pub(super) key: Key,
    pub(super) channels: usize,
    pub(super) taps: usize,
}

/// The weights of a linear map, or a stack of them for experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrix {
    pub(super) key: Key,
    pub(super) shape: MatrixShape,
}

impl Matrix {
    /// The shape that it was declared with.
    pub const fn shape(self) -> MatrixShape {
        self.shape
    }
}

/// The weights of a fused delta step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepWeights {
    pub(super) key: Key,
    pub(super) shape: DeltaShape,
}

/// What one op remembers from token to token, for each slot. It starts at zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    pub(super) key: Key,
    pub(super) shape: StateShape,
}

impl State {
    /// The shape that it was declared with.
    pub const fn shape(self) -> StateShape {
        self.shape
    }
}

/// What attention remembers of each earlier token, for each slot. It starts empty.
///
/// A step only appends to it, so it needs no second bank: its length alone commits with the states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cache {
    pub(super) entries: Key,
    /// A word in each bank.
    pub(super) len: Key,
    pub(super) shape: CacheShape,
}

impl Cache {
    /// The shape that it was declared with.
    pub const fn shape(self) -> CacheShape {
        self.shape
    }
}
