//! The weighted sum of a token's routes.

use deltastep_gpu::op::Count;
use deltastep_gpu::ops::{Settings, experts as kernel};

use crate::{Buffer, Builder, Indices};

/// The weights and options of [`Builder::route`].
#[derive(Clone, Copy, Debug)]
pub struct Route {
    weights: Buffer,
    positions: Option<Indices>,
    residual: Option<Buffer>,
}

impl Route {
    /// For tokens whose routes lie side by side in their own row, one for each of `weights`.
    pub const fn new(weights: Buffer) -> Self {
        Self { weights, positions: None, residual: None }
    }

    /// For sorted routes: see [`Compacted::new`](crate::Compacted::new). A position that names no
    /// route of the call fails its slot's step.
    #[must_use]
    pub const fn with_positions(self, positions: Indices) -> Self {
        Self { positions: Some(positions), ..self }
    }

    /// Adds `residual` last. It may be the output itself.
    #[must_use]
    pub const fn with_residual(self, residual: Buffer) -> Self {
        Self { residual: Some(residual), ..self }
    }
}

impl Builder<'_> {
    /// Weighs each token's `routes` and sums them, in f32 and in the order of the weights.
    ///
    /// With a [`router`](Self::router) and two linear maps, that makes the direct path through a
    /// mixture of experts. Sorting the routes first changes no bit of the result.
    ///
    /// ```
    /// use deltastep::{Builder, Capacity, Dtype, Format, Gating, Linear, MatrixShape, Node};
    /// use deltastep::{Route, Router};
    ///
    /// let mut nodes = [Node::EMPTY; 16];
    /// let mut b = Builder::new(&mut nodes, Capacity::ONE);
    /// let (x, logits) = (b.input("x", 64, Dtype::F32), b.input("logits", 16, Dtype::F32));
    /// let y = b.output("y", 64, Dtype::F32);
    /// let stack = MatrixShape::new(64, 64, Format::affine(4, 64, Dtype::Bf16)).with_experts(16);
    /// let [gate, up, down] = ["gate", "up", "down"].map(|name| b.matrix(name, stack));
    ///
    /// let (ids, weights) = (b.indices(2), b.scratch(2, Dtype::F32));
    /// let (hidden, routes) = (b.scratch(2 * 64, Dtype::F32), b.scratch(2 * 64, Dtype::F32));
    /// b.router(Router::softmax().with_renormalization(), logits, ids, weights);
    /// b.linear(Linear::new(gate).with_gating(Gating::SILU, up).with_experts(ids), x, hidden);
    /// b.linear(Linear::new(down).with_experts(ids), hidden, routes);
    /// b.route(Route::new(weights), routes, y);
    /// b.try_footprint()?;
    /// # Ok::<(), deltastep::Error>(())
    /// ```
    pub const fn route(&mut self, route: Route, routes: Buffer, output: Buffer) {
        let (mut op, count, width) = (self.begin("route"), route.weights.width(), output.width());
        op.reads("routes", routes, count.saturating_mul(width));
        op.reads("weights", route.weights, count);
        op.routes(count);
        op.may_index("positions", route.positions, count);
        op.may_read("residual", route.residual, width);
        op.in_place();
        op.writes("output", output, width);
        if op.has_failed() {
            return;
        }
        let pieces = kernel::Pieces::new(1, width as u32);
        op.end(Settings::Route(kernel::Route { pieces, routes: Count::new(count as u32) }));
    }
}
