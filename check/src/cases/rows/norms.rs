//! The L2 norm and LayerNorm.

use deltastep::{Dtype, L2Norm, LayerNorm};
use deltastep_reference::Rng;
use deltastep_reference::rows::{l2_norm, layer_norm};

use crate::{Case, Rows, Twin};

pub fn cases() -> Vec<Case> {
    let mut cases = vec![Case::new("l2 norm, 5 heads of 128 and 3 of 33", |t, _, dtype| {
        let scaled = L2Norm::new(33).with_eps(0.5).with_scale(-0.25);
        for (norm, heads, dim, eps, scale) in
            [(L2Norm::new(128), 5, 128, 1e-6, 1.0), (scaled, 3, 33, 0.5, -0.25)]
        {
            let (x, y) = (t.input(heads * dim, dtype), t.output(heads * dim, dtype));
            t.op(
                move |b, h| b.l2_norm(norm, h.get(x), h.get(y)),
                move |r| r.set(y, &l2_norm(&r.get(x), dim, eps, scale)),
            );
        }
    })];
    for (width, has_weight, has_bias) in
        [(3, false, false), (768, true, true), (2051, true, false), (8321, false, true)]
    {
        cases.push(Case::new(format!("layer norm, {width} wide"), move |t, rng, dtype| {
            let x = t.input(width, dtype);
            normed(t, rng, x, dtype, [has_weight, has_bias]);
        }));
    }
    cases.push(Case::new("layer norm, with a large mean or a large element", |t, rng, dtype| {
        let far = t.input_with(1100, Dtype::F32, |rng| rng.uniform(1100, 99_999.0, 100_001.0));
        let lopsided = t.input_with(1100, dtype, |rng| {
            [vec![3000.0], rng.uniform(511, -1.0, 1.0), rng.uniform(588, 20.0, 22.0)].concat()
        });
        for x in [far, lopsided] {
            normed(t, rng, x, dtype, [false; 2]);
        }
    }));
    cases
}

/// Gives the LayerNorm of `x` an output. `has` says whether there are a weight and a bias.
fn normed(t: &mut Twin, rng: &mut Rng, x: Rows, dtype: Dtype, has: [bool; 2]) {
    const EPS: f32 = 1e-2;
    let y = t.output(x.width(), dtype);
    let [weight, bias] = has.map(|has| has.then(|| t.vector(rng.uniform(x.width(), -1.5, 1.5))));
    t.op(
        move |b, h| {
            let norm = LayerNorm::new(EPS);
            let norm = h.get(weight).map_or(norm, |weight| norm.with_weight(weight));
            let norm = h.get(bias).map_or(norm, |bias| norm.with_bias(bias));
            b.layer_norm(norm, h.get(x), h.get(y));
        },
        move |r| {
            let [weight, bias] = [weight, bias].map(|it| it.map(|it| r.weights(it)));
            r.set(y, &layer_norm(&r.get(x), EPS.into(), weight, bias));
        },
    );
}
