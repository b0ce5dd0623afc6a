//! A linear map in a twin, with any of what can be fused around it.

use deltastep::{Gating, Linear, Matrix, Norm, Vector};
use deltastep_reference::{Rng, experts, linear};

use crate::{Handles, Id, Ids, Reference, Rows, Storage, Twin};

/// The library's counterpart of a reference's activation.
pub fn gating(gating: experts::Gating) -> Gating {
    match gating {
        experts::Gating::Gelu => Gating::GELU,
        experts::Gating::Silu { alpha, up_shift, limit } => {
            Gating::silu(alpha as f32, up_shift as f32).with_limit(limit as f32)
        }
    }
}

/// The sizes and options of a linear map.
#[derive(Clone, Copy, Debug)]
pub struct MapShape {
    /// Of one route.
    pub outputs: usize,
    /// Of one route.
    pub inputs: usize,
    /// Matrices in the stack.
    pub experts: usize,
    /// Of each matrix.
    pub storage: Storage,
    /// Whether each side has a bias.
    pub has_bias: bool,
    /// If there is a norm, whether its weight is shifted.
    pub norm_shift: Option<bool>,
    /// The activation, if there is an up side.
    pub gating: Option<experts::Gating>,
}

impl MapShape {
    /// W·x alone.
    pub fn new(outputs: usize, inputs: usize, storage: Storage) -> Self {
        let (has_bias, norm_shift, gating) = (false, None, None);
        Self { outputs, inputs, experts: 1, storage, has_bias, norm_shift, gating }
    }

    /// Adds biases, a shifted norm and SiLU gating.
    #[must_use]
    pub fn with_everything(self) -> Self {
        Self { has_bias: true, norm_shift: Some(true), gating: Some(experts::Gating::SILU), ..self }
    }

    /// Declares seeded weights for it.
    pub fn seeded(self, t: &mut Twin, rng: &mut Rng) -> Map {
        let Self { outputs, inputs, experts, storage, .. } = self;
        let mut side = || Side {
            matrix: t.experts(experts, outputs, inputs, storage, rng),
            bias: self.has_bias.then(|| t.vector(rng.uniform(experts * outputs, -1.0, 1.0))),
        };
        let (first, up) = (side(), self.gating.map(|_| side()));
        let norm = self.norm_shift.map(|_| t.vector(rng.uniform(inputs, -0.75, 0.75)));
        Map { shape: self, first, up, norm, ids: None, owners: None, residual: None }
    }
}

/// A matrix with its bias.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    /// A stack, of one for a plain map.
    pub matrix: Id<Matrix>,
    /// `[experts, outputs]`.
    pub bias: Option<Id<Vector>>,
}

/// A linear map's weights, and its optional operands.
#[derive(Clone, Copy, Debug)]
pub struct Map {
    /// What it was made from.
    pub shape: MapShape,
    /// The only side, or the gate.
    pub first: Side,
    /// The up side.
    pub up: Option<Side>,
    /// The norm's weight.
    pub norm: Option<Id<Vector>>,
    /// Each route's expert.
    pub ids: Option<Ids>,
    /// The rows that sorted routes came from.
    pub owners: Option<Ids>,
    /// What is added last.
    pub residual: Option<Rows>,
}

impl Map {
    /// Of the norm. It is large enough to show if it is misplaced.
    pub const EPS: f32 = 0.01;

    /// Appends the op.
    pub fn apply(self, t: &mut Twin, x: Rows, y: Rows) {
        t.op(
            move |b, h| b.linear(self.linear(h), h.get(x), h.get(y)),
            move |r| {
                let ids = self.ids.map_or(vec![0], |ids| r.ids(ids));
                let residual = self.residual.map(|residual| r.get(residual));
                r.set(y, &self.reference(r).apply_experts(&ids, &r.get(x), residual.as_deref()));
            },
        );
    }

    /// One side by itself, with its bias and for the same routes.
    #[must_use]
    pub fn only(self, side: Side) -> Self {
        Self { first: side, up: None, norm: None, residual: None, ..self }
    }

    fn linear(&self, h: &Handles) -> Linear {
        let norm = h.get(self.norm).map(|weight| Norm::new(weight, Self::EPS));
        let norm = norm.map(|it| if self.is_shifted() { it.with_shift() } else { it });
        let up = self.shape.gating.zip(self.up);

        let it = Linear::new(h.get(self.first.matrix));
        let it = h.get(self.first.bias).into_iter().fold(it, Linear::with_bias);
        let it = norm.into_iter().fold(it, Linear::with_norm);
        let it = up.map_or(it, |(kind, up)| it.with_gating(gating(kind), h.get(up.matrix)));
        let it = h.get(self.up.and_then(|up| up.bias)).into_iter().fold(it, Linear::with_up_bias);
        let it = h.get(self.ids).into_iter().fold(it, Linear::with_experts);
        let it = h.get(self.owners).into_iter().fold(it, Linear::with_owners);
        h.get(self.residual).into_iter().fold(it, Linear::with_residual)
    }

    fn reference(&self, r: &Reference<'_>) -> linear::Linear {
        let matrix = |side: Side| linear::Matrix {
            outputs: self.shape.outputs,
            inputs: self.shape.inputs,
            weights: r.weights(side.matrix).to_vec(),
            bias: side.bias.map(|bias| r.weights(bias).to_vec()),
        };
        let norm = self.norm.map(|weight| linear::Norm {
            weight: r.weights(weight).iter().map(|w| w + f64::from(self.is_shifted())).collect(),
            eps: Self::EPS.into(),
        });
        let gating = self.shape.gating.zip(self.up.map(matrix));
        linear::Linear { matrix: matrix(self.first), norm, gating }
    }

    fn is_shifted(&self) -> bool {
        self.shape.norm_shift == Some(true)
    }
}
