//! Matrices that follow each other in memory, as one taller matrix.
//!
//! A layer's projections of one input are then one op. As several, a block that has a share of each
//! would norm and place that input once for each.

use super::{Loader, MatrixShape};
use crate::executor::Region;
use crate::program::node::Content;
use crate::{Builder, Matrix};

/// One or more matrices. Each starts on a tile of its own, and the rows between them are zeros.
#[derive(Clone, Copy)]
pub(crate) struct Joined {
    first: Matrix,
    shape: MatrixShape,
}

impl Joined {
    pub const fn new(first: Matrix) -> Self {
        Self { first, shape: first.shape }
    }

    /// The outputs of all together.
    pub const fn outputs(&self) -> usize {
        self.shape.outputs()
    }

    /// With `next` as its last rows, if that lies right behind it and is stored alike.
    pub const fn then(self, b: &Builder, next: Matrix) -> Option<Self> {
        let (Some(first), Some(region)) = (region_of(b, self.first), region_of(b, next)) else {
            return None;
        };
        let (own, its) = (self.shape, next.shape);
        let outputs = own.outputs().next_multiple_of(Loader::TILE_ROWS) + its.outputs();
        let shape = MatrixShape::new(outputs, own.inputs(), own.format());
        let is_alike = its.inputs() == own.inputs() && its.format().is(own.format());
        let is_behind = region.offset == first.offset + own.bytes();
        if is_alike && is_behind && own.experts() * its.experts() == 1 && shape.check().is_ok() {
            Some(Self { shape, ..self })
        } else {
            None
        }
    }

    /// Several take a node, which has nothing to load.
    pub const fn declare(self, b: &mut Builder, name: &'static str) -> Matrix {
        let Self { first, shape } = self;
        match region_of(b, first) {
            Some(start) if shape.outputs() != first.shape.outputs() => {
                let all = Region { bytes: shape.bytes(), ..start };
                let key = b.push(name, all.bytes, all, Content::Weights { parts: 1, loaded: 1 });
                Matrix { key, shape }
            }
            _ => first,
        }
    }
}

/// `None` after a mistake, and for another builder's.
const fn region_of(b: &Builder, matrix: Matrix) -> Option<Region> {
    let (nodes, index) = (b.used(), matrix.key.node as usize);
    if !b.has_failed() && index < nodes.len() && nodes[index].key.is(matrix.key) {
        Some(nodes[index].region)
    } else {
        None
    }
}
