//! The mixture of experts.
//!
//! The shared expert runs beside the first stages of the routed ones, where the router leaves most
//! blocks idle, and so takes no barrier of its own:
//!
//! | Stage | Routed experts | Shared expert |
//! |---|---|---|
//! | 1 | the logits | gate and up; the logit of its scale |
//! | 2 | the router | down; the sigmoid of that logit |
//! | 3 | compact, if there is room for several rows | its scale, and the residual |
//! | 4 | gate and up, with their biases and the activation | |
//! | 5 | down, with its bias | |
//! | 6 | route, onto the shared expert's result | |

use super::gated::{Gated, GatedShape, Routes, names};
use super::projection::{added_to, biased, matrix, project, vector_if};
use super::{Frame, GatedWeights};
use crate::program::Scope;
use crate::{
    Activation, Buffer, Builder, Compacted, Dtype, Error, Fault, Format, Gating, Matrix, Route,
    Router, Vector,
};

/// One of the matrices in [`ExpertsWeights`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ExpertsProjection {
    /// To the router's logits.
    Router,
    /// The routed experts' gate.
    Gate,
    /// Their up.
    Up,
    /// Their down.
    Down,
    /// The shared expert's gate.
    SharedGate,
    /// Its up.
    SharedUp,
    /// Its down.
    SharedDown,
    /// The one row whose sigmoid scales the shared expert.
    SharedScale,
}

/// The sizes and options of an [`Experts`] layer.
///
/// ```
/// use deltastep::layers::{ExpertsShape, Frame};
/// use deltastep::{Dtype, Error, Fault, Format, Router};
///
/// const BF16: Format = Format::Float(Dtype::Bf16);
/// const QWEN: ExpertsShape =
///     ExpertsShape::new(Frame::new(2048), 256, 8, 512, BF16).with_scaled_shared_expert(512);
/// const KIMI: ExpertsShape = ExpertsShape::new(Frame::new(2304), 256, 8, 1024, BF16)
///     .with_router(Router::sigmoid().with_renormalization().with_scale(2.446))
///     .with_selection_bias()
///     .with_shared_expert(1024);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ExpertsShape {
    frame: Frame,
    experts: usize,
    routes: usize,
    width: usize,
    router: Router,
    logit_bias: bool,
    selection_bias: bool,
    gating: Gating,
    biases: bool,
    shared_width: Option<usize>,
    shared_is_scaled: bool,
    formats: [Format; 8],
}

impl ExpertsShape {
    /// `experts` gated MLPs that are `width` wide inside, of which a token takes `routes`.
    ///
    /// The router is a renormalised softmax, the activation is [`Gating::SILU`], and every matrix
    /// is in `format`. There are no biases and no shared expert.
    pub const fn new(
        frame: Frame,
        experts: usize,
        routes: usize,
        width: usize,
        format: Format,
    ) -> Self {
        Self {
            frame,
            experts,
            routes,
            width,
            router: Router::softmax().with_renormalization(),
            logit_bias: false,
            selection_bias: false,
            gating: Gating::SILU,
            biases: false,
            shared_width: None,
            shared_is_scaled: false,
            formats: [format; _],
        }
    }

    /// Sets how experts are picked and weighed.
    #[must_use]
    pub const fn with_router(self, router: Router) -> Self {
        Self { router, ..self }
    }

    /// Gives the map to the router's logits a bias.
    #[must_use]
    pub const fn with_logit_bias(self) -> Self {
        Self { logit_bias: true, ..self }
    }

    /// Declares a weight for a sigmoid router's [`with_bias`](Router::with_bias), which sways the
    /// choice but not the weighing.
    #[must_use]
    pub const fn with_selection_bias(self) -> Self {
        Self { selection_bias: true, ..self }
    }

    /// Sets the activation of all experts, the shared one too.
    #[must_use]
    pub const fn with_gating(self, gating: Gating) -> Self {
        Self { gating, ..self }
    }

    /// Gives each of a routed expert's three maps a bias.
    #[must_use]
    pub const fn with_biases(self) -> Self {
        Self { biases: true, ..self }
    }

    /// Adds an expert that every token takes, `width` wide inside.
    #[must_use]
    pub const fn with_shared_expert(self, width: usize) -> Self {
        Self { shared_width: Some(width), shared_is_scaled: false, ..self }
    }

    /// The same, times the sigmoid of a one-row map of the input.
    #[must_use]
    pub const fn with_scaled_shared_expert(self, width: usize) -> Self {
        Self { shared_is_scaled: true, ..self.with_shared_expert(width) }
    }

    /// Gives one matrix, or one stack, a format of its own. If a gate and its up differ, they take
    /// a barrier more.
    #[must_use]
    pub const fn with_format(mut self, projection: ExpertsProjection, format: Format) -> Self {
        self.formats[projection as usize] = format;
        self
    }
}

/// The weights of an [`Experts`] layer. Those that are optional are there if the shape asks.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ExpertsWeights {
    /// `[hidden]`, if the frame has a norm.
    pub input_norm: Option<Vector>,
    /// `[experts, hidden]`.
    pub router: Matrix,
    /// `[experts]`.
    pub logit_bias: Option<Vector>,
    /// `[experts]`: Kimi's `e_score_correction_bias`.
    pub selection_bias: Option<Vector>,
    /// Stacks, to load whole or [one expert at a time](crate::Loader::expert).
    pub routed: GatedWeights,
    /// The shared expert.
    pub shared: Option<GatedWeights>,
    /// `[1, hidden]`: Qwen's `shared_expert_gate`.
    pub shared_scale: Option<Matrix>,
}

/// A mixture of experts: the weighted sum of those that the router picks, plus a shared one.
///
/// In a program with room for one row, the token reads its experts directly. With room for more, and
/// in a prefill, the routes are first sorted by expert, so that up to 16 of them share one read of its
/// weights. The bits are the same.
#[derive(Clone, Copy, Debug)]
pub struct Experts {
    shape: ExpertsShape,
    weights: ExpertsWeights,
    routed: Gated,
    shared: Option<Gated>,
}

impl Experts {
    /// The most nodes that `new` and `apply` take together.
    pub const NODES: usize = 55;

    /// Declares the weights.
    pub const fn new(b: &mut Builder, shape: ExpertsShape) -> Self {
        let ExpertsShape { frame, experts, width, gating, biases, formats, .. } = shape;
        let [router, gate, up, down, shared_gate, shared_up, shared_down, scale] = formats;
        let (hidden, max) = (frame.hidden(), Router::MAX_ROUTES);
        b.check("experts", Error::check_range("the number of routes", shape.routes, 1, max));

        let routed =
            GatedShape { hidden, width, experts, gating, biases, formats: [gate, up, down] };
        let shared = if let Some(width) = shape.shared_width {
            let formats = [shared_gate, shared_up, shared_down];
            let shared = GatedShape { width, experts: 1, biases: false, formats, ..routed };
            Some(shared.declare(b, names!("experts.shared")))
        } else {
            None
        };
        let routed = routed.declare(b, names!("experts.routed"));
        let weights = ExpertsWeights {
            input_norm: frame.declare_norm(b, "experts.input_norm"),
            router: matrix(b, "experts.router", experts, hidden, router),
            logit_bias: vector_if(b, shape.logit_bias, "experts.logit_bias", experts),
            selection_bias: vector_if(b, shape.selection_bias, "experts.selection_bias", experts),
            routed: routed.weights,
            shared: if let Some(shared) = shared { Some(shared.weights) } else { None },
            shared_scale: if shape.shared_is_scaled {
                Some(matrix(b, "experts.shared_scale", 1, hidden, scale))
            } else {
                None
            },
        };
        Self { shape, weights, routed, shared }
    }

    /// What there is to load.
    pub const fn weights(&self) -> ExpertsWeights {
        self.weights
    }

    /// Adds the layer's ops. `out` may be `x`.
    pub const fn apply(&self, b: &mut Builder, x: Buffer, out: Buffer) {
        let (ExpertsShape { frame, experts, routes, .. }, w) = (self.shape, self.weights);
        let entry = frame.entry(w.input_norm);
        // The last op sizes its inputs by `out`, and so would blame them.
        if out.width() != frame.hidden() {
            let (expected, actual) = (frame.hidden(), out.width());
            b.fail("experts", Fault::Width { operand: "out", expected, actual });
        }

        let logits = project(b, biased(entry.linear(w.router), w.logit_bias), x, experts);
        let shared = match self.shared {
            Some(shared) => Some((shared.widen(b, entry, None, x), shared.down(None))),
            None => None,
        };
        let scale = match w.shared_scale {
            Some(row) => Some(project(b, entry.linear(row), x, 1)),
            None => None,
        };

        let router = self.shape.router;
        let router =
            if let Some(bias) = w.selection_bias { router.with_bias(bias) } else { router };
        let (ids, weights) = (b.indices(routes), b.scratch(routes, Dtype::F32));
        b.router(router, logits, ids, weights);

        // What the routed experts are added to.
        let mut base = frame.residual(x);
        if let Some((wide, down)) = shared {
            base = Some(match scale {
                Some(logit) => {
                    let unscaled = project(b, down, wide, frame.hidden());
                    add_scaled(b, logit, unscaled, base)
                }
                None => project(b, added_to(down, base), wide, frame.hidden()),
            });
        }

        let route = route_onto(weights, base);
        let steps_sort = b.capacity().rows() > 1;
        if !steps_sort {
            b.set_scope(Scope::Steps);
            let results = self.run_routed(b, Routes { ids, owners: None }, x);
            b.route(route, results, out);
        }
        if steps_sort || b.prefills() {
            b.set_scope(if steps_sort { Scope::All } else { Scope::Pieces });
            let rows = b.scratch(self.routed_len(), Dtype::F32);
            let [sorted, positions, owners] =
                [b.indices(routes), b.indices(routes), b.indices(routes)];
            b.compact(experts, x, ids, Compacted::new(rows, sorted, positions, owners));
            let results = self.run_routed(b, Routes { ids: sorted, owners: Some(owners) }, rows);
            b.route(route.with_positions(positions), results, out);
        }
        b.set_scope(Scope::All);
    }

    /// Passes each route through its expert.
    const fn run_routed(&self, b: &mut Builder, routes: Routes, x: Buffer) -> Buffer {
        let entry = self.shape.frame.entry(self.weights.input_norm);
        let wide = self.routed.widen(b, entry, Some(routes), x);
        project(b, self.routed.down(Some(routes)), wide, self.routed_len())
    }

    /// The width of a token's routes, side by side.
    const fn routed_len(&self) -> usize {
        self.shape.routes.saturating_mul(self.shape.frame.hidden())
    }
}

/// σ(logit)·x + base, which is a route of one.
const fn add_scaled(b: &mut Builder, logit: Buffer, x: Buffer, base: Option<Buffer>) -> Buffer {
    b.activation(Activation::Sigmoid, logit, logit);
    let sum = b.scratch(x.width(), Dtype::F32);
    b.route(route_onto(logit, base), x, sum);
    sum
}

const fn route_onto(weights: Buffer, base: Option<Buffer>) -> Route {
    if let Some(base) = base {
        Route::new(weights).with_residual(base)
    } else {
        Route::new(weights)
    }
}
