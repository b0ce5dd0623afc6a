//! Linear maps.

use deltastep::{Dtype, Gating, Linear, Norm};
use deltastep_check::{DTYPES, Storage};
use deltastep_reference::Rng;
use deltastep_tests::shapes::pick;

use super::{MAX_WIDTH, Op, append};

/// A matrix's storage, and inputs near `width` that it allows.
pub fn storage(width: usize, rng: &mut Rng) -> (Storage, usize) {
    if width < 32 || rng.below(2) == 0 {
        return (Storage::Float(pick(&DTYPES, rng)), width);
    }
    let bits = pick(&[2, 3, 4, 5, 6, 8], rng);
    (Storage::Affine { bits, group: 32, scale_dtype: Dtype::Bf16 }, width / 32 * 32)
}

pub fn plain(width: usize, rng: &mut Rng) -> Op {
    let (storage, inputs) = storage(width, rng);
    Op::new(&[inputs], 1 + rng.below(MAX_WIDTH), move |t, rng, reads, y| {
        let (w, x) = (t.matrix(y.width(), inputs, storage, rng), reads[0]);
        let bias = t.vector(rng.uniform(y.width(), -1.0, 1.0));
        append(t, move |b, h| {
            b.linear(Linear::new(h.get(w)).with_bias(h.get(bias)), h.get(x), h.get(y))
        });
    })
}

pub fn gated(width: usize, rng: &mut Rng) -> Op {
    let (storage, inputs) = storage(width, rng);
    Op::new(&[inputs], 1 + rng.below(MAX_WIDTH / 2), move |t, rng, reads, y| {
        let [gate, up] = [(); 2].map(|()| t.matrix(y.width(), inputs, storage, rng));
        let (norm, x) = (t.vector(rng.uniform(inputs, 0.5, 1.5)), reads[0]);
        append(t, move |b, h| {
            let linear = Linear::new(h.get(gate)).with_norm(Norm::new(h.get(norm), 1e-6));
            b.linear(linear.with_gating(Gating::SILU, h.get(up)), h.get(x), h.get(y));
        });
    })
}

pub fn with_residual(width: usize, rng: &mut Rng) -> Op {
    let (storage, inputs) = storage(1 + rng.below(96), rng);
    let op = Op::new(&[inputs, width], width, move |t, rng, reads, y| {
        let (w, x, residual) = (t.matrix(width, inputs, storage, rng), reads[0], reads[1]);
        append(t, move |b, h| {
            b.linear(Linear::new(h.get(w)).with_residual(h.get(residual)), h.get(x), h.get(y));
        });
    });
    op.in_place_of(1)
}
