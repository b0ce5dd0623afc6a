//! The inputs of many tokens, one row each.

use std::ops::Range;

use deltastep::{DeltaInputs, DeltaShape, Tensor};
use deltastep_check::Values;
use deltastep_reference::delta::Inputs;

/// Tensors of equally many rows, named as in [`DeltaInputs`].
pub struct Tokens {
    /// Gives the width of each tensor's rows.
    pub shape: DeltaShape,
    pub q: Values,
    pub k: Values,
    pub v: Values,
    pub g: Values,
    pub beta: Values,
    pub z: Option<Values>,
}

impl Tokens {
    /// These rows as the inputs of one step. Nothing is copied or allocated.
    pub fn rows(&self, rows: Range<usize>) -> DeltaInputs<Tensor<'_>> {
        let span = |width: usize| rows.start * width..rows.end * width;
        let inputs = DeltaInputs::new(
            self.q.slice(span(self.shape.qk_len())),
            self.k.slice(span(self.shape.qk_len())),
            self.v.slice(span(self.shape.value_len())),
            self.g.slice(span(self.shape.decay_len())),
            self.beta.slice(span(self.shape.value_heads())),
        );
        match &self.z {
            Some(z) => inputs.with_z(z.slice(span(self.shape.value_len()))),
            None => inputs,
        }
    }

    /// One row in f32, as the reference takes it.
    pub fn widened_row(&self, row: usize) -> Inputs {
        let span = |width: usize| row * width..(row + 1) * width;
        let mut inputs = Inputs::default();
        inputs.q = self.q.widened_slice(span(self.shape.qk_len()));
        inputs.k = self.k.widened_slice(span(self.shape.qk_len()));
        inputs.v = self.v.widened_slice(span(self.shape.value_len()));
        inputs.g = self.g.widened_slice(span(self.shape.decay_len()));
        inputs.beta = self.beta.widened_slice(span(self.shape.value_heads()));
        inputs.z = self.z.as_ref().map(|z| z.widened_slice(span(self.shape.value_len())));
        inputs
    }

    /// Appends one row, rounded to each tensor's type.
    pub fn push(&mut self, row: Inputs) {
        self.q.extend(row.q.into_iter());
        self.k.extend(row.k.into_iter());
        self.v.extend(row.v.into_iter());
        self.g.extend(row.g.into_iter());
        self.beta.extend(row.beta.into_iter());
        if let Some(z) = &mut self.z {
            z.extend(row.z.into_iter().flatten());
        }
    }
}
