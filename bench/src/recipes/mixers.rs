//! The delta step: its stages, the fused op, and the layers around it.

use deltastep::{Builder, DeltaOperands, DeltaShape, StateShape};

use super::Recipe;
use crate::Result;
use crate::kit::Kit;

pub const RECIPES: &[Recipe] = &[("delta_step", delta_step)];

fn shape(kit: &Kit<'_>) -> Result<DeltaShape> {
    let rule = if kit.size("kda")? == 1 { DeltaShape::kda } else { DeltaShape::gdn };
    Ok(rule(kit.size("heads")?, kit.size("head_dim")?).with_key_heads(kit.size("key_heads")?))
}

fn delta_step(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let shape = shape(kit)?;
    let (weights, state) = (b.step_weights("step", shape), b.state(StateShape::step(shape)));
    let [q, k, v, g, beta, z, y] = kit.buffers(["q", "k", "v", "g", "beta", "z", "y"])?;
    b.delta_step(weights, state, DeltaOperands::new(q, k, v, g, beta).with_z(z), y);
    kit.fill_step(weights)
}
