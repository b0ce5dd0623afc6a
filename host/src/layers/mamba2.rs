//! The Mamba-2 layer.

use super::Frame;
use super::projection::{added_to, biased, matrix, project, split, vector_if};
use crate::{
    Buffer, Builder, Convolution, Dtype, Fault, Format, Linear, Mamba2Operands, Mamba2Step, Matrix,
    RmsNorm, State, StateShape, Taps, Vector,
};

/// One of the matrices in [`Mamba2Weights`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mamba2Projection {
    /// To z, x, B, C and dt.
    In,
    /// From the norm to the output.
    Out,
}

/// The sizes and options of a [`Mamba2`].
///
/// It has H heads of P, each with a state of P by N. Neighbouring heads share B and C, in G groups.
/// A convolution of W taps runs over the H·P + 2·G·N channels of x, B and C.
#[derive(Clone, Copy, Debug)]
pub struct Mamba2Shape {
    frame: Frame,
    heads: usize,
    head_dim: usize,
    state_size: usize,
    groups: usize,
    taps: usize,
    conv_bias: bool,
    projection_biases: bool,
    time_step_limit: (f32, f32),
    norm_eps: f32,
    formats: [Format; 2],
}

impl Mamba2Shape {
    /// A layer of one group with both matrices in `format`, 4 taps, a bias on the convolution
    /// alone, no limit on the time step and a norm epsilon of 1e-5.
    pub const fn new(
        frame: Frame,
        heads: usize,
        head_dim: usize,
        state_size: usize,
        format: Format,
    ) -> Self {
        Self {
            frame,
            heads,
            head_dim,
            state_size,
            groups: 1,
            taps: 4,
            conv_bias: true,
            projection_biases: false,
            time_step_limit: (0.0, f32::INFINITY),
            norm_eps: 1e-5,
            formats: [format; _],
        }
    }

    /// Sets G, which must divide H. Each group is normed by itself, as in the kernels that Mamba-2
    /// is trained with; the plain path of transformers norms across them.
    #[must_use]
    pub const fn with_groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Sets W.
    #[must_use]
    pub const fn with_taps(self, taps: usize) -> Self {
        Self { taps, ..self }
    }

    /// Leaves out the convolution's bias.
    #[must_use]
    pub const fn without_conv_bias(self) -> Self {
        Self { conv_bias: false, ..self }
    }

    /// Gives both projections a bias.
    #[must_use]
    pub const fn with_biases(self) -> Self {
        Self { projection_biases: true, ..self }
    }

    /// Clamps the time step, after its softplus. `max` may be infinite.
    #[must_use]
    pub const fn with_time_step_limit(self, min: f32, max: f32) -> Self {
        Self { time_step_limit: (min, max), ..self }
    }

    /// Sets the epsilon of the gated norm after the step.
    #[must_use]
    pub const fn with_norm_eps(self, norm_eps: f32) -> Self {
        Self { norm_eps, ..self }
    }

    /// Gives one matrix a format of its own.
    #[must_use]
    pub const fn with_format(mut self, projection: Mamba2Projection, format: Format) -> Self {
        self.formats[projection as usize] = format;
        self
    }

    /// H·P: the width of z, of x and of the step's output.
    const fn inner_len(&self) -> usize {
        self.heads.saturating_mul(self.head_dim)
    }

    /// H·P/G: what is normed together. A shape without groups is refused.
    const fn group_len(&self) -> usize {
        if let Some(len) = self.inner_len().checked_div(self.groups) { len } else { 0 }
    }

    /// G·N: the width of B, and of C.
    const fn shared_len(&self) -> usize {
        self.groups.saturating_mul(self.state_size)
    }

    const fn channels(&self) -> usize {
        self.inner_len().saturating_add(self.shared_len().saturating_mul(2))
    }

    const fn recurrent_state(&self) -> StateShape {
        StateShape::mamba2(self.heads, self.head_dim, self.state_size)
    }

    const fn projected_len(&self) -> usize {
        self.inner_len().saturating_add(self.channels()).saturating_add(self.heads)
    }
}

/// The weights of a [`Mamba2`], in the letters of [`Mamba2Shape`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Mamba2Weights {
    /// `[hidden]`, if the frame has a norm.
    pub input_norm: Option<Vector>,
    /// `[2·H·P + 2·G·N + H, hidden]`, with the rows of z, x, B, C and dt in that order.
    pub in_proj: Matrix,
    /// One for each of those rows, if the shape has biases.
    pub in_bias: Option<Vector>,
    /// `[H·P + 2·G·N, W]`.
    pub conv: Taps,
    /// One for each of those channels, unless the shape leaves it out.
    pub conv_bias: Option<Vector>,
    /// `[H]`.
    pub a_log: Vector,
    /// `[H]`.
    pub d: Vector,
    /// `[H]`.
    pub dt_bias: Vector,
    /// `[H·P]`: the weight of the gated norm.
    pub norm: Vector,
    /// `[hidden, H·P]`.
    pub out_proj: Matrix,
    /// `[hidden]`, if the shape has biases.
    pub out_bias: Option<Vector>,
}

/// What a [`Mamba2`] carries from token to token.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Mamba2State {
    /// The convolution's last inputs.
    pub convolution: State,
    /// `[H, P, N]`.
    pub recurrent: State,
}

/// A Mamba-2 layer: a projection, a convolution, the step, a gated norm and a projection back.
///
/// The norm takes a barrier more if a group is wider than 8,192.
#[derive(Clone, Copy, Debug)]
pub struct Mamba2 {
    shape: Mamba2Shape,
    weights: Mamba2Weights,
}

impl Mamba2 {
    /// The most nodes that `new`, `state` and `apply` take together.
    pub const NODES: usize = 24;

    /// Declares the weights.
    pub const fn new(b: &mut Builder, shape: Mamba2Shape) -> Self {
        let Mamba2Shape { frame, heads, projection_biases, formats: [into, out], .. } = shape;
        if !heads.is_multiple_of(shape.groups) {
            let (what, must_be) = ("the number of groups", "a factor of the number of heads");
            b.fail("mamba2", Fault::Setting { what, must_be });
        }
        let (hidden, projected_len) = (frame.hidden(), shape.projected_len());
        let weights = Mamba2Weights {
            input_norm: frame.declare_norm(b, "mamba2.input_norm"),
            in_proj: matrix(b, "mamba2.in_proj", projected_len, hidden, into),
            in_bias: vector_if(b, projection_biases, "mamba2.in_bias", projected_len),
            conv: b.taps("mamba2.conv", shape.channels(), shape.taps),
            conv_bias: vector_if(b, shape.conv_bias, "mamba2.conv_bias", shape.channels()),
            a_log: b.vector("mamba2.a_log", heads),
            d: b.vector("mamba2.d", heads),
            dt_bias: b.vector("mamba2.dt_bias", heads),
            norm: b.vector("mamba2.norm", shape.inner_len()),
            out_proj: matrix(b, "mamba2.out_proj", hidden, shape.inner_len(), out),
            out_bias: vector_if(b, projection_biases, "mamba2.out_bias", hidden),
        };
        Self { shape, weights }
    }

    /// What there is to load.
    pub const fn weights(&self) -> Mamba2Weights {
        self.weights
    }

    /// Declares a state for one [`apply`](Self::apply).
    pub const fn state(&self, b: &mut Builder) -> Mamba2State {
        Mamba2State {
            convolution: b.state(StateShape::convolution(self.shape.channels(), self.shape.taps)),
            recurrent: b.state(self.shape.recurrent_state()),
        }
    }

    /// Adds the layer's ops. `out` may be `x`. A state of another shape is refused.
    pub const fn apply(&self, b: &mut Builder, state: Mamba2State, x: Buffer, out: Buffer) {
        let (shape, w) = (self.shape, self.weights);
        let (inner_len, channels) = (shape.inner_len(), shape.channels());
        // The step takes N from its state, so it would run half as many groups of twice the size.
        if state.recurrent.shape().len() != shape.recurrent_state().len() {
            b.fail("mamba2", Fault::StateShape);
        }

        let in_proj = biased(shape.frame.entry(w.input_norm).linear(w.in_proj), w.in_bias);
        let projected = project(b, in_proj, x, shape.projected_len());
        let [z, raw, dt] = split(projected, [inner_len, channels, shape.heads]);

        let convolution = Convolution::new(w.conv).with_silu();
        let convolution = match w.conv_bias {
            Some(bias) => convolution.with_bias(bias),
            None => convolution,
        };
        let convolved = b.scratch(channels, Dtype::F32);
        b.convolve(convolution, state.convolution, raw, convolved);

        let (min, max) = shape.time_step_limit;
        let step = Mamba2Step::new(w.a_log, w.d).with_dt_bias(w.dt_bias);
        let [values, writes, reads] =
            split(convolved, [inner_len, shape.shared_len(), shape.shared_len()]);
        let operands = Mamba2Operands::new(values, writes, reads, dt);
        let mixed = b.scratch(inner_len, Dtype::F32);
        b.mamba2_step(step.with_time_step_limit(min, max), state.recurrent, operands, mixed);

        let norm = RmsNorm::new(shape.norm_eps).with_weight(w.norm).with_group(shape.group_len());
        let normed = b.scratch(inner_len, Dtype::F32);
        b.rms_norm(norm.with_gate_before(z), mixed, normed);

        let out_proj = biased(Linear::new(w.out_proj), w.out_bias);
        b.linear(added_to(out_proj, shape.frame.residual(x)), normed, out);
    }
}
