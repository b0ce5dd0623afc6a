//! Elementwise ops, norms, softmax and top-k.

use deltastep::{Activation, Builder, Gate, L2Norm, LayerNorm, RmsNorm, RmsNormGradients};

use super::{NORM_EPS, Recipe};
use crate::Result;
use crate::kit::Kit;

pub const RECIPES: &[Recipe] = &[
    ("add", |b, kit| kit.buffers(["a", "b", "y"]).map(|[x, z, y]| b.add(x, z, y))),
    ("multiply", |b, kit| kit.buffers(["a", "b", "y"]).map(|[x, z, y]| b.multiply(x, z, y))),
    ("silu", |b, kit| activation(b, kit, Activation::Silu)),
    ("sigmoid", |b, kit| activation(b, kit, Activation::Sigmoid)),
    ("relu", |b, kit| activation(b, kit, Activation::Relu)),
    ("elu", |b, kit| activation(b, kit, Activation::Elu(1.0))),
    ("gelu", |b, kit| activation(b, kit, Activation::Gelu)),
    ("tanh", |b, kit| activation(b, kit, Activation::Tanh)),
    ("clamp", |b, kit| kit.buffers(["x", "y"]).map(|[x, y]| b.clamp(-1.0, 1.0, x, y))),
    ("copy", |b, kit| kit.buffers(["x", "y"]).map(|[x, y]| b.copy(x, y))),
    ("rms_norm", rms_norm),
    ("gate_then_norm", gate_then_norm),
    ("gated_norm_backward", gated_norm_backward),
    ("l2_norm", l2_norm),
    ("layer_norm", layer_norm),
    ("softmax", |b, kit| kit.buffers(["x", "y"]).map(|[x, y]| b.softmax(x, y))),
    ("top_k", top_k),
];

fn activation(b: &mut Builder<'_>, kit: &Kit<'_>, activation: Activation) -> Result<()> {
    kit.buffers(["x", "y"]).map(|[x, y]| b.activation(activation, x, y))
}

/// Its groups are as wide as its weight.
fn weighted_norm(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<RmsNorm> {
    let weight = kit.vector(b, "weight")?;
    Ok(RmsNorm::new(NORM_EPS).with_weight(weight).with_group(weight.width()))
}

/// Has a gate after the norm if the job has a z.
fn rms_norm(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let norm = weighted_norm(b, kit)?;
    let norm = kit.buffer("z").map_or(norm, |z| norm.with_gate(Gate::Silu, z));
    kit.buffers(["x", "y"]).map(|[x, y]| b.rms_norm(norm, x, y))
}

fn gate_then_norm(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let norm = weighted_norm(b, kit)?;
    kit.buffers(["x", "z", "y"]).map(|[x, z, y]| b.rms_norm(norm.with_gate_before(z), x, y))
}

fn gated_norm_backward(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let [x, z, dy, dx, dz, dw] = kit.buffers(["x", "z", "gradient", "dx", "dz", "dweight"])?;
    let norm = weighted_norm(b, kit)?.with_gate(Gate::Silu, z);
    b.rms_norm_backward(norm, x, dy, RmsNormGradients::new(dx).with_z(dz).with_weight(dw));
    Ok(())
}

fn l2_norm(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let norm = L2Norm::new(kit.size("head_dim")?);
    kit.buffers(["x", "y"]).map(|[x, y]| b.l2_norm(norm, x, y))
}

fn layer_norm(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let (weight, bias) = (kit.vector(b, "weight")?, kit.vector(b, "bias")?);
    let norm = LayerNorm::new(NORM_EPS).with_weight(weight).with_bias(bias);
    kit.buffers(["x", "y"]).map(|[x, y]| b.layer_norm(norm, x, y))
}

fn top_k(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let ids = kit.indices("ids")?;
    kit.buffers(["x", "y"]).map(|[x, y]| b.top_k(x, y, ids))
}
