//! One token's inputs.

/// The names of the inputs, in the order of [`DeltaInputs::all`], and of the output.
pub(crate) const NAMES: [&str; 7] = ["q", "k", "v", "g", "beta", "z", "output"];

/// One token's inputs for each row of a batch, in any mix of element types.
///
/// `T` is [`Tensor`](crate::Tensor) for host slices, or `DeviceTensor` for a GPU's buffers.
///
/// | Input | Shape | |
/// |---|---|---|
/// | `q`, `k` | `[rows, Hk, K]` | before the convolution |
/// | `v` | `[rows, H, V]` | before the convolution |
/// | `g` | `[rows, H, K]`; `[rows, H]` for Gated DeltaNet | before `dt_bias` |
/// | `beta` | `[rows, H]` | before the sigmoid |
/// | `z` | `[rows, H, V]` | the output gate before its activation |
#[derive(Clone, Copy, Debug)]
pub struct DeltaInputs<T> {
    required: [T; 5],
    z: Option<T>,
}

impl<T: Copy> DeltaInputs<T> {
    /// The inputs that every shape takes.
    pub fn new(
        q: impl Into<T>,
        k: impl Into<T>,
        v: impl Into<T>,
        g: impl Into<T>,
        beta: impl Into<T>,
    ) -> Self {
        Self { required: [q.into(), k.into(), v.into(), g.into(), beta.into()], z: None }
    }

    /// Adds `z`, which a shape takes exactly if it has a gate.
    #[must_use]
    pub fn with_z(self, z: impl Into<T>) -> Self {
        Self { z: Some(z.into()), ..self }
    }

    /// All six, with `absent` for a `z` that was left out.
    pub(super) fn all(&self, absent: T) -> [T; 6] {
        let [q, k, v, g, beta] = self.required;
        [q, k, v, g, beta, self.z.unwrap_or(absent)]
    }
}
