//! Linear maps: each width of weights, and each thing that can be fused.

use deltastep::Dtype;
use deltastep_reference::experts::Gating;

use super::experts::CLAMPED_SILU;
use crate::{Case, Map, MapShape, Storage};

const BF16: Storage = Storage::Float(Dtype::Bf16);

pub fn cases() -> Vec<Case> {
    let affine = |bits, group, scale_dtype| Storage::Affine { bits, group, scale_dtype };
    let four_bits = affine(4, 64, Dtype::Bf16);
    let odd = MapShape::new(37, 141, BF16);
    vec![
        linear("f32", MapShape::new(1, 1, Storage::Float(Dtype::F32))),
        linear("f32", MapShape::new(19, 261, Storage::Float(Dtype::F32))),
        linear("bf16", odd),
        linear("f16", MapShape::new(133, 33, Storage::Float(Dtype::F16))),
        linear("2 bits", MapShape::new(17, 544, affine(2, 32, Dtype::F16))),
        linear("3 bits", MapShape::new(17, 640, affine(3, 128, Dtype::Bf16))),
        linear("4 bits", MapShape::new(35, 576, four_bits)),
        linear("5 bits", MapShape::new(17, 288, affine(5, 32, Dtype::Bf16))),
        linear("6 bits", MapShape::new(17, 320, affine(6, 64, Dtype::F16))),
        linear("8 bits", MapShape::new(17, 384, affine(8, 128, Dtype::F16))),
        linear("bias and norm", MapShape { has_bias: true, norm_shift: Some(false), ..odd }),
        linear("gelu", MapShape { gating: Some(Gating::Gelu), ..odd }),
        linear("clamped silu", MapShape { gating: Some(CLAMPED_SILU), has_bias: true, ..odd }),
        linear("4 bits, all fused", MapShape::new(21, 576, four_bits).with_everything()),
        outliers(MapShape::new(17, 640, four_bits)),
        residual(odd),
        experts("a shared input", odd.with_everything(), 1),
        experts("an input for each route", MapShape::new(21, 128, four_bits).with_everything(), 3),
    ]
}

fn linear(name: &str, shape: MapShape) -> Case {
    let MapShape { outputs, inputs, .. } = shape;
    Case::new(format!("linear, {name}, {outputs} by {inputs}"), move |t, rng, dtype| {
        let (x, y) = (t.input(inputs, dtype), t.output(outputs, dtype));
        shape.seeded(t, rng).apply(t, x, y);
    })
}

/// Some passes of each row then have a second term, and others none.
fn outliers(shape: MapShape) -> Case {
    Case::new("linear, 4 bits, beside outliers", move |t, rng, dtype| {
        let x = t.input_with(shape.inputs, dtype, move |rng| {
            let mut x = rng.uniform(shape.inputs, -1.0, 1.0);
            (0..2).for_each(|_| x[rng.below(shape.inputs)] = 200.0);
            x
        });
        let y = t.output(shape.outputs, dtype);
        shape.seeded(t, rng).apply(t, x, y);
    })
}

fn residual(shape: MapShape) -> Case {
    Case::new("linear, residual apart and in place", move |t, rng, dtype| {
        let (x, apart) = (t.input(shape.inputs, dtype), t.input(shape.outputs, dtype));
        let [y, twice] = [dtype, Dtype::F32].map(|dtype| t.output(shape.outputs, dtype));
        let map = shape.seeded(t, rng);
        for (residual, y) in [(apart, y), (apart, twice), (twice, twice)] {
            Map { residual: Some(residual), ..map }.apply(t, x, y);
        }
    })
}

/// Three routes among so few experts that neighbours often share one.
fn experts(name: &str, shape: MapShape, inputs_in_row: usize) -> Case {
    Case::new(format!("linear, experts with {name}"), move |t, rng, dtype| {
        let (shape, k) = (MapShape { experts: 3, ..shape }, 3);
        let (x, ids) =
            (t.input(inputs_in_row * shape.inputs, dtype), t.expert_ids(k, shape.experts));
        let y = t.output(k * shape.outputs, dtype);
        Map { ids: Some(ids), ..shape.seeded(t, rng) }.apply(t, x, y);
    })
}
