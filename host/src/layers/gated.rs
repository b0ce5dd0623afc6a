//! The three maps of a gated MLP, which an expert has too.

use super::frame::Entry;
use super::projection::{biased, project, vector_if};
use crate::{
    Activate, Buffer, Builder, Dtype, Format, Gating, Indices, Linear, Matrix, MatrixShape, Vector,
};

/// The weights of down(gating(gate(x), up(x))). For routed experts each is a stack, with one more
/// dimension in front.
///
/// Where a checkpoint joins gate and up in one matrix, load them with
/// [`gate_of`](crate::MatrixData::gate_of) and [`up_of`](crate::MatrixData::up_of), and their
/// biases with [`gate_and_up`](crate::Loader::gate_and_up).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GatedWeights {
    /// `[width, hidden]`.
    pub gate: Matrix,
    /// `[width, hidden]`.
    pub up: Matrix,
    /// `[hidden, width]`.
    pub down: Matrix,
    /// `[width]`, if the shape has biases.
    pub gate_bias: Option<Vector>,
    /// `[width]`, likewise.
    pub up_bias: Option<Vector>,
    /// `[hidden]`, likewise.
    pub down_bias: Option<Vector>,
}

/// The names of [`GatedWeights`] in errors.
macro_rules! names {
    ($prefix:literal) => {
        [
            concat!($prefix, ".gate"),
            concat!($prefix, ".up"),
            concat!($prefix, ".down"),
            concat!($prefix, ".gate_bias"),
            concat!($prefix, ".up_bias"),
            concat!($prefix, ".down_bias"),
        ]
    };
}
pub(super) use names;

#[derive(Clone, Copy, Debug)]
pub(super) struct GatedShape {
    pub hidden: usize,
    pub width: usize,
    /// 1 for an MLP.
    pub experts: usize,
    pub gating: Gating,
    pub biases: bool,
    /// Of gate, up and down.
    pub formats: [Format; 3],
}

impl GatedShape {
    pub const fn new(hidden: usize, width: usize, format: Format) -> Self {
        let (gating, formats) = (Gating::SILU, [format; _]);
        Self { hidden, width, experts: 1, gating, biases: false, formats }
    }

    pub const fn declare(self, b: &mut Builder, names: [&'static str; 6]) -> Gated {
        let Self { hidden, width, experts, biases, formats, .. } = self;
        let [gate, up, down, gate_bias, up_bias, down_bias] = names;
        let weights = GatedWeights {
            gate: b.matrix(gate, MatrixShape::new(width, hidden, formats[0]).with_experts(experts)),
            up: b.matrix(up, MatrixShape::new(width, hidden, formats[1]).with_experts(experts)),
            down: b.matrix(down, MatrixShape::new(hidden, width, formats[2]).with_experts(experts)),
            gate_bias: vector_if(b, biases, gate_bias, experts.saturating_mul(width)),
            up_bias: vector_if(b, biases, up_bias, experts.saturating_mul(width)),
            down_bias: vector_if(b, biases, down_bias, experts.saturating_mul(hidden)),
        };
        Gated { shape: self, weights }
    }
}

/// A gated MLP in two halves, so that a layer can put other ops between them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gated {
    shape: GatedShape,
    pub weights: GatedWeights,
}

impl Gated {
    /// Adds the first half, gating(gate(x), up(x)): once, or for each of the `routes`.
    pub const fn widen(
        &self,
        b: &mut Builder,
        entry: Entry,
        routes: Option<Routes>,
        x: Buffer,
    ) -> Buffer {
        let (GatedShape { width, gating, formats, .. }, w) = (self.shape, self.weights);
        let count = if let Some(routes) = routes { routes.ids.width() } else { 1 };
        let width = width.saturating_mul(count);
        let gate = routed(biased(entry.linear(w.gate), w.gate_bias), routes);
        if formats[0].is(formats[1]) {
            let both = gate.with_gating(gating, w.up);
            let both = if let Some(bias) = w.up_bias { both.with_up_bias(bias) } else { both };
            return project(b, both, x, width);
        }
        // One op reads one format.
        let gate = project(b, gate, x, width);
        let up = project(b, routed(biased(entry.linear(w.up), w.up_bias), routes), x, width);
        let activate = match routes {
            Some(Routes { owners: Some(owners), .. }) => Activate::new(gating).with_owners(owners),
            _ => Activate::new(gating),
        };
        let activated = b.scratch(width, Dtype::F32);
        b.activate(activate, gate, up, activated);
        activated
    }

    /// The map of the second half.
    pub const fn down(&self, routes: Option<Routes>) -> Linear {
        routed(biased(Linear::new(self.weights.down), self.weights.down_bias), routes)
    }
}

/// The experts that rows go through.
#[derive(Clone, Copy)]
pub(super) struct Routes {
    pub ids: Indices,
    /// Where each route came from, if they have been sorted.
    pub owners: Option<Indices>,
}

const fn routed(linear: Linear, routes: Option<Routes>) -> Linear {
    let Some(Routes { ids, owners }) = routes else { return linear };
    let linear = linear.with_experts(ids);
    if let Some(owners) = owners { linear.with_owners(owners) } else { linear }
}
