//! The inputs of one step.

use deltastep::{DeltaInputs, Dtype, Tensor};
use deltastep_reference::Rng;
use deltastep_reference::delta::{Config, Inputs};

use crate::Values;

/// One of a step's input tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as in the formula")]
pub enum Input {
    Q,
    K,
    V,
    G,
    Beta,
    Z,
}

impl Input {
    /// In the order of [`Token::tensors`].
    pub const ALL: [Self; 6] = [Self::Q, Self::K, Self::V, Self::G, Self::Beta, Self::Z];

    /// What errors call it.
    pub fn name(self) -> &'static str {
        ["q", "k", "v", "g", "beta", "z"][self as usize]
    }
}

/// One token for each row of a batch.
#[derive(Clone, Debug)]
pub struct Token {
    /// q, k, v, g, beta and z. Without a gate, z is empty.
    pub tensors: [Values; 6],
    /// Rows in each.
    pub rows: usize,
}

impl Token {
    /// Random inputs between −2 and 2, rounded to these types.
    pub fn seeded(config: &Config, rows: usize, dtypes: [Dtype; 6], rng: &mut Rng) -> Self {
        let rows: Vec<_> = (0..rows).map(|_| Inputs::seeded(config, rng)).collect();
        let Inputs { q, k, v, g, beta, z, .. } = Inputs::concat(&rows);
        let tensors = [q, k, v, g, beta, z.unwrap_or_default()];
        let tensors = std::array::from_fn(|i| Values::new(&tensors[i], dtypes[i]));
        Self { tensors, rows: rows.len() }
    }

    /// As the step takes them.
    pub fn inputs(&self) -> DeltaInputs<Tensor<'_>> {
        let [q, k, v, g, beta, z] = &self.tensors;
        let inputs = DeltaInputs::new(q, k, v, g, beta);
        if z.bytes().is_empty() { inputs } else { inputs.with_z(z) }
    }

    /// As the reference takes them, with the very same values.
    pub fn for_reference(&self) -> Inputs {
        let mut inputs = Inputs::default();
        let z;
        [inputs.q, inputs.k, inputs.v, inputs.g, inputs.beta, z] =
            self.tensors.each_ref().map(Values::widened);
        inputs.z = (!z.is_empty()).then_some(z);
        inputs
    }

    /// A batch of these rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        let tensors = self.tensors.each_ref().map(|tensor| {
            let row_bytes = tensor.bytes().len() / self.rows;
            let row_len = row_bytes / tensor.dtype().bytes();
            let mut selected = Values::poisoned(rows.len() * row_len, tensor.dtype());
            for (to, from) in rows.iter().enumerate() {
                selected.bytes_mut()[to * row_bytes..][..row_bytes]
                    .copy_from_slice(&tensor.bytes()[from * row_bytes..][..row_bytes]);
            }
            selected
        });
        Self { tensors, rows: rows.len() }
    }

    /// Lets `change` rewrite one row of one input, which keeps its type.
    #[must_use]
    pub fn with_row(mut self, input: Input, row: usize, change: impl FnOnce(&mut [f32])) -> Self {
        let tensor = &mut self.tensors[input as usize];
        let mut values = tensor.widened();
        let row_len = values.len() / self.rows;
        change(&mut values[row * row_len..][..row_len]);
        *tensor = Values::new(&values, tensor.dtype());
        self
    }

    /// Sets every element of one input.
    #[must_use]
    pub fn with_all(self, input: Input, value: f32) -> Self {
        (0..self.rows).fold(self, |token, row| token.with_row(input, row, |all| all.fill(value)))
    }
}
