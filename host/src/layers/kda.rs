//! The Kimi Delta Attention layer.

use super::Frame;
use super::projection::{added_to, matrix, project};
use crate::{
    Buffer, Builder, DeltaOperands, DeltaShape, Dtype, Format, Gate, Linear, Matrix, State,
    StateShape, StepWeights, Vector,
};

/// One of the matrices in [`KdaWeights`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KdaProjection {
    /// To q.
    Q,
    /// To k.
    K,
    /// To v.
    V,
    /// To beta.
    B,
    /// The first of two to the decay's input.
    Fa,
    /// The second of them.
    Fb,
    /// The first of two to the output gate.
    Ga,
    /// The second of them.
    Gb,
    /// From the step to the output.
    Out,
}

/// The sizes and options of a [`Kda`].
#[derive(Clone, Copy, Debug)]
pub struct KdaShape {
    frame: Frame,
    step: DeltaShape,
    rank: usize,
    formats: [Format; 9],
}

impl KdaShape {
    /// A layer around `step`, usually a [`DeltaShape::kda`], with every matrix in `format`. A lower
    /// bound on the decay is an option of `step`.
    pub const fn new(frame: Frame, step: DeltaShape, format: Format) -> Self {
        Self { frame, step, rank: step.value_dim(), formats: [format; _] }
    }

    /// Sets the rank of the maps to the decay and to the output gate. It is V by default.
    #[must_use]
    pub const fn with_rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }

    /// Gives one matrix a format of its own.
    #[must_use]
    pub const fn with_format(mut self, projection: KdaProjection, format: Format) -> Self {
        self.formats[projection as usize] = format;
        self
    }
}

/// The weights of a [`Kda`], in the letters of [`DeltaShape`] and with their names in Kimi-Linear.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct KdaWeights {
    /// `[hidden]`, if the frame has a norm.
    pub input_norm: Option<Vector>,
    /// `[Hk·K, hidden]`: `q_proj`.
    pub q: Matrix,
    /// `[Hk·K, hidden]`: `k_proj`.
    pub k: Matrix,
    /// `[H·V, hidden]`: `v_proj`.
    pub v: Matrix,
    /// `[H, hidden]`: `b_proj`.
    pub b: Matrix,
    /// `[rank, hidden]`: `f_a_proj`.
    pub f_a: Matrix,
    /// `[H·K, rank]`: `f_b_proj`.
    pub f_b: Matrix,
    /// `[rank, hidden]`: `g_a_proj`, if the step has a gate.
    pub g_a: Option<Matrix>,
    /// `[H·V, rank]`: `g_b_proj`, likewise.
    pub g_b: Option<Matrix>,
    /// `conv1d`, `A_log`, `dt_bias` and `o_norm`. If `g_b_proj` has a bias, load them
    /// [`with_gate_bias`](crate::DeltaWeights::with_gate_bias).
    pub step: StepWeights,
    /// `[hidden, H·V]`: `o_proj`.
    pub out: Matrix,
}

/// A Kimi Delta Attention layer: out(step(q(x), k(x), v(x), f_b(f_a(x)), b(x), g_b(g_a(x)))).
#[derive(Clone, Copy, Debug)]
pub struct Kda {
    shape: KdaShape,
    weights: KdaWeights,
}

impl Kda {
    /// The most nodes that `new`, `state` and `apply` take together.
    pub const NODES: usize = 31;

    /// Declares the weights.
    pub const fn new(b: &mut Builder, shape: KdaShape) -> Self {
        let KdaShape { frame, step, rank, formats } = shape;
        let [q, k, v, beta, f_a, f_b, g_a, g_b, out] = formats;
        let (hidden, value_len) = (frame.hidden(), step.value_len());
        let gated = !matches!(step.gate(), Gate::None);
        let weights = KdaWeights {
            // First, so that a bad step is reported as such, and not as a matrix of a bad size.
            step: b.step_weights("kda.step", step),
            input_norm: frame.declare_norm(b, "kda.input_norm"),
            q: matrix(b, "kda.q", step.qk_len(), hidden, q),
            k: matrix(b, "kda.k", step.qk_len(), hidden, k),
            v: matrix(b, "kda.v", value_len, hidden, v),
            b: matrix(b, "kda.b", step.value_heads(), hidden, beta),
            f_a: matrix(b, "kda.f_a", rank, hidden, f_a),
            g_a: if gated { Some(matrix(b, "kda.g_a", rank, hidden, g_a)) } else { None },
            f_b: matrix(b, "kda.f_b", step.decay_len(), rank, f_b),
            g_b: if gated { Some(matrix(b, "kda.g_b", value_len, rank, g_b)) } else { None },
            out: matrix(b, "kda.out", hidden, value_len, out),
        };
        Self { shape, weights }
    }

    /// What there is to load.
    pub const fn weights(&self) -> KdaWeights {
        self.weights
    }

    /// Declares a state for one [`apply`](Self::apply).
    pub const fn state(&self, b: &mut Builder) -> State {
        b.state(StateShape::step(self.shape.step))
    }

    /// Adds the layer's ops. `out` may be `x`. A state of another shape is refused.
    pub const fn apply(&self, b: &mut Builder, state: State, x: Buffer, out: Buffer) {
        let (KdaShape { frame, step, .. }, w) = (self.shape, self.weights);
        let entry = frame.entry(w.input_norm);

        // All maps of x come before the second halves of the two pairs, which then share a barrier.
        let matrices = [Some(w.q), Some(w.k), Some(w.v), Some(w.b), Some(w.f_a), w.g_a];
        let [q, k, v, beta, narrow_g, narrow_z] = entry.project_all(b, "kda.inputs", matrices, x);
        let z = match w.g_b {
            Some(g_b) => Some(project(b, Linear::new(g_b), narrow_z, step.value_len())),
            None => None,
        };
        let g = project(b, Linear::new(w.f_b), narrow_g, step.decay_len());

        let operands = DeltaOperands::new(q, k, v, g, beta);
        let operands = if let Some(z) = z { operands.with_z(z) } else { operands };
        let mixed = b.scratch(step.value_len(), Dtype::F32);
        b.delta_step(w.step, state, operands, mixed);

        b.linear(added_to(Linear::new(w.out), frame.residual(x)), mixed, out);
    }
}
