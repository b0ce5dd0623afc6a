//! What stands around every layer.

use super::projection::{project, vector_if};
use crate::program::Joined;
use crate::{Buffer, Builder, Linear, Matrix, Norm, Vector};

/// The width of a layer's input and output, the RMSNorm before it and the residual around it.
///
/// With both, a layer gives x + layer(norm(x)). Neither takes an op or a barrier: they are fused
/// into the layer's first and last ops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    hidden: usize,
    norm_eps: Option<f32>,
    shifted: bool,
    residual: bool,
}

impl Frame {
    /// Rows of `hidden` elements, without a norm or a residual.
    pub const fn new(hidden: usize) -> Self {
        Self { hidden, norm_eps: None, shifted: false, residual: false }
    }

    /// Puts an RMSNorm before the layer, which then has the weight `input_norm`.
    #[must_use]
    pub const fn with_norm(self, eps: f32) -> Self {
        Self { norm_eps: Some(eps), shifted: false, ..self }
    }

    /// The same with a norm that multiplies by 1 + its weight, as Qwen3.5's do.
    #[must_use]
    pub const fn with_shifted_norm(self, eps: f32) -> Self {
        Self { shifted: true, ..self.with_norm(eps) }
    }

    /// Adds the layer's input to its output.
    #[must_use]
    pub const fn with_residual(self) -> Self {
        Self { residual: true, ..self }
    }

    /// The width of the input and of the output.
    pub const fn hidden(&self) -> usize {
        self.hidden
    }

    /// Declares the norm's weight, if there is a norm.
    pub(super) const fn declare_norm(&self, b: &mut Builder, name: &'static str) -> Option<Vector> {
        vector_if(b, self.norm_eps.is_some(), name, self.hidden)
    }

    /// The way into a layer whose norm has this weight.
    pub(super) const fn entry(&self, input_norm: Option<Vector>) -> Entry {
        let (Some(weight), Some(eps)) = (input_norm, self.norm_eps) else { return Entry(None) };
        let norm = Norm::new(weight, eps);
        Entry(Some(if self.shifted { norm.with_shift() } else { norm }))
    }

    /// What to add to the output of a layer whose input is `x`.
    pub(super) const fn residual(&self, x: Buffer) -> Option<Buffer> {
        if self.residual { Some(x) } else { None }
    }
}

/// Makes the maps that read a layer's input. Each norms the row for itself, which costs less than
/// the barrier after a norm of its own.
#[derive(Clone, Copy)]
pub(super) struct Entry(Option<Norm>);

impl Entry {
    pub(super) const fn linear(&self, matrix: Matrix) -> Linear {
        match self.0 {
            Some(norm) => Linear::new(matrix).with_norm(norm),
            None => Linear::new(matrix),
        }
    }

    /// Maps `x` through each of the `matrices` into new scratch, with one op for those that can be
    /// [joined](Joined) under this `name`. The result for one that is left out means nothing.
    pub(super) const fn project_all<const N: usize>(
        &self,
        b: &mut Builder,
        name: &'static str,
        matrices: [Option<Matrix>; N],
        x: Buffer,
    ) -> [Buffer; N] {
        let (mut results, mut ends, mut next) = ([x; N], [0; N], 0);
        while next < N {
            let mut own = next;
            next += 1;
            let Some(first) = matrices[own] else { continue };
            let mut joined = Joined::new(first);
            ends[own] = joined.outputs();
            while next < N {
                if let Some(matrix) = matrices[next] {
                    let Some(taller) = joined.then(b, matrix) else { break };
                    (joined, ends[next]) = (taller, taller.outputs());
                }
                next += 1;
            }
            let matrix = joined.declare(b, name);
            let all = project(b, self.linear(matrix), x, joined.outputs());
            while own < next {
                if let Some(matrix) = matrices[own] {
                    let width = matrix.shape().outputs();
                    results[own] = all.slice(ends[own] - width, width);
                }
                own += 1;
            }
        }
        results
    }
}
