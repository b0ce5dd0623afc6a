//! The routers, and the four stages around the experts' linear maps.

use deltastep::{Activate, Builder, Compacted, ExpertBias, GateUp, Gating, Route, Router};

use super::Recipe;
use crate::Result;
use crate::kit::Kit;

pub const RECIPES: &[Recipe] = &[
    ("softmax_router", |b, kit| router(b, kit, Router::softmax())),
    ("sigmoid_router", sigmoid_router),
    ("compact", compact),
    ("expert_bias", expert_bias),
    ("activate_silu", activate_silu),
    ("activate_gelu", |b, kit| activate_joined(b, kit, Gating::GELU, GateUp::Halves)),
    ("activate_clamped", activate_clamped),
    ("route", route),
];

fn router(b: &mut Builder<'_>, kit: &Kit<'_>, router: Router) -> Result<()> {
    let [logits, weights] = kit.buffers(["logits", "weights"])?;
    b.router(router.with_renormalization(), logits, kit.indices("ids")?, weights);
    Ok(())
}

fn sigmoid_router(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let rule = Router::sigmoid().with_bias(kit.vector(b, "bias")?).with_scale(kit.number("scale")?);
    router(b, kit, rule)
}

fn compact(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let ([x, rows], ids) = (kit.buffers(["x", "rows"])?, kit.indices("ids")?);
    let (sorted_ids, positions) = (kit.indices("sorted_ids")?, kit.indices("positions")?);
    let output = Compacted::new(rows, sorted_ids, positions, kit.indices("owners")?);
    b.compact(kit.size("experts")?, x, ids, output);
    Ok(())
}

fn expert_bias(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let values = kit.vector(b, "bias")?;
    let bias = ExpertBias::new(kit.size("experts")?, kit.indices("ids")?).with_values(values);
    kit.buffer("y").map(|y| b.expert_bias(bias, y))
}

fn activate_silu(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let [gate, up, y] = kit.buffers(["gate", "up", "y"])?;
    b.activate(Activate::new(Gating::SILU), gate, up, y);
    Ok(())
}

fn activate_clamped(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let gating = Gating::silu(kit.number("alpha")?, kit.number("up_shift")?);
    activate_joined(b, kit, gating.with_limit(kit.number("limit")?), GateUp::Interleaved)
}

fn activate_joined(
    b: &mut Builder<'_>,
    kit: &Kit<'_>,
    gating: Gating,
    layout: GateUp,
) -> Result<()> {
    let activate = Activate::new(gating).with_routes(kit.size("routes")?);
    kit.buffers(["x", "y"]).map(|[x, y]| b.activate_joined(activate, layout, x, y))
}

fn route(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let [rows, weights, y] = kit.buffers(["rows", "weights", "y"])?;
    b.route(Route::new(weights).with_positions(kit.indices("positions")?), rows, y);
    Ok(())
}
