//! Several ops in one program, with barriers between them and scratch that is used twice.

use deltastep::{Dtype, Linear};
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;

use super::step::{fused_step, step_inputs_in, step_inputs_len};
use crate::{Case, Rows, Storage, Twin};

const HIDDEN: usize = 64;

pub fn cases() -> Vec<Case> {
    vec![network()]
}

/// Two mixer layers of three ops each, and each with a state. Only the first op reads the first
/// input, and only the last op the second, so a bad value can be made to arise early or late.
pub fn network() -> Case {
    Case::new("network of two mixer layers", |t, rng, dtype| {
        let (x, residual, y) =
            (t.input(HIDDEN, dtype), t.input(HIDDEN, dtype), t.output(HIDDEN, dtype));
        let (between, float) = (t.scratch(HIDDEN, Dtype::F32), Storage::Float(dtype));
        let quantised = Storage::Affine { bits: 4, group: 32, scale_dtype: Dtype::Bf16 };
        for (config, storage, x, residual, y) in [
            (Config::gdn(8, 16).with_key_heads(4), float, x, None, between),
            (Config::kda(3, 32), quantised, between, Some(residual), y),
        ] {
            let projected = t.scratch(step_inputs_len(&config), Dtype::F32);
            let mixed = t.scratch(config.value_len(), Dtype::F32);
            project(t, rng, storage, x, None, projected);
            fused_step(t, rng, config, &step_inputs_in(projected, &config), mixed);
            project(t, rng, storage, mixed, residual, y);
        }
    })
}

fn project(
    t: &mut Twin,
    rng: &mut Rng,
    storage: Storage,
    x: Rows,
    residual: Option<Rows>,
    y: Rows,
) {
    let w = t.matrix(y.width(), x.width(), storage, rng);
    t.op(
        move |b, h| {
            let linear = Linear::new(h.get(w));
            let linear = h.get(residual).map_or(linear, |it| linear.with_residual(it));
            b.linear(linear, h.get(x), h.get(y));
        },
        move |r| {
            let (x, mut sums) = (r.get(x), residual.map_or(vec![0.0; y.width()], |it| r.get(it)));
            for (sum, row) in sums.iter_mut().zip(r.weights(w).chunks(x.len())) {
                *sum += row.iter().zip(&x).map(|(w, x)| w * x).sum::<f64>();
            }
            r.set(y, &sums);
        },
    );
}
