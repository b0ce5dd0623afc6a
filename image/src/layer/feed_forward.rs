//! Gated MLPs, alone and as experts.

use super::{Frame, Needs};
use crate::Role;
use crate::settings::{settings, words};

words! {
    /// The activation of an MLP's gate.
    enum Gating as "gating" {
        Silu = "silu",
        /// GELU in its tanh form.
        GeluTanh = "gelu_tanh",
    }

    /// What a router makes of its logits.
    enum Scores as "kind of score" {
        Softmax = "softmax",
        Sigmoid = "sigmoid",
    }
}

settings! {
    /// `down`·(gating(`gate`·x)·`up`·x).
    struct Mlp {
        /// What stands around it.
        frame: Frame,
        /// The rows of `gate` and `up`.
        width: u32,
        /// The activation.
        gating: Gating,
        /// All three maps have biases.
        biases: bool,
    }

    /// The weighted sum of the MLPs that `router` picks from the stacks `gate`, `up` and `down`, plus
    /// the MLP `shared_gate`, `shared_up`, `shared_down`.
    struct Experts {
        /// What stands around it.
        frame: Frame,
        /// The MLPs in the stacks.
        experts: u32,
        /// How many a token uses.
        routes: u32,
        /// The width of each.
        width: u32,
        /// The activation of all.
        gating: Gating,
        /// The scores, which are the weights of the sum.
        scores: Scores,
        /// Sigmoid scores have `score_bias` added for the choice, but not for the weights.
        score_bias: bool,
        /// Groups of neighbouring experts, for sigmoid scores. With 0 there are none.
        groups: u32,
        /// The choice is made inside so many groups, those whose two best scores sum highest.
        kept_groups: u32,
        /// The weights are divided by their sum.
        renormalize: bool,
        /// They are then multiplied by this.
        scale: Option<f32>,
        /// The width of the shared MLP. With 0 there is none.
        shared_width: u32,
        /// The shared MLP is multiplied by σ(`shared_scale`·x).
        shared_scale: bool,
    }
}

/// Gate, up and down.
fn list_maps(needs: &mut Needs, [gate, up, down]: [Role; 3], stack: u32, width: u32, hidden: u32) {
    needs.stack(gate, stack, width, hidden);
    needs.stack(up, stack, width, hidden);
    needs.stack(down, stack, hidden, width);
}

impl Mlp {
    pub(super) fn list_needs(&self, needs: &mut Needs) {
        let Self { frame: Frame { hidden, .. }, width, biases, .. } = *self;
        list_maps(needs, [Role::Gate, Role::Up, Role::Down], 1, width, hidden);
        needs.vector_if(biases, Role::GateBias, width);
        needs.vector_if(biases, Role::UpBias, width);
        needs.vector_if(biases, Role::DownBias, hidden);
    }
}

impl Experts {
    pub(super) fn list_needs(&self, needs: &mut Needs) {
        let Self { frame: Frame { hidden, .. }, experts, width, shared_width, .. } = *self;
        needs.matrix(Role::Router, experts, hidden);
        needs.vector_if(self.score_bias, Role::ScoreBias, experts);
        list_maps(needs, [Role::Gate, Role::Up, Role::Down], experts, width, hidden);
        if shared_width > 0 {
            let roles = [Role::SharedGate, Role::SharedUp, Role::SharedDown];
            list_maps(needs, roles, 1, shared_width, hidden);
            if self.shared_scale {
                needs.matrix(Role::SharedScale, 1, hidden);
            }
        }
    }
}
