//! The Mamba-2 step.

use deltastep_gpu::ops::{Settings, recurrent as kernel};

use super::{per_head, sharing};
use crate::{Buffer, Builder, State, StateShape, Vector};

/// The weights and options of [`Builder::mamba2_step`]. Each vector has one element for each head.
#[derive(Clone, Copy, Debug)]
pub struct Mamba2Step {
    a_log: Vector,
    d: Vector,
    dt_bias: Option<Vector>,
    time_step_limit: [f32; 2],
}

impl Mamba2Step {
    /// A step whose Δ is softplus(dt).
    pub const fn new(a_log: Vector, d: Vector) -> Self {
        Self { a_log, d, dt_bias: None, time_step_limit: [0.0, f32::INFINITY] }
    }

    /// First adds a bias to dt.
    #[must_use]
    pub const fn with_dt_bias(self, dt_bias: Vector) -> Self {
        Self { dt_bias: Some(dt_bias), ..self }
    }

    /// Holds Δ between `min`, which is not negative, and `max`, which may be infinite.
    #[must_use]
    pub const fn with_time_step_limit(self, min: f32, max: f32) -> Self {
        Self { time_step_limit: [min, max], ..self }
    }
}

/// The inputs of [`Builder::mamba2_step`].
#[derive(Clone, Copy, Debug)]
pub struct Mamba2Operands {
    x: Buffer,
    b: Buffer,
    c: Buffer,
    dt: Buffer,
}

impl Mamba2Operands {
    /// `x` is `[heads, head_dim]`, `b` and `c` are `[groups, state_size]`, and `dt` is `[heads]`.
    /// Neighbouring heads share a group.
    pub const fn new(x: Buffer, b: Buffer, c: Buffer, dt: Buffer) -> Self {
        Self { x, b, c, dt }
    }
}

impl Builder<'_> {
    /// The part of a Mamba-2 layer between its convolution and its norm. For each head:
    ///
    /// ```text
    /// Δ = clamp(softplus(dt + dt_bias), time_step_limit)
    /// S ← exp(−exp(A_log)·Δ)·S + Δ·x·Bᵀ          y = S·C + D·x
    /// ```
    ///
    /// The state has [`StateShape::mamba2`].
    pub const fn mamba2_step(
        &mut self,
        step: Mamba2Step,
        state: State,
        inputs: Mamba2Operands,
        y: Buffer,
    ) {
        let (mut op, Mamba2Operands { x, b, c, dt }) = (self.begin("mamba2_step"), inputs);
        let (heads, time_step_limit @ [min, max]) = (step.a_log.width(), step.time_step_limit);
        let is_range = 0.0 <= min && min <= max && min.is_finite();
        op.require(is_range, "the time step limit", "a range from a finite minimum of 0 or more");
        let head_dim = per_head(&mut op, "the width of `x`", x.width(), heads);
        let shape = StateShape::mamba2(heads, head_dim, state.shape.depth);

        op.reads("x", x, x.width());
        op.reads("b", b, b.width());
        op.reads("c", c, b.width());
        op.reads("dt", dt, heads);
        op.writes("y", y, x.width());
        op.steps(state, shape);
        op.reads("a_log", step.a_log.as_buffer(), heads);
        op.reads("d", step.d.as_buffer(), heads);
        op.may_use("dt_bias", step.dt_bias, heads);
        if let Some(per_group) = sharing(&mut op, "the width of `b`", b.width(), shape) {
            let tiling = shape.tiling();
            op.end(Settings::Mamba2(kernel::Mamba2 { tiling, per_group, time_step_limit }));
        }
    }
}
