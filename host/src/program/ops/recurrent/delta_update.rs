//! The delta rule's update of its state.

use deltastep_gpu::ops::{Settings, recurrent as kernel};

use super::{per_head, sharing};
use crate::{Buffer, Builder, State, StateShape};

/// The settings of [`Builder::delta_update`].
#[derive(Clone, Copy, Debug)]
pub struct DeltaUpdate {
    scale: f32,
}

impl DeltaUpdate {
    /// `scale` multiplies q. It is usually 1/√K.
    pub const fn new(scale: f32) -> Self {
        Self { scale }
    }
}

/// The inputs of [`Builder::delta_update`].
#[derive(Clone, Copy, Debug)]
pub struct UpdateOperands {
    q: Buffer,
    k: Buffer,
    v: Buffer,
    log_decay: Buffer,
    beta: Buffer,
}

impl UpdateOperands {
    /// `q` and `k` are `[Hk, K]`, `v` is `[H, V]`, `log_decay` is `[H]` or `[H, K]`, and `beta` is
    /// `[H]`: β itself, after any sigmoid. Value head h uses key head ⌊h / (H/Hk)⌋.
    pub const fn new(q: Buffer, k: Buffer, v: Buffer, log_decay: Buffer, beta: Buffer) -> Self {
        Self { q, k, v, log_decay, beta }
    }
}

impl Builder<'_> {
    /// Advances each head's state S by the delta rule, and gives o as `[H, V]`:
    ///
    /// ```text
    /// S ← diag(exp(log_decay))·S     u = β·(v − Sᵀk)     S ← S + k·uᵀ     o = scale·Sᵀq
    /// ```
    ///
    /// The state has [`StateShape::delta_rule`].
    pub const fn delta_update(
        &mut self,
        update: DeltaUpdate,
        state: State,
        inputs: UpdateOperands,
        output: Buffer,
    ) {
        let UpdateOperands { q, k, v, log_decay, beta } = inputs;
        let (mut op, heads, key_dim) =
            (self.begin("delta_update"), beta.width(), state.shape.depth);
        op.require(update.scale.is_finite(), "the scale", "finite");
        let value_dim = per_head(&mut op, "the width of `v`", v.width(), heads);
        let shape = StateShape::delta_rule(heads, key_dim, value_dim);
        op.expects(state, shape);

        let decays_by_head = log_decay.width() == heads;
        let decays = if decays_by_head { heads } else { heads.saturating_mul(key_dim) };
        op.reads("q", q, q.width());
        op.reads("k", k, q.width());
        op.reads("v", v, v.width());
        op.reads("log_decay", log_decay, decays);
        op.reads("beta", beta, heads);
        op.writes("output", output, v.width());
        op.steps(state, shape);
        if let Some(per_key_head) = sharing(&mut op, "the width of `q`", q.width(), shape) {
            op.end(Settings::DeltaUpdate(kernel::DeltaUpdate {
                tiling: shape.tiling(),
                per_key_head,
                scale: update.scale,
                decays_by_head,
            }));
        }
    }
}
