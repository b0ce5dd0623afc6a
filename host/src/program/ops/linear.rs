//! Linear maps.

use deltastep_gpu::op::Count;
use deltastep_gpu::ops::{self as kernel, Settings};

use crate::program::draft::Draft;
use crate::{Buffer, Builder, Indices, Matrix, Vector};

/// An RMS norm of a linear map's inputs, or of each head in attention: x / √(mean(x²) + eps) · weight.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    pub(super) weight: Vector,
    pub(super) eps: f32,
    pub(super) shift: f32,
}

impl Norm {
    /// `weight` is as wide as what it norms, and `eps` is positive.
    pub const fn new(weight: Vector, eps: f32) -> Self {
        Self { weight, eps, shift: 0.0 }
    }

    /// Multiplies by 1 + weight.
    #[must_use]
    pub const fn with_shift(self) -> Self {
        Self { shift: 1.0, ..self }
    }
}

/// The activation that joins a gate and an up side.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gating(pub(in crate::program) kernel::Gating);

impl Gating {
    /// gate·σ(gate)·up.
    pub const SILU: Self = Self::silu(1.0, 0.0);

    /// ½·gate·(1 + tanh(√(2/π)·(gate + 0.044715·gate³)))·up.
    pub const GELU: Self = {
        let linear = core::f64::consts::FRAC_2_SQRT_PI * core::f64::consts::SQRT_2;
        Self(kernel::Gating {
            linear: linear as f32,
            cubic: (0.044715 * linear) as f32,
            ..Self::SILU.0
        })
    };

    /// gate·σ(alpha·gate)·(up + up_shift).
    pub const fn silu(alpha: f32, up_shift: f32) -> Self {
        Self(kernel::Gating { linear: alpha, cubic: 0.0, limit: f32::INFINITY, up_shift })
    }

    /// First holds the gate to at most `limit`, and the up side to ±`limit`.
    #[must_use]
    pub const fn with_limit(self, limit: f32) -> Self {
        Self(kernel::Gating { limit, ..self.0 })
    }

    pub(in crate::program) const fn check(&self, op: &mut Draft) {
        op.require(
            self.0.linear.is_finite() && self.0.up_shift.is_finite(),
            "alpha and up_shift",
            "finite",
        );
        op.require(self.0.limit > 0.0, "the limit", "positive");
    }
}

/// The weights and options of [`Builder::linear`].
#[derive(Clone, Copy, Debug)]
pub struct Linear {
    matrix: Matrix,
    bias: Option<Vector>,
    norm: Option<Norm>,
    up: Option<(Gating, Matrix)>,
    up_bias: Option<Vector>,
    residual: Option<Buffer>,
    ids: Option<Indices>,
    owners: Option<Indices>,
    is_by_head: bool,
}

impl Linear {
    /// W·x.
    pub const fn new(matrix: Matrix) -> Self {
        Self {
            matrix,
            bias: None,
            norm: None,
            up: None,
            up_bias: None,
            residual: None,
            ids: None,
            owners: None,
            is_by_head: false,
        }
    }

    /// Adds a bias: `[outputs]`, or `[experts, outputs]` for a stack.
    #[must_use]
    pub const fn with_bias(self, bias: Vector) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Norms the inputs first.
    #[must_use]
    pub const fn with_norm(self, norm: Norm) -> Self {
        Self { norm: Some(norm), ..self }
    }

    /// Makes the map a gate, and joins it with `up`·x. Both matrices have the same shape and format.
    #[must_use]
    pub const fn with_gating(self, gating: Gating, up: Matrix) -> Self {
        Self { up: Some((gating, up)), ..self }
    }

    /// Adds a bias to the up side.
    #[must_use]
    pub const fn with_up_bias(self, bias: Vector) -> Self {
        Self { up_bias: Some(bias), ..self }
    }

    /// Adds `residual` last. It may be the output itself.
    #[must_use]
    pub const fn with_residual(self, residual: Buffer) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Gives each token a route for each of its `ids`, through that matrix of a stack.
    ///
    /// The output holds the routes side by side. So do the inputs, unless all routes of a token share
    /// them. Neighbouring routes with the same id share one read of the weights.
    #[must_use]
    pub const fn with_experts(self, ids: Indices) -> Self {
        Self { ids: Some(ids), ..self }
    }

    /// Gives each head a matrix of its own, from a stack. The inputs are cut into an equal piece for
    /// each, of which it takes the start. The output holds the heads side by side.
    #[must_use]
    pub const fn by_head(self) -> Self {
        Self { is_by_head: true, ..self }
    }

    /// For routes that were sorted: `owners` has the row that each came from, whose slot fails if the
    /// route does.
    #[must_use]
    pub const fn with_owners(self, owners: Indices) -> Self {
        Self { owners: Some(owners), ..self }
    }
}

impl Builder<'_> {
    /// A linear map, with what is fused before and after it. The result has the bits of those ops run
    /// one by one through f32 buffers.
    pub const fn linear(&mut self, linear: Linear, x: Buffer, output: Buffer) {
        let (mut op, shape) = (self.begin("linear"), linear.matrix.shape);
        let routes = if let Some(ids) = linear.ids { ids.width() } else { shape.experts() };
        let (inputs, width) = (shape.inputs(), routes.saturating_mul(shape.outputs()));
        let biases = shape.experts().saturating_mul(shape.outputs());
        let route_step = if linear.is_by_head {
            op.require(linear.ids.is_none(), "a map by head", "given no ids");
            x.head_step(routes, inputs)
        } else {
            let has_ids = linear.ids.is_some();
            op.require(has_ids || shape.experts() == 1, "a stack", "given the ids of experts");
            if x.width() == inputs { 0 } else { inputs }
        };
        op.require(
            linear.up.is_some() || linear.up_bias.is_none(),
            "an up bias",
            "given with gating",
        );

        op.reads("x", x, if route_step == 0 { inputs } else { routes.saturating_mul(route_step) });
        op.uses("matrix", linear.matrix.key);
        let (gating, sides) = if let Some((gating, up)) = linear.up {
            let its = up.shape;
            let is_alike = its.outputs() == shape.outputs()
                && its.inputs() == inputs
                && its.experts() == shape.experts();
            op.require(
                is_alike && its.format().is(shape.format()),
                "`up`",
                "shaped and stored like the gate",
            );
            op.uses("up", up.key);
            gating.check(&mut op);
            (gating, 2)
        } else {
            op.skips();
            (Gating::SILU, 1)
        };
        let (eps, shift) = if let Some(norm) = linear.norm {
            op.epsilon(norm.eps);
            op.reads("norm", norm.weight.as_buffer(), inputs);
            (norm.eps, norm.shift)
        } else {
            op.skips();
            (0.0, 0.0)
        };
        op.may_index("ids", linear.ids, routes);
        op.may_index("owners", linear.owners, routes);
        op.may_use("bias", linear.bias, biases);
        op.may_use("up_bias", linear.up_bias, biases);
        op.may_read("residual", linear.residual, width);
        op.in_place();
        op.writes("output", output, width);
        if op.has_failed() {
            return;
        }

        let (layout, max_routes) = (shape.layout(), (op.max_rows() * routes) as u32);
        op.end(Settings::Linear(kernel::linear::Linear {
            layout,
            tiles: Count::new(layout.tiles()),
            routes: Count::new(routes as u32),
            route_step: route_step as u32,
            experts: shape.experts() as u32,
            sides,
            sizes: kernel::linear::Sizes::new(&layout, sides, max_routes),
            eps,
            shift,
            gating: gating.0,
        }));
    }
}
