//! Routers, and the stages between them and the experts.

use deltastep::Dtype;
use deltastep_reference::experts::{GateUp, Gating, Groups, Router, Score};

use crate::{Case, Mixture, Rows, Sides, Storage, Twin};

/// Its limit is inside the range of the inputs.
pub(super) const CLAMPED_SILU: Gating = Gating::Silu { alpha: 1.702, up_shift: 1.0, limit: 1.25 };

pub fn cases() -> Vec<Case> {
    let qwen = Router { renormalizes: true, ..Router::new(Score::Softmax) };
    let kimi = Router { renormalizes: true, scale: 2.446, ..Router::new(Score::Sigmoid) };
    let in_groups = |count, kept| Router { groups: Some(Groups { count, kept }), ..kimi.clone() };
    vec![
        router("softmax", Router::new(Score::Softmax), 61, 3),
        router("renormalised softmax", qwen.clone(), 1024, 32),
        router("sigmoid", Router::new(Score::Sigmoid), 5, 5),
        router("renormalised sigmoid", kimi.clone(), 256, 8),
        router("grouped sigmoid", in_groups(7, 3), 7 * 35, 6),
        expert_bias("values", true),
        expert_bias("zeros", false),
        activate_in_place(),
        activate_joined("gelu in halves", Gating::Gelu, GateUp::Halves, 131),
        activate_joined("clamped silu interleaved", CLAMPED_SILU, GateUp::Interleaved, 197),
        route(1, 1),
        route(7, 133),
        mixture("direct", Mixture::direct, qwen),
        mixture("staged", Mixture::staged, kimi),
    ]
}

/// A sigmoid router gets a bias.
fn router(name: &str, rule: Router, experts: usize, k: usize) -> Case {
    Case::new(format!("router, {name}, {k} of {experts}"), move |t, rng, dtype| {
        let bias = rng.uniform(experts, -0.2, 0.2).into_iter().map(f64::from).collect();
        let bias = (rule.score == Score::Sigmoid).then_some(bias);
        let (logits, ids, weights) =
            (t.input(experts, dtype), t.index_output(k), t.output(k, dtype));
        t.router(Router { bias, ..rule.clone() }, logits, ids, weights);
    })
}

fn expert_bias(name: &str, has_values: bool) -> Case {
    Case::new(format!("expert bias, {name}"), move |t, rng, dtype| {
        let (experts, k, len) = (5, 3, 131);
        let values = has_values.then(|| t.vector(rng.uniform(experts * len, -2.0, 2.0)));
        let (ids, y) = (t.expert_ids(k, experts), t.output(k * len, dtype));
        t.expert_bias(experts, values, (ids, None), y);
    })
}

fn activate_in_place() -> Case {
    Case::new("activate, silu and then gelu in place", |t, _, dtype| {
        let (gate, up) = (t.input(260, dtype), t.input(260, dtype));
        let [first, second] = [dtype, Dtype::F32].map(|dtype| t.output(260, dtype));
        for y in [first, second] {
            t.activate(Gating::SILU, Sides::Separate(gate, up), None, y);
        }
        t.activate(Gating::Gelu, Sides::Separate(second, up), None, second);
    })
}

fn activate_joined(name: &str, gating: Gating, layout: GateUp, len: usize) -> Case {
    Case::new(format!("activate, {name}"), move |t, _, dtype| {
        let k = 3;
        let (both, y) = (t.input(2 * k * len, dtype), t.output(k * len, dtype));
        t.activate(gating, Sides::Joined(layout, k, both), None, y);
    })
}

/// The second sum is added to the first, in place.
fn route(k: usize, width: usize) -> Case {
    Case::new(format!("route, {k} of {width}"), move |t, _, dtype| {
        let (routes, weights) = (t.input(k * width, dtype), t.input(k, dtype));
        let (residual, y, twice) =
            (t.input(width, dtype), t.output(width, dtype), t.output(width, Dtype::F32));
        t.route((routes, None), weights, Some(residual), y);
        t.route((routes, None), weights, None, twice);
        t.route((routes, None), weights, Some(twice), twice);
    })
}

type Path = fn(Mixture, &mut Twin, Rows, Rows);

fn mixture(name: &str, path: Path, rule: Router) -> Case {
    Case::new(format!("mixture of experts, {name}"), move |t, rng, dtype| {
        let (experts, k, hidden) = (6, 3, 133);
        let (x, logits, y) =
            (t.input(hidden, dtype), t.input(experts, dtype), t.output(hidden, dtype));
        let (ids, weights) = (t.indices(k), t.scratch(k, Dtype::F32));
        t.router(rule.clone(), logits, ids, weights);
        let shape = Mixture::shape(experts, hidden, 19, Storage::Float(dtype));
        path(Mixture::seeded(t, rng, shape, ids, weights), t, x, y);
    })
}
