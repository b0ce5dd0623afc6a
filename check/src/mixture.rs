//! The ops of a mixture of experts in a twin, and both paths through one.
//!
//! The reference takes a token at a time, and so sorts only that token's routes. Its sorted buffers
//! differ from a device's, but what is routed back from them does not.

use deltastep::{Activate, Compacted, Dtype, ExpertBias, GateUp, Route, Router, Vector};
use deltastep_reference::{Rng, experts};

use crate::map::gating;
use crate::{Id, Ids, Map, MapShape, Rows, Storage, Twin};

/// What [`Twin::compact`] writes.
#[derive(Clone, Copy, Debug)]
pub struct Sorted {
    /// Each sorted route's input.
    pub routes: Rows,
    /// Its expert.
    pub ids: Ids,
    /// Where each route went.
    pub positions: Ids,
    /// The row that each sorted route came from.
    pub owners: Ids,
}

/// Where [`Twin::activate`] finds the gate and the up side.
#[derive(Clone, Copy, Debug)]
pub enum Sides {
    /// In two buffers.
    Separate(Rows, Rows),
    /// In one, for this many routes.
    Joined(experts::GateUp, usize, Rows),
}

impl Twin {
    /// An input that names `k` of `experts`, perhaps some of them twice.
    pub fn expert_ids(&mut self, k: usize, experts: usize) -> Ids {
        self.index_input(k, move |rng| (0..k).map(|_| rng.below(experts) as u32).collect())
    }

    /// Appends a router. Its bias must be exact in f32.
    pub fn router(&mut self, rule: experts::Router, logits: Rows, ids: Ids, weights: Rows) {
        let narrowed = |bias: &Vec<f64>| bias.iter().map(|&it| it as f32).collect();
        let bias = rule.bias.as_ref().map(|bias| self.vector(narrowed(bias)));
        let is_softmax = rule.score == experts::Score::Softmax;
        let router = if is_softmax { Router::softmax() } else { Router::sigmoid() };
        let router = rule.groups.map_or(router, |it| router.with_groups(it.count, it.kept));
        let router = if rule.renormalizes { router.with_renormalization() } else { router };
        let router = router.with_scale(rule.scale as f32);
        self.op(
            move |b, h| {
                let router = h.get(bias).into_iter().fold(router, Router::with_bias);
                b.router(router, h.get(logits), h.get(ids), h.get(weights));
            },
            move |r| {
                let routes = rule.choose(&r.get(logits), ids.width());
                r.set_ids(ids, &routes.ids);
                r.set(weights, &routes.weights);
            },
        );
    }

    /// Appends the sort of routes.
    pub fn compact(&mut self, experts: usize, x: Rows, ids: Ids, to: Sorted) {
        self.op(
            move |b, h| {
                let [sorted_ids, positions, owners] =
                    [to.ids, to.positions, to.owners].map(|it| h.get(it));
                let output = Compacted::new(h.get(to.routes), sorted_ids, positions, owners);
                b.compact(experts, h.get(x), h.get(ids), output);
            },
            move |r| {
                let compacted = experts::compact(&r.get(x), &r.ids(ids), ids.width());
                r.set(to.routes, &compacted.rows);
                r.set_ids(to.ids, &compacted.sorted_ids);
                r.set_ids(to.positions, &compacted.positions);
            },
        );
    }

    /// Appends the bias stage.
    pub fn expert_bias(
        &mut self,
        experts: usize,
        values: Option<Id<Vector>>,
        (ids, owners): (Ids, Option<Ids>),
        output: Rows,
    ) {
        self.op(
            move |b, h| {
                let bias = ExpertBias::new(experts, h.get(ids));
                let bias = h.get(values).into_iter().fold(bias, ExpertBias::with_values);
                let bias = h.get(owners).into_iter().fold(bias, ExpertBias::with_owners);
                b.expert_bias(bias, h.get(output));
            },
            move |r| {
                let (values, len) = (values.map(|it| r.weights(it)), output.width() / ids.width());
                r.set(output, &experts::bias(values, &r.ids(ids), len));
            },
        );
    }

    /// Appends the activation stage.
    pub fn activate(&mut self, kind: experts::Gating, sides: Sides, owners: Option<Ids>, y: Rows) {
        self.op(
            move |b, h| {
                let plain = Activate::new(gating(kind));
                let activate = h.get(owners).into_iter().fold(plain, Activate::with_owners);
                match sides {
                    Sides::Separate(gate, up) => {
                        b.activate(activate, h.get(gate), h.get(up), h.get(y));
                    }
                    Sides::Joined(layout, k, both) => {
                        let is_in_halves = layout == experts::GateUp::Halves;
                        let layout =
                            if is_in_halves { GateUp::Halves } else { GateUp::Interleaved };
                        b.activate_joined(activate.with_routes(k), layout, h.get(both), h.get(y));
                    }
                }
            },
            move |r| {
                let (gate, up) = match sides {
                    Sides::Separate(gate, up) => (r.get(gate), r.get(up)),
                    Sides::Joined(layout, k, both) => {
                        let (both, len) = (r.get(both), both.width() / k);
                        let (gate, up): (Vec<_>, Vec<_>) =
                            both.chunks(len).map(|route| layout.split(route)).unzip();
                        (gate.concat(), up.concat())
                    }
                };
                r.set(y, &kind.activate(&gate, &up));
            },
        );
    }

    /// Appends the weighted sum. `positions` must come from [`Self::compact`].
    pub fn route(
        &mut self,
        (routes, positions): (Rows, Option<Ids>),
        weights: Rows,
        residual: Option<Rows>,
        y: Rows,
    ) {
        self.op(
            move |b, h| {
                let route = Route::new(h.get(weights));
                let route = h.get(positions).into_iter().fold(route, Route::with_positions);
                let route = h.get(residual).into_iter().fold(route, Route::with_residual);
                b.route(route, h.get(routes), h.get(y));
            },
            move |r| {
                let positions = positions.map_or((0..weights.width()).collect(), |it| r.ids(it));
                let mut sum =
                    experts::route(&r.get(routes), y.width(), &positions, &r.get(weights));
                let residual = residual.map(|it| r.get(it)).unwrap_or_default();
                sum.iter_mut().zip(residual).for_each(|(sum, residual)| *sum += residual);
                r.set(y, &sum);
            },
        );
    }
}

/// Gated experts with biases, and the routes that each token takes through them.
#[derive(Clone, Copy, Debug)]
pub struct Mixture {
    gated: Map,
    down: Map,
    ids: Ids,
    weights: Rows,
}

impl Mixture {
    /// Declares seeded weights for experts whose gate and up side have this `shape`.
    pub fn seeded(t: &mut Twin, rng: &mut Rng, shape: MapShape, ids: Ids, weights: Rows) -> Self {
        let down = MapShape { outputs: shape.inputs, inputs: shape.outputs, gating: None, ..shape };
        Self { gated: shape.seeded(t, rng), down: down.seeded(t, rng), ids, weights }
    }

    /// The shape of `experts` SiLU experts of `inner`, between rows of `hidden`.
    pub fn shape(experts: usize, hidden: usize, inner: usize, storage: Storage) -> MapShape {
        let gating = Some(experts::Gating::SILU);
        MapShape { experts, gating, has_bias: true, ..MapShape::new(inner, hidden, storage) }
    }

    /// Appends the direct path: two fused maps, and the weighted sum.
    pub fn direct(self, t: &mut Twin, x: Rows, y: Rows) {
        let (inner, routes) = (self.output_of(t, self.gated), self.output_of(t, self.down));
        Map { ids: Some(self.ids), ..self.gated }.apply(t, x, inner);
        Map { ids: Some(self.ids), ..self.down }.apply(t, inner, routes);
        t.route((routes, None), self.weights, None, y);
    }

    /// Appends the staged path, with every stage as an op of its own.
    pub fn staged(self, t: &mut Twin, x: Rows, y: Rows) {
        let (k, shape) = (self.ids.width(), self.gated.shape);
        let [ids, positions, owners] = [(); 3].map(|()| t.indices(k));
        let sorted =
            Sorted { routes: t.scratch(k * x.width(), Dtype::F32), ids, positions, owners };
        t.compact(shape.experts, x, self.ids, sorted);

        let [gate, up] = [self.gated.first, self.gated.up.expect("gated experts")]
            .map(|side| self.onto_bias(t, self.gated.only(side), sorted));
        t.activate(
            shape.gating.expect("gated experts"),
            Sides::Separate(gate, up),
            Some(owners),
            up,
        );
        let routes = self.onto_bias(t, self.down, Sorted { routes: up, ..sorted });
        t.route((routes, Some(positions)), self.weights, None, y);
    }

    /// Starts a buffer at the bias of `map`, and adds the products with the sorted routes to it.
    fn onto_bias(self, t: &mut Twin, mut map: Map, sorted: Sorted) -> Rows {
        let (output, owners) = (self.output_of(t, map), Some(sorted.owners));
        t.expert_bias(map.shape.experts, map.first.bias.take(), (sorted.ids, owners), output);
        Map { ids: Some(sorted.ids), owners, residual: Some(output), ..map }.apply(
            t,
            sorted.routes,
            output,
        );
        output
    }

    fn output_of(self, t: &mut Twin, map: Map) -> Rows {
        t.scratch(self.ids.width() * map.shape.outputs, Dtype::F32)
    }
}
