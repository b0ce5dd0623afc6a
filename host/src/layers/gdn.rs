//! The Gated DeltaNet layer.

use super::Frame;
use super::projection::{added_to, matrix, split};
use crate::{
    Buffer, Builder, DeltaOperands, DeltaShape, Dtype, Format, Gate, Linear, Matrix, State,
    StateShape, StepWeights, Vector,
};

/// One of the matrices in [`GdnWeights`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GdnProjection {
    /// To q, k and v.
    Qkv,
    /// To the output gate.
    Z,
    /// To the decay's input.
    A,
    /// To beta.
    B,
    /// From the step to the output.
    Out,
}

/// The sizes and options of a [`Gdn`].
#[derive(Clone, Copy, Debug)]
pub struct GdnShape {
    frame: Frame,
    step: DeltaShape,
    formats: [Format; 5],
}

impl GdnShape {
    /// A layer around `step`, usually a [`DeltaShape::gdn`], with every matrix in `format`.
    pub const fn new(frame: Frame, step: DeltaShape, format: Format) -> Self {
        Self { frame, step, formats: [format; _] }
    }

    /// Gives one matrix a format of its own.
    #[must_use]
    pub const fn with_format(mut self, projection: GdnProjection, format: Format) -> Self {
        self.formats[projection as usize] = format;
        self
    }
}

/// The weights of a [`Gdn`], in the letters of [`DeltaShape`] and with their names in Qwen3.5.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GdnWeights {
    /// `[hidden]`, if the frame has a norm.
    pub input_norm: Option<Vector>,
    /// `[C, hidden]`: `in_proj_qkv`.
    pub qkv: Matrix,
    /// `[H·V, hidden]`: `in_proj_z`, if the step has a gate.
    pub z: Option<Matrix>,
    /// `[H, hidden]`: `in_proj_a`.
    pub a: Matrix,
    /// `[H, hidden]`: `in_proj_b`.
    pub b: Matrix,
    /// `conv1d`, `A_log`, `dt_bias` and `norm`. If that norm multiplies by 1 + its weight, load
    /// them [`with_norm_shift`](crate::DeltaWeights::with_norm_shift).
    pub step: StepWeights,
    /// `[hidden, H·V]`: `out_proj`.
    pub out: Matrix,
}

/// A Gated DeltaNet layer: out(step(qkv(x), a(x), b(x), z(x))).
#[derive(Clone, Copy, Debug)]
pub struct Gdn {
    shape: GdnShape,
    weights: GdnWeights,
}

impl Gdn {
    /// The most nodes that `new`, `state` and `apply` take together.
    pub const NODES: usize = 19;

    /// Declares the weights.
    pub const fn new(b: &mut Builder, shape: GdnShape) -> Self {
        let GdnShape { frame, step, formats: [qkv, z, a, beta, out] } = shape;
        let hidden = frame.hidden();
        let weights = GdnWeights {
            // First, so that a bad step is reported as such, and not as a matrix of a bad size.
            step: b.step_weights("gdn.step", step),
            input_norm: frame.declare_norm(b, "gdn.input_norm"),
            qkv: matrix(b, "gdn.qkv", step.channels(), hidden, qkv),
            z: match step.gate() {
                Gate::None => None,
                _ => Some(matrix(b, "gdn.z", step.value_len(), hidden, z)),
            },
            a: matrix(b, "gdn.a", step.decay_len(), hidden, a),
            b: matrix(b, "gdn.b", step.value_heads(), hidden, beta),
            out: matrix(b, "gdn.out", hidden, step.value_len(), out),
        };
        Self { shape, weights }
    }

    /// What there is to load.
    pub const fn weights(&self) -> GdnWeights {
        self.weights
    }

    /// Declares a state for one [`apply`](Self::apply).
    pub const fn state(&self, b: &mut Builder) -> State {
        b.state(StateShape::step(self.shape.step))
    }

    /// Adds the layer's ops. `out` may be `x`. A state of another shape is refused.
    pub const fn apply(&self, b: &mut Builder, state: State, x: Buffer, out: Buffer) {
        let (GdnShape { frame, step, .. }, w) = (self.shape, self.weights);
        let entry = frame.entry(w.input_norm);

        let [qkv, z, g, beta] =
            entry.project_all(b, "gdn.inputs", [Some(w.qkv), w.z, Some(w.a), Some(w.b)], x);
        let [q, k, v] = split(qkv, [step.qk_len(), step.qk_len(), step.value_len()]);
        let operands = DeltaOperands::new(q, k, v, g, beta);
        let operands = if w.z.is_some() { operands.with_z(z) } else { operands };

        let mixed = b.scratch(step.value_len(), Dtype::F32);
        b.delta_step(w.step, state, operands, mixed);

        b.linear(added_to(Linear::new(w.out), frame.residual(x)), mixed, out);
    }
}
