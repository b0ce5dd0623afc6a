//! The backward of gated RMSNorm.

use deltastep::{Gate, RmsNormGradients};

use super::rows::rms_norm::Variant;
use crate::Case;

/// Narrow heads that share a weight have a kernel of their own. The last two have more groups than a
/// sum over them has runs or classes.
const VARIANTS: [Variant; 7] = [
    Variant::new(1, 70, 0, Gate::None),
    Variant::new(3, 128, 128, Gate::Silu),
    Variant::new(2, 515, 1030, Gate::Sigmoid).shifted(),
    Variant::new(1, 8197, 8197, Gate::None),
    Variant::new(5, 32, 160, Gate::Silu),
    Variant::new(19, 10, 10, Gate::Sigmoid).shifted(),
    Variant::new(17, 129, 129, Gate::None),
];

pub fn cases() -> Vec<Case> {
    VARIANTS.into_iter().map(case).collect()
}

fn case(variant: Variant) -> Case {
    Case::new(format!("rms norm backward, {variant}"), move |t, rng, dtype| {
        let width = variant.width();
        if width < 200 {
            // More than the sum over tokens has in flight at once.
            t.set_tokens(70);
        }
        let declared = variant.declare(t, rng, dtype);
        let (y, e, dy) = (t.input(width, dtype), t.input(width, dtype), t.output(width, dtype));
        let dz = declared.z.map(|_| t.output(width, dtype));
        let dw = declared.weight.map(|_| t.slot_output(variant.weights, dtype));
        t.launch_op(
            move |b, h| {
                let gradients = RmsNormGradients::new(h.get(dy));
                let gradients = h.get(dz).map_or(gradients, |dz| gradients.with_z(dz));
                let gradients = h.get(dw).map_or(gradients, |dw| gradients.with_weight(dw));
                b.rms_norm_backward(declared.norm(h), h.get(y), h.get(e), gradients);
            },
            move |r| {
                // To the reference, the tokens are more groups that share the weight.
                let (norm, z) = declared.exact(r);
                let gradients = norm.backward(&r.get(y), &z, &r.get(e));
                r.set(dy, &gradients.y);
                dz.inspect(|&dz| r.set(dz, &gradients.z));
                dw.inspect(|&dw| r.set(dw, &gradients.weight));
            },
        );
    })
}
