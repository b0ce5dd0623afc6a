//! The choice of a token's experts.

use deltastep_gpu::ops::{Settings, experts as kernel};

use crate::program::draft::Draft;
use crate::{Buffer, Builder, Indices, Vector};

/// The rule of [`Builder::router`].
///
/// ```
/// # use deltastep::{Builder, Capacity, Node, Router};
/// # let mut nodes = [Node::EMPTY];
/// # let bias = Builder::new(&mut nodes, Capacity::ONE).vector("bias", 256);
/// let qwen = Router::softmax().with_renormalization();
/// let kimi = Router::sigmoid().with_bias(bias).with_renormalization().with_scale(2.446);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Router {
    is_softmax: bool,
    bias: Option<Vector>,
    groups: usize,
    kept_groups: usize,
    renormalizes: bool,
    scale: f32,
}

impl Router {
    /// The most experts that one token goes to.
    pub const MAX_ROUTES: usize = kernel::MAX_ROUTES as usize;

    /// The most groups of experts.
    pub const MAX_GROUPS: usize = kernel::MAX_GROUPS as usize;

    /// Scores the experts by the softmax of all logits. It chooses by the logits themselves, which
    /// still differ where their scores round to the same number.
    pub const fn softmax() -> Self {
        Self { is_softmax: true, ..Self::sigmoid() }
    }

    /// Scores each expert by the sigmoid of its logit.
    pub const fn sigmoid() -> Self {
        Self {
            is_softmax: false,
            bias: None,
            groups: 1,
            kept_groups: 1,
            renormalizes: false,
            scale: 1.0,
        }
    }

    /// Chooses by sigmoid plus `bias`, but still weighs by the sigmoid alone.
    #[must_use]
    pub const fn with_bias(self, bias: Vector) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Cuts the experts into equal `groups` of neighbours, and chooses only within the best `kept`. A
    /// group is as good as the sum of its two best sigmoids, with their bias.
    #[must_use]
    pub const fn with_groups(self, groups: usize, kept: usize) -> Self {
        Self { groups, kept_groups: kept, ..self }
    }

    /// Divides the chosen scores by their sum plus 1e-20.
    #[must_use]
    pub const fn with_renormalization(self) -> Self {
        Self { renormalizes: true, ..self }
    }

    /// Multiplies the weights last.
    #[must_use]
    pub const fn with_scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    const fn check(&self, op: &mut Draft, experts: usize, routes: usize) {
        op.experts(experts);
        op.routes(routes);
        op.range("the number of groups", self.groups, 1, Self::MAX_GROUPS);
        op.range("the number of kept groups", self.kept_groups, 1, self.groups);
        op.require(self.scale.is_finite(), "the scale", "finite");
        let is_plain = self.bias.is_none() && self.kept_groups == self.groups;
        op.require(is_plain || !self.is_softmax, "a router with a bias or groups", "a sigmoid one");
        if op.has_failed() {
            return;
        }
        let size = experts / self.groups;
        op.require(
            size * self.groups == experts,
            "the number of experts",
            "a multiple of the groups",
        );
        op.require(size >= 2 || self.kept_groups == self.groups, "a group", "two experts or more");
        op.range("the number of routes", routes, 1, self.kept_groups * size);
    }
}

impl Builder<'_> {
    /// Chooses each token's best experts from its `logits`, one for each of `ids`, and gives their
    /// `weights`. The best comes first, and a tie goes to the lower index.
    ///
    /// A logit that is not finite fails the step, and the ids are still distinct and in range.
    pub const fn router(&mut self, router: Router, logits: Buffer, ids: Indices, weights: Buffer) {
        let (mut op, experts, routes) = (self.begin("router"), logits.width(), ids.width());
        op.reads("logits", logits, experts);
        op.writes("ids", ids.0, routes);
        op.writes("weights", weights, routes);
        op.may_use("bias", router.bias, experts);
        router.check(&mut op, experts, routes);
        if op.has_failed() {
            return;
        }
        op.end(Settings::Router(kernel::Router {
            experts: experts as u32,
            routes: routes as u32,
            groups: router.groups as u32,
            group_size: (experts / router.groups) as u32,
            kept_groups: router.kept_groups as u32,
            scale: router.scale,
            is_softmax: router.is_softmax,
            renormalizes: router.renormalizes,
        }));
    }
}
