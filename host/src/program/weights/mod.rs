//! Loading a program's weights.

mod joined;
mod matrix;
mod shape;

use core::fmt;
use core::ops::Range;

use deltastep_gpu::ops::Settings;
pub(crate) use joined::Joined;
pub use matrix::{GateUp, MatrixData};
pub use shape::{Format, MatrixShape};

use super::handles::Key;
use super::node::{Content, Node};
use super::{Matrix, StepWeights, Taps, Vector};
use crate::executor::{Executor, Region};
use crate::state::Fingerprint;
use crate::{DeltaWeights, Error, Tensor};

/// Copies weights into a [`Program`](crate::Program) while it is made, so they need not outlive each
/// call.
///
/// # Errors
///
/// Each method can give [`Error::ForeignHandle`], [`Error::Dtype`], [`Error::Length`] or
/// [`Error::NonFiniteWeight`].
pub struct Loader<'l, 'a> {
    executor: &'l mut Executor<'a>,
    nodes: &'l mut [Node],
    fingerprint: Fingerprint,
}

impl<'l, 'a> Loader<'l, 'a> {
    /// The rows of a matrix that are stored together.
    pub(crate) const TILE_ROWS: usize = deltastep_gpu::ops::linear::TILE_ROWS as usize;

    /// Has `load` supply all weights among `nodes`.
    pub(super) fn run(
        executor: &'l mut Executor<'a>,
        nodes: &'l mut [Node],
        load: impl FnOnce(&mut Loader<'_, '_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut loader = Self { executor, nodes, fingerprint: Fingerprint::default() };
        loader.frequencies()?;
        load(&mut loader)?;
        loader.executor.identity = loader.fingerprint.identity();
        let is_missing = |node: &&Node| matches!(node.content, Content::Weights { parts, loaded } if loaded < parts);
        let missing = loader.nodes.iter().find(is_missing);
        missing.map_or(Ok(()), |node| Err(Error::NotLoaded { tensor: node.name }))
    }

    /// Loads a vector.
    pub fn vector<'t>(
        &mut self,
        vector: Vector,
        values: impl Into<Tensor<'t>>,
    ) -> Result<(), Error> {
        let width = vector.width();
        self.floats(vector.0.key, values.into(), width, |index| (index < width).then_some(index))
    }

    /// Loads the two vectors of a gated map from one tensor, such as a bias of `[experts, 2·outputs]`.
    pub fn gate_and_up<'t>(
        &mut self,
        [gate, up]: [Vector; 2],
        layout: GateUp,
        outputs: usize,
        values: impl Into<Tensor<'t>>,
    ) -> Result<(), Error> {
        let values = values.into();
        for (side, vector) in [gate, up].into_iter().enumerate() {
            let width = vector.width();
            if !width.is_multiple_of(outputs) {
                let (what, must_be) = ("the number of outputs", "a factor of the vector's width");
                return Err(Error::Setting { what, value: outputs as f32, must_be });
            }
            let source = |index| (index < width).then(|| layout.place(side, index, outputs));
            self.floats(vector.0.key, values, width.saturating_mul(2), source)?;
        }
        Ok(())
    }

    /// Loads a convolution's `[channels, taps]`. The last tap meets the newest input.
    pub fn taps<'t>(&mut self, taps: Taps, values: impl Into<Tensor<'t>>) -> Result<(), Error> {
        let Taps { key, channels, taps } = taps;
        // The kernel has a padded plane for each tap, newest input first.
        self.floats(key, values.into(), channels.saturating_mul(taps), |index| {
            let width = channels.next_multiple_of(4);
            let (age, channel) = (index / width, index % width);
            (channel < channels).then(|| (channel + 1) * taps - 1 - age)
        })
    }

    /// Loads a matrix, or all of a stack.
    pub fn matrix(&mut self, matrix: Matrix, data: MatrixData<'_>) -> Result<(), Error> {
        self.matrices(matrix, 0, matrix.shape.experts(), data)
    }

    /// Loads one matrix of a stack. They come in rising order.
    pub fn expert(
        &mut self,
        stack: Matrix,
        expert: usize,
        data: MatrixData<'_>,
    ) -> Result<(), Error> {
        Error::check_range("the expert", expert, 0, stack.shape.experts().saturating_sub(1))?;
        self.matrices(stack, expert, 1, data)
    }

    /// Loads the weights of a fused step.
    pub fn step_weights(
        &mut self,
        handle: StepWeights,
        weights: &DeltaWeights<'_>,
    ) -> Result<(), Error> {
        let (_, region) = self.find(handle.key)?;
        weights.check(&handle.shape)?;
        weights.add_to(&mut self.fingerprint, &handle.shape);
        let input_limit = weights.upload(&handle.shape, self.executor, region)?;
        for node in self.nodes.iter_mut() {
            if let Content::Op(op) = &mut node.content
                && let Settings::Step(step) = &mut op.settings
                && op.operands.iter().flatten().any(|access| access.node == handle.key.node)
            {
                step.rule.input_limit = input_limit;
            }
        }
        self.note(handle.key, 0, 1)
    }

    /// Loads some rows of one matrix of a stack, from the start of a tile to the end of one or of the
    /// matrix. The caller supplies all rows, in rising order.
    pub(crate) fn rows(
        &mut self,
        stack: Matrix,
        expert: usize,
        rows: Range<usize>,
        data: MatrixData<'_>,
    ) -> Result<(), Error> {
        let ((name, region), whole) = (self.find(stack.key)?, stack.shape);
        Error::check_range("the expert", expert, 0, whole.experts() - 1)?;
        Error::check_range("the end of the rows", rows.end, 1, whole.outputs())?;
        let piece = MatrixShape::new(rows.len(), whole.inputs(), whole.format());
        data.check(name, &piece, 1).map_err(|error| match error {
            Error::NonFiniteWeight { tensor, index } => {
                let group =
                    if let Format::Affine { group, .. } = whole.format() { group } else { 1 };
                let rows_before = expert * whole.outputs() + rows.start;
                let before = rows_before.saturating_mul(whole.inputs() / group);
                Error::NonFiniteWeight { tensor, index: before.saturating_add(index) }
            }
            error => error,
        })?;
        let layout = whole.layout();
        let matrix = region.nth(expert, layout.bytes());
        let tile = matrix.nth(rows.start / Self::TILE_ROWS, layout.tile_bytes().into());
        data.upload(self.executor, tile.offset, &piece.layout(), 1)?;
        self.note(stack.key, expert as u32, (rows.end == whole.outputs()).into())
    }

    fn frequencies(&mut self) -> Result<(), Error> {
        for Node { region, content, .. } in self.nodes.iter() {
            if let Content::Frequencies(rope) = content {
                let region = self.executor.plan.weights.part(region.offset, region.bytes);
                self.executor.put(region, |bytes| rope.write_frequencies(bytes))?;
            }
        }
        Ok(())
    }

    fn matrices(
        &mut self,
        matrix: Matrix,
        first: usize,
        count: usize,
        data: MatrixData<'_>,
    ) -> Result<(), Error> {
        let (name, region) = self.find(matrix.key)?;
        data.check(name, &matrix.shape, count)?;
        data.add_to(&mut self.fingerprint);
        let layout = matrix.shape.layout();
        data.upload(
            self.executor,
            region.nth(first, layout.bytes()).offset,
            &layout,
            count as u32,
        )?;
        self.note(matrix.key, first as u32, count as u32)
    }

    /// Stores `len` values. `source` says which of them each stored float is, unless it is padding.
    fn floats(
        &mut self,
        key: Key,
        values: Tensor<'_>,
        len: usize,
        source: impl Fn(usize) -> Option<usize>,
    ) -> Result<(), Error> {
        let (name, region) = self.find(key)?;
        values.check_weights(name, len)?;
        self.fingerprint.add(values);
        self.executor
            .write_floats(region, |index| source(index).map_or(0.0, |it| values.get(it)))?;
        self.note(key, 0, 1)
    }

    fn find(&self, key: Key) -> Result<(&'static str, Region), Error> {
        let Node { name, region, content: Content::Weights { .. }, .. } =
            &self.nodes[key.find(self.nodes)?]
        else {
            return Err(Error::ForeignHandle);
        };
        Ok((name, self.executor.plan.weights.part(region.offset, region.bytes)))
    }

    /// Notes that `count` parts from `first` on have been loaded.
    fn note(&mut self, key: Key, first: u32, count: u32) -> Result<(), Error> {
        match &mut self.nodes[key.node as usize] {
            Node { content: Content::Weights { loaded, .. }, .. } if first <= *loaded => {
                *loaded = (first + count).max(*loaded);
                Ok(())
            }
            node => Err(Error::NotLoaded { tensor: node.name }),
        }
    }
}

impl fmt::Debug for Loader<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").finish_non_exhaustive()
    }
}
