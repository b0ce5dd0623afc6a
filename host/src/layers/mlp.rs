//! The gated MLP.

use super::gated::{Gated, GatedShape, names};
use super::projection::added_to;
use super::{Frame, GatedWeights};
use crate::{Buffer, Builder, Format, Gating, Vector};

/// One of the matrices in [`MlpWeights`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MlpProjection {
    /// To the gate.
    Gate,
    /// To what the gate multiplies.
    Up,
    /// From their product to the output.
    Down,
}

/// The sizes and options of an [`Mlp`].
#[derive(Clone, Copy, Debug)]
pub struct MlpShape {
    frame: Frame,
    gated: GatedShape,
}

impl MlpShape {
    /// An MLP that is `width` wide inside, with [`Gating::SILU`], no biases, and every matrix in
    /// `format`.
    pub const fn new(frame: Frame, width: usize, format: Format) -> Self {
        Self { frame, gated: GatedShape::new(frame.hidden(), width, format) }
    }

    /// Sets the activation.
    #[must_use]
    pub const fn with_gating(mut self, gating: Gating) -> Self {
        self.gated.gating = gating;
        self
    }

    /// Gives each of the three maps a bias.
    #[must_use]
    pub const fn with_biases(mut self) -> Self {
        self.gated.biases = true;
        self
    }

    /// Gives one matrix a format of its own. If gate and up differ, they take a barrier more.
    #[must_use]
    pub const fn with_format(mut self, projection: MlpProjection, format: Format) -> Self {
        self.gated.formats[projection as usize] = format;
        self
    }
}

/// The weights of an [`Mlp`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MlpWeights {
    /// `[hidden]`, if the frame has a norm.
    pub input_norm: Option<Vector>,
    /// Gate, up and down.
    pub gated: GatedWeights,
}

/// A gated MLP: down(gating(gate(x), up(x))).
#[derive(Clone, Copy, Debug)]
pub struct Mlp {
    frame: Frame,
    input_norm: Option<Vector>,
    gated: Gated,
}

impl Mlp {
    /// The most nodes that `new` and `apply` take together.
    pub const NODES: usize = 14;

    /// Declares the weights.
    pub const fn new(b: &mut Builder, shape: MlpShape) -> Self {
        Self {
            frame: shape.frame,
            input_norm: shape.frame.declare_norm(b, "mlp.input_norm"),
            gated: shape.gated.declare(b, names!("mlp")),
        }
    }

    /// What there is to load.
    pub const fn weights(&self) -> MlpWeights {
        MlpWeights { input_norm: self.input_norm, gated: self.gated.weights }
    }

    /// Adds the layer's ops. `out` may be `x`.
    pub const fn apply(&self, b: &mut Builder, x: Buffer, out: Buffer) {
        let wide = self.gated.widen(b, self.frame.entry(self.input_norm), None, x);
        b.linear(added_to(self.gated.down(None), self.frame.residual(x)), wide, out);
    }
}
