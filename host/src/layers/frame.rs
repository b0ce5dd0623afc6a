//! What stands around every layer.

use super::projection::vector_if;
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
}
