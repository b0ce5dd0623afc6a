//! The gate that gives the delta rule its decay.

use deltastep_gpu::ops::{Settings, recurrent as kernel};

use super::per_head;
use crate::{Buffer, Builder, Vector};

/// The weights and options of [`Builder::decay_gate`].
#[derive(Clone, Copy, Debug)]
pub struct DecayGate {
    a_log: Vector,
    dt_bias: Option<Vector>,
    lower_bound: Option<f32>,
}

impl DecayGate {
    /// ln a = −exp(`a_log`)·softplus(g), with one `a_log` for each head.
    pub const fn new(a_log: Vector) -> Self {
        Self { a_log, dt_bias: None, lower_bound: None }
    }

    /// First adds a bias to each element of g.
    #[must_use]
    pub const fn with_dt_bias(self, dt_bias: Vector) -> Self {
        Self { dt_bias: Some(dt_bias), ..self }
    }

    /// Makes ln a = L·σ(exp(`a_log`)·g), for a negative L.
    #[must_use]
    pub const fn with_lower_bound(self, lower_bound: f32) -> Self {
        Self { lower_bound: Some(lower_bound), ..self }
    }
}

impl Builder<'_> {
    /// The logarithm of the decay, for [`delta_update`](Self::delta_update).
    ///
    /// `g` is `[heads]` for Gated DeltaNet and `[heads, key_dim]` for KDA. The output is alike, and may
    /// be `g` itself.
    pub const fn decay_gate(&mut self, gate: DecayGate, g: Buffer, log_decay: Buffer) {
        let (mut op, heads, width) = (self.begin("decay_gate"), gate.a_log.width(), g.width());
        if let Some(bound) = gate.lower_bound {
            op.require(bound < 0.0 && bound.is_finite(), "the lower bound", "negative and finite");
        }
        let head_len = per_head(&mut op, "the width of `g`", width, heads);
        op.reads("g", g, width);
        op.in_place();
        op.writes("log_decay", log_decay, width);
        op.reads("a_log", gate.a_log.as_buffer(), heads);
        op.may_use("dt_bias", gate.dt_bias, width);
        if !op.has_failed() {
            let settings = kernel::DecayGate::new(heads as u32, head_len as u32, gate.lower_bound);
            op.end(Settings::DecayGate(settings));
        }
    }
}
