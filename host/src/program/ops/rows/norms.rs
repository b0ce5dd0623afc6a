//! The L2 norm and LayerNorm.

use deltastep_gpu::ops::rows as kernel;

use super::grouped::{Formula, Operands};
use crate::{Buffer, Builder, Vector};

/// The options of [`Builder::l2_norm`].
#[derive(Clone, Copy, Debug)]
pub struct L2Norm {
    head_dim: usize,
    eps: f32,
    scale: f32,
}

impl L2Norm {
    /// x/√(Σx² + 1e-6) for each run of `head_dim` elements.
    pub const fn new(head_dim: usize) -> Self {
        Self { head_dim, eps: 1e-6, scale: 1.0 }
    }

    /// Puts another positive epsilon under the root.
    #[must_use]
    pub const fn with_eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }

    /// Multiplies the result, as a query is by 1/√`head_dim`.
    #[must_use]
    pub const fn with_scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }
}

/// The weights and options of [`Builder::layer_norm`].
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm {
    eps: f32,
    weight: Option<Vector>,
    bias: Option<Buffer>,
}

impl LayerNorm {
    /// (x − mean)/√(variance + eps), where the variance is the mean square of x − mean. `eps` is
    /// positive.
    pub const fn new(eps: f32) -> Self {
        Self { eps, weight: None, bias: None }
    }

    /// Multiplies by a weight as wide as the row.
    #[must_use]
    pub const fn with_weight(self, weight: Vector) -> Self {
        Self { weight: Some(weight), ..self }
    }

    /// Adds a bias last.
    #[must_use]
    pub const fn with_bias(self, bias: Vector) -> Self {
        Self { bias: Some(bias.as_buffer()), ..self }
    }
}

impl Builder<'_> {
    /// Scales each head to unit length. The output may be `x`.
    ///
    /// A head has the limits of a group of [`rms_norm`](Self::rms_norm).
    pub const fn l2_norm(&mut self, norm: L2Norm, x: Buffer, output: Buffer) {
        let L2Norm { head_dim, eps, scale } = norm;
        let mut op = self.begin("l2_norm");
        op.epsilon(eps);
        op.require(scale.is_finite(), "the scale", "finite");
        let gate = kernel::Gate::None;
        let formula = kernel::RmsNorm { divisor: 1, eps, shift: scale, gate, shares_weight: false };
        let operands =
            Operands { group: head_dim, group_name: "`head_dim`", ..Operands::new(x, output) };
        self.grouped("l2_norm", Formula::RmsNorm(formula), operands);
    }

    /// A LayerNorm of each row, which loses no accuracy to a large mean. The output may be `x`.
    ///
    /// A row has the limits of a group of [`rms_norm`](Self::rms_norm).
    pub const fn layer_norm(&mut self, norm: LayerNorm, x: Buffer, output: Buffer) {
        let LayerNorm { eps, weight, bias } = norm;
        self.begin("layer_norm").epsilon(eps);
        let operands = Operands { weight, own_input: ("bias", bias), ..Operands::new(x, output) };
        self.grouped("layer_norm", Formula::LayerNorm(kernel::LayerNorm { eps }), operands);
    }
}
