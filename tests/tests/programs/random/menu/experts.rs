//! Routes through experts, and their activation.

use deltastep::Dtype::F32;
use deltastep::{Activate, Compacted, ExpertBias, Gating, Linear, Route, Router};
use deltastep_reference::Rng;

use super::linear::storage;
use super::{Op, append};

const EXPERTS: usize = 5;
const ROUTES: usize = 2;

pub fn activate(width: usize, rng: &mut Rng) -> Op {
    let op = Op::new(&[width, width], width, |t, _, reads, y| {
        let (gate, up, gating) = (reads[0], reads[1], Gating::SILU.with_limit(2.0));
        append(t, move |b, h| b.activate(Activate::new(gating), h.get(gate), h.get(up), h.get(y)));
    });
    op.in_place_of(rng.below(2))
}

pub fn direct(width: usize, rng: &mut Rng) -> Op {
    let (storage, inputs) = storage(width.min(64), rng);
    Op::new(&[inputs, EXPERTS], 1 + rng.below(48), move |t, rng, reads, y| {
        let (x, logits) = (reads[0], reads[1]);
        let w = t.experts(EXPERTS, y.width(), inputs, storage, rng);
        append(t, move |b, h| {
            let ids = b.indices(ROUTES);
            let [weights, routes] = [1, y.width()].map(|it| b.scratch(ROUTES * it, F32));
            b.router(Router::softmax(), h.get(logits), ids, weights);
            b.linear(Linear::new(h.get(w)).with_experts(ids), h.get(x), routes);
            b.route(Route::new(weights), routes, h.get(y));
        });
    })
}

pub fn sorted(width: usize, rng: &mut Rng) -> Op {
    let (storage, inputs) = storage(width.min(64), rng);
    Op::new(&[inputs, EXPERTS], 1 + rng.below(48), move |t, rng, reads, y| {
        let (x, logits) = (reads[0], reads[1]);
        let w = t.experts(EXPERTS, y.width(), inputs, storage, rng);
        let bias = t.vector(rng.uniform(EXPERTS * y.width(), -1.0, 1.0));
        append(t, move |b, h| {
            let [ids, sorted_ids, positions, owners] = [(); 4].map(|()| b.indices(ROUTES));
            let [weights, rows, routes] =
                [1, inputs, y.width()].map(|it| b.scratch(ROUTES * it, F32));
            b.router(Router::sigmoid(), h.get(logits), ids, weights);
            b.compact(EXPERTS, h.get(x), ids, Compacted::new(rows, sorted_ids, positions, owners));
            b.expert_bias(ExpertBias::new(EXPERTS, sorted_ids).with_values(h.get(bias)), routes);
            let map = Linear::new(h.get(w)).with_experts(sorted_ids).with_owners(owners);
            b.linear(map.with_residual(routes), rows, routes);
            b.route(Route::new(weights).with_positions(positions), routes, h.get(y));
        });
    })
}
