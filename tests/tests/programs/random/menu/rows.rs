//! Ops along rows.

use deltastep::{Activation, Gate, L2Norm, LayerNorm, RmsNorm};
use deltastep_reference::Rng;

use super::{Op, append};

pub fn of_one_element(width: usize, _rng: &mut Rng) -> Op {
    let op = Op::new(&[width], width, |t, rng, reads, y| {
        let (function, x) = (rng.below(4), reads[0]);
        append(t, move |b, h| match function {
            0 => b.copy(h.get(x), h.get(y)),
            1 => b.clamp(-1.0, 1.5, h.get(x), h.get(y)),
            2 => b.activation(Activation::Gelu, h.get(x), h.get(y)),
            _ => b.activation(Activation::Tanh, h.get(x), h.get(y)),
        });
    });
    op.in_place_of(0)
}

pub fn of_two_elements(width: usize, rng: &mut Rng) -> Op {
    let op = Op::new(&[width, width], width, |t, rng, reads, y| {
        let (adds, left, right) = (rng.below(2) == 0, reads[0], reads[1]);
        append(t, move |b, h| {
            let [left, right, y] = [left, right, y].map(|it| h.get(it));
            if adds { b.add(left, right, y) } else { b.multiply(left, right, y) }
        });
    });
    op.in_place_of(rng.below(2))
}

pub fn rms_norm(width: usize, rng: &mut Rng) -> Op {
    let groups = (1 + rng.below(4)).min(width);
    let (group, width) = (width / groups, width / groups * groups);
    let op = Op::new(&[width, width], width, move |t, rng, reads, y| {
        let (weight, x, z) = (t.vector(rng.uniform(group, 0.5, 1.5)), reads[0], reads[1]);
        append(t, move |b, h| {
            let norm = RmsNorm::new(1e-6).with_group(group).with_weight(h.get(weight));
            b.rms_norm(norm.with_gate(Gate::Sigmoid, h.get(z)), h.get(x), h.get(y));
        });
    });
    op.in_place_of(0)
}

pub fn other_norm(width: usize, _rng: &mut Rng) -> Op {
    let op = Op::new(&[width], width, move |t, rng, reads, y| {
        let (norm, x) = (rng.below(3), reads[0]);
        append(t, move |b, h| match norm {
            0 => b.l2_norm(L2Norm::new(width), h.get(x), h.get(y)),
            1 => b.layer_norm(LayerNorm::new(1e-5), h.get(x), h.get(y)),
            _ => b.softmax(h.get(x), h.get(y)),
        });
    });
    op.in_place_of(0)
}

pub fn top_k(width: usize, rng: &mut Rng) -> Op {
    Op::new(&[width], 1 + rng.below(width.min(40)), |t, _, reads, y| {
        let (ids, x) = (t.indices(y.width()), reads[0]);
        append(t, move |b, h| b.top_k(h.get(x), h.get(y), h.get(ids)));
    })
}
