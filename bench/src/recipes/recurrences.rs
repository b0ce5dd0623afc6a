//! The Mamba-2 step and the rho recurrence.

use deltastep::{Builder, Mamba2Operands, Mamba2Step, Rho, RhoGradients, StateShape};

use super::Recipe;
use crate::Result;
use crate::kit::Kit;

pub const RECIPES: &[Recipe] = &[("mamba2", mamba2), ("rho", rho), ("rho_backward", rho_backward)];

/// All heads are one group.
fn mamba2(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let step = Mamba2Step::new(kit.vector(b, "a_log")?, kit.vector(b, "d")?)
        .with_dt_bias(kit.vector(b, "dt_bias")?);
    let [x, write, read, dt, y] = kit.buffers(["x", "b", "c", "dt", "y"])?;
    let heads = dt.width();
    let state = b.state(StateShape::mamba2(heads, x.width() / heads, write.width()));
    b.mamba2_step(step, state, Mamba2Operands::new(x, write, read, dt), y);
    Ok(())
}

fn rho(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let ([q, v, y], heads) = (kit.buffers(["q", "v", "y"])?, kit.size("heads")?);
    let state = b.state(StateShape::rho(heads, q.width() / heads, v.width()));
    let rho = Rho::new(heads, kit.vector(b, "decay")?).with_state(state);
    b.rho(rho, q, v, y);
    Ok(())
}

fn rho_backward(b: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let [q, v, dy, dq, dv, d_decay] = kit.buffers(["q", "v", "gradient", "dq", "dv", "ddecay"])?;
    let rho = Rho::new(kit.size("heads")?, kit.vector(b, "decay")?);
    b.rho_backward(rho, q, v, dy, RhoGradients::new(dq, dv, d_decay));
    Ok(())
}
