//! The delta step: its stages, the fused op, and the layers around it.

use deltastep::layers::{Frame, Gdn, GdnShape, Kda, KdaShape};
use deltastep::{
    Builder, Convolution, DecayGate, DeltaOperands, DeltaShape, DeltaUpdate, StateShape,
    UpdateOperands,
};

use super::Recipe;
use crate::Result;
use crate::kit::Kit;

pub const RECIPES: &[Recipe] = &[
    ("convolution", convolution),
    ("decay_gate", decay_gate),
    ("state_update", state_update),
    ("delta_step", delta_step),
    ("gdn_layer", gdn_layer),
    ("kda_layer", kda_layer),
];

fn shape(kit: &Kit<'_>) -> Result<DeltaShape> {
    let rule = if kit.size("kda")? == 1 { DeltaShape::kda } else { DeltaShape::gdn };
    Ok(rule(kit.size("heads")?, kit.size("head_dim")?).with_key_heads(kit.size("key_heads")?))
}

fn convolution(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let ([x, y], taps) = (kit.buffers(["x", "y"])?, kit.taps(b, "taps")?);
    let state = b.state(StateShape::convolution(x.width(), kit.weight("taps")?.width));
    b.convolve(Convolution::new(taps).with_silu(), state, x, y);
    Ok(())
}

fn decay_gate(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let gate = DecayGate::new(kit.vector(b, "a_log")?).with_dt_bias(kit.vector(b, "dt_bias")?);
    kit.buffers(["g", "y"]).map(|[g, y]| b.decay_gate(gate, g, y))
}

fn state_update(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let head_dim = kit.size("head_dim")?;
    let state = b.state(StateShape::delta_rule(kit.size("heads")?, head_dim, head_dim));
    let update = DeltaUpdate::new((head_dim as f32).sqrt().recip());
    let [q, k, v, g, beta, y] = kit.buffers(["q", "k", "v", "g", "beta", "y"])?;
    b.delta_update(update, state, UpdateOperands::new(q, k, v, g, beta), y);
    Ok(())
}

fn delta_step(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let shape = shape(kit)?;
    let (weights, state) = (b.step_weights("step", shape), b.state(StateShape::step(shape)));
    let [q, k, v, g, beta, z, y] = kit.buffers(["q", "k", "v", "g", "beta", "z", "y"])?;
    b.delta_step(weights, state, DeltaOperands::new(q, k, v, g, beta).with_z(z), y);
    kit.fill_step(weights)
}

fn gdn_layer(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let ([x, y], format) = (kit.buffers(["x", "y"])?, kit.matrix_shape("out")?.format());
    let layer = Gdn::new(b, GdnShape::new(Frame::new(x.width()), shape(kit)?, format));
    let (state, w) = (layer.state(b), layer.weights());
    layer.apply(b, state, x, y);
    let z = w.z.ok_or("the layer has no gate")?;
    kit.fill([(w.qkv, "qkv"), (z, "z"), (w.a, "g"), (w.b, "beta"), (w.out, "out")])?;
    kit.fill_step(w.step)
}

fn kda_layer(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let ([x, y], format) = (kit.buffers(["x", "y"])?, kit.matrix_shape("out")?.format());
    let layer = Kda::new(b, KdaShape::new(Frame::new(x.width()), shape(kit)?, format));
    let (state, w) = (layer.state(b), layer.weights());
    layer.apply(b, state, x, y);
    let (g_a, g_b) = w.g_a.zip(w.g_b).ok_or("the layer has no gate")?;
    kit.fill([(w.q, "q"), (w.k, "k"), (w.v, "v"), (w.b, "beta"), (w.out, "out")])?;
    kit.fill([(w.f_a, "g_low"), (w.f_b, "g"), (g_a, "z_low"), (g_b, "z")])?;
    kit.fill_step(w.step)
}
