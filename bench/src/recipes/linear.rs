//! Linear maps from `x` to `y`.

use deltastep::{Builder, Gating, Linear, Norm};

use super::{NORM_EPS, Recipe};
use crate::Result;
use crate::kit::Kit;

pub const RECIPES: &[Recipe] = &[("linear", linear)];

/// Fuses in whichever parts the job has.
fn linear(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let mut map = Linear::new(kit.matrix(b, "w")?);
    if let Ok(bias) = kit.vector(b, "bias") {
        map = map.with_bias(bias);
    }
    if let Ok(weight) = kit.vector(b, "norm") {
        map = map.with_norm(Norm::new(weight, NORM_EPS));
    }
    if let Ok(up) = kit.matrix(b, "up") {
        map = map.with_gating(Gating::SILU, up);
    }
    if let Ok(residual) = kit.buffer("residual") {
        map = map.with_residual(residual);
    }
    if let Ok(ids) = kit.indices("ids") {
        map = map.with_experts(ids);
    }
    b.linear(map, kit.buffer("x")?, kit.buffer("y")?);
    Ok(())
}
