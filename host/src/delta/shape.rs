//! The sizes and options of a layer.

use deltastep_gpu::commit::MAX_SHARES;
use deltastep_gpu::delta::{self as kernel, Decay, Layout, Rule, Step, Variant};
use deltastep_gpu::native;
use deltastep_gpu::ops::Settings;
use deltastep_gpu::program::Instruction;
use deltastep_gpu::simt::workspace_bytes;

use crate::error::attempt;
use crate::executor::{ALIGN, Needs, Plan, max};
use crate::prefill::PieceNeeds;
use crate::recording::Sizes;
use crate::state::snapshot::{HEADER_BYTES, SECTION_BYTES};
use crate::{Capacity, Error, Footprint, Origin, StateShape};

/// The activation of the output gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Gate {
    /// No gate. The step takes no `z`.
    None,
    /// σ(z), as in KDA.
    Sigmoid,
    /// z·σ(z), as in Gated DeltaNet.
    Silu,
}

/// The sizes and options of a delta-rule layer.
///
/// It has Hk key heads of K channels and H value heads of V, and value head h uses key head
/// ⌊h / (H/Hk)⌋. A convolution of W taps runs over the C = 2·Hk·K + H·V channels of q, k and v.
///
/// ```
/// use deltastep::DeltaShape;
///
/// const KIMI_LINEAR: DeltaShape = DeltaShape::kda(32, 128);
/// const QWEN_4B: DeltaShape = DeltaShape::gdn(32, 128).with_key_heads(16).with_norm_eps(1e-6);
/// assert_eq!(QWEN_4B.channels(), 8192);
/// ```
///
/// A shape is checked where it is used. In a constant, a bad one fails the build:
///
/// ```compile_fail,E0080
/// use deltastep::{Arena, Capacity, DeltaShape};
///
/// static ARENA: Arena<{ DeltaShape::kda(32, 300).footprint(Capacity::ONE).host_bytes }> =
///     Arena::new();
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeltaShape {
    pub(super) decay_per_head: bool,
    key_heads: usize,
    value_heads: usize,
    key_dim: usize,
    value_dim: usize,
    taps: Option<usize>,
    pub(super) lower_bound: Option<f32>,
    gate: Gate,
    pub(super) negative_eigenvalues: bool,
    pub(super) norm_eps: f32,
}

impl DeltaShape {
    /// The most key heads, and the most value heads.
    pub const MAX_HEADS: usize = MAX_SHARES as usize;
    /// The largest K.
    pub const MAX_KEY_DIM: usize = kernel::MAX_KEY_DIM as usize;
    /// The largest V.
    pub const MAX_VALUE_DIM: usize = kernel::MAX_VALUE_DIM as usize;
    /// The most taps.
    pub const MAX_TAPS: usize = kernel::MAX_TAPS as usize;

    /// Kimi Delta Attention: a decay of exp(−exp(A_log)·softplus(g + dt_bias)) for each key
    /// channel, a sigmoid gate, 4 taps and a norm epsilon of 1e-5.
    pub const fn kda(heads: usize, head_dim: usize) -> Self {
        Self {
            decay_per_head: false,
            key_heads: heads,
            value_heads: heads,
            key_dim: head_dim,
            value_dim: head_dim,
            taps: Some(4),
            lower_bound: None,
            gate: Gate::Sigmoid,
            negative_eigenvalues: false,
            norm_eps: 1e-5,
        }
    }

    /// Gated DeltaNet: like [`Self::kda`], with one decay for each value head and a SiLU gate.
    pub const fn gdn(heads: usize, head_dim: usize) -> Self {
        Self { decay_per_head: true, gate: Gate::Silu, ..Self::kda(heads, head_dim) }
    }

    /// Sets Hk, which must divide H.
    #[must_use]
    pub const fn with_key_heads(self, key_heads: usize) -> Self {
        Self { key_heads, ..self }
    }

    /// Sets V.
    #[must_use]
    pub const fn with_value_dim(self, value_dim: usize) -> Self {
        Self { value_dim, ..self }
    }

    /// Sets W, from 1. One tap still multiplies by its weight.
    #[must_use]
    pub const fn with_taps(self, taps: usize) -> Self {
        Self { taps: Some(taps), ..self }
    }

    /// Passes q, k and v through SiLU alone.
    #[must_use]
    pub const fn without_convolution(self) -> Self {
        Self { taps: None, ..self }
    }

    /// Makes KDA's decay exp(L·σ(exp(A_log)·(g + dt_bias))), for a negative L.
    #[must_use]
    pub const fn with_lower_bound(self, lower_bound: f32) -> Self {
        Self { lower_bound: Some(lower_bound), ..self }
    }

    /// Sets the output gate.
    #[must_use]
    pub const fn with_gate(self, gate: Gate) -> Self {
        Self { gate, ..self }
    }

    /// Makes β 2·σ(beta), as flash-linear-attention's `allow_neg_eigval` does.
    #[must_use]
    pub const fn with_negative_eigenvalues(self) -> Self {
        Self { negative_eigenvalues: true, ..self }
    }

    /// Sets the epsilon of the output's RMS norm, which must be positive.
    #[must_use]
    pub const fn with_norm_eps(self, norm_eps: f32) -> Self {
        Self { norm_eps, ..self }
    }

    /// Hk.
    pub const fn key_heads(&self) -> usize {
        self.key_heads
    }

    /// H.
    pub const fn value_heads(&self) -> usize {
        self.value_heads
    }

    /// K.
    pub const fn key_dim(&self) -> usize {
        self.key_dim
    }

    /// V.
    pub const fn value_dim(&self) -> usize {
        self.value_dim
    }

    /// W, or 0 without a convolution.
    pub const fn taps(&self) -> usize {
        if let Some(taps) = self.taps { taps } else { 0 }
    }

    /// The output gate.
    pub const fn gate(&self) -> Gate {
        self.gate
    }

    /// Elements in one token's q, and in its k: Hk·K.
    pub const fn qk_len(&self) -> usize {
        self.key_heads.saturating_mul(self.key_dim)
    }

    /// Elements in one token's v, in its z and in its output: H·V.
    pub const fn value_len(&self) -> usize {
        self.value_heads.saturating_mul(self.value_dim)
    }

    /// Elements in one token's g, and in `dt_bias`: H·K for KDA, H for Gated DeltaNet.
    pub const fn decay_len(&self) -> usize {
        self.value_heads.saturating_mul(if self.decay_per_head { 1 } else { self.key_dim })
    }

    /// C.
    pub const fn channels(&self) -> usize {
        self.qk_len().saturating_mul(2).saturating_add(self.value_len())
    }

    /// Elements in a slot's state: H·K·V.
    pub const fn state_len(&self) -> usize {
        self.value_len().saturating_mul(self.key_dim)
    }

    /// Elements in a slot's convolution state: C·(W − 1).
    pub const fn conv_state_len(&self) -> usize {
        self.channels().saturating_mul(self.taps().saturating_sub(1))
    }

    /// The memory that a [`DeltaStep`](crate::DeltaStep) takes, for sizing a `static`.
    ///
    /// # Panics
    ///
    /// If the shape or the capacity is impossible, which in a constant fails the build. At run
    /// time, use [`Self::try_footprint`].
    pub const fn footprint(&self, capacity: Capacity) -> Footprint {
        match self.try_footprint(capacity) {
            Ok(footprint) => footprint,
            Err(error) => error.fail_the_build(),
        }
    }

    /// The memory that a [`DeltaStep`](crate::DeltaStep) takes.
    ///
    /// # Errors
    ///
    /// [`Error::Shape`], [`Error::HeadRatio`] or [`Error::Setting`].
    pub const fn try_footprint(&self, capacity: Capacity) -> Result<Footprint, Error> {
        match self.plan(capacity) {
            Ok(plan) => Ok(plan.footprint()),
            Err(error) => Err(error),
        }
    }

    pub(super) const fn plan(&self, capacity: Capacity) -> Result<Plan, Error> {
        attempt!(self.check());
        attempt!(capacity.check());
        let layout = self.layout();
        let (lens, batch, mut token_bytes, mut i) = (self.row_lens(), capacity.batch as u64, 0, 0);
        while i < super::OUTPUT {
            token_bytes += 4 * lens[i] as u64;
            i += 1;
        }
        let variant = Variant::of(&layout);
        let plain_bytes =
            workspace_bytes(variant.shared_bytes(&layout), variant.register_bytes(&layout));
        let native_bytes = native::step_workspace_bytes(&layout);
        let pieces = PieceNeeds::NONE.with(&Settings::Step(self.settings()), &capacity);
        let rows = capacity.with_tokens(1).rows_or_piece() as u64;
        let needs = Needs {
            weights_bytes: 4 * layout.weights_len() as u64,
            bank_bytes: 4 * layout.bank_len() as u64,
            scratch_bytes: pieces.scratch_bytes,
            // The instruction of a resident step.
            extra_bytes: size_of::<Instruction>() as u64,
            cache_bytes: 0,
            input_bytes: rows * token_bytes + super::OUTPUT as u64 * ALIGN,
            output_bytes: rows * 4 * self.value_len() as u64,
            max_blocks: if capacity.prefill > 0 {
                MAX_SHARES as u64
            } else {
                batch * layout.value_heads as u64
            },
            recording: Sizes {
                origin_bytes: Origin::step_bytes(self),
                snapshot_bytes: (HEADER_BYTES + SECTION_BYTES) as u64
                    + 4 * StateShape::step(*self).len() as u64,
                input_bytes: token_bytes,
            },
            workspace_bytes: max(
                max(plain_bytes as u64, native_bytes as u64),
                pieces.workspace_bytes,
            ),
            kept_bytes: 0,
        };
        Ok(Plan::new(&needs, capacity))
    }

    pub(crate) const fn check(&self) -> Result<(), Error> {
        let Self { key_heads, value_heads, .. } = *self;
        attempt!(Error::check_range("the number of heads", value_heads, 1, Self::MAX_HEADS));
        attempt!(Error::check_range("the number of key heads", key_heads, 1, value_heads));
        if !value_heads.is_multiple_of(key_heads) {
            return Err(Error::HeadRatio { key_heads, value_heads });
        }
        attempt!(Error::check_range("the size of a key head", self.key_dim, 1, Self::MAX_KEY_DIM));
        let max = Self::MAX_VALUE_DIM;
        attempt!(Error::check_range("the size of a value head", self.value_dim, 1, max));
        if let Some(taps) = self.taps {
            attempt!(Error::check_range("the number of taps", taps, 1, Self::MAX_TAPS));
        }
        if let Some(value) = self.lower_bound {
            let what = "the lower bound";
            if self.decay_per_head {
                return Err(Error::Setting { what, value, must_be: "left out for Gated DeltaNet" });
            } else if !(value < 0.0 && value.is_finite()) {
                return Err(Error::Setting { what, value, must_be: "negative and finite" });
            }
        }
        let value = self.norm_eps;
        if !(value > 0.0 && value.is_finite()) {
            let what = "the norm's epsilon";
            return Err(Error::Setting { what, value, must_be: "positive and finite" });
        }
        Ok(())
    }

    /// Elements in one token's q, k, v, g, beta, z and output.
    pub(crate) const fn row_lens(&self) -> [usize; 7] {
        let z = if matches!(self.gate, Gate::None) { 0 } else { self.value_len() };
        let (qk, v) = (self.qk_len(), self.value_len());
        [qk, qk, v, self.decay_len(), self.value_heads, z, v]
    }

    /// To the kernel, no convolution is one tap of weight 1. Taps of weight 0 are added where that
    /// lets a tuned kernel run the layer.
    pub(crate) const fn layout(&self) -> Layout {
        let padded = Layout {
            key_heads: self.key_heads as u32,
            value_heads: self.value_heads as u32,
            key_dim: self.key_dim as u32,
            value_dim: self.value_dim as u32,
            taps: Variant::TUNED_TAPS,
        };
        let taps = if let Some(taps) = self.taps { taps as u32 } else { 1 };
        let pads = taps <= padded.taps && Variant::of(&padded).is_tuned();
        if pads { padded } else { Layout { taps, ..padded } }
    }

    /// The kernel's settings, but for the limit on inputs, which follows from the weights.
    pub(crate) const fn settings(&self) -> Step {
        let rule = Rule {
            decay: match self.lower_bound {
                _ if self.decay_per_head => Decay::Head,
                Some(_) => Decay::BoundedChannel,
                None => Decay::Channel,
            },
            gate: match self.gate {
                Gate::None => kernel::Gate::None,
                Gate::Sigmoid => kernel::Gate::Sigmoid,
                Gate::Silu => kernel::Gate::Silu,
            },
            lower_bound: if let Some(bound) = self.lower_bound { bound } else { 0.0 },
            beta_scale: if self.negative_eigenvalues { 2.0 } else { 1.0 },
            query_scale: inverse_root(self.key_dim),
            input_limit: 0.0,
            norm_eps: self.norm_eps,
        };
        Step::new(self.layout(), rule)
    }

    /// For q, k and v: the heads, and the first channel among the C.
    pub(crate) fn parts(&self) -> [(usize, usize); 3] {
        [
            (self.key_heads, 0),
            (self.key_heads, self.qk_len()),
            (self.value_heads, 2 * self.qk_len()),
        ]
    }
}

/// 1/√n for the size of a head, by Heron's method, since a constant cannot call `sqrt`.
const fn inverse_root(n: usize) -> f32 {
    let (mut root, mut round) = (n as f64, 0);
    while round < 16 {
        (root, round) = (0.5 * (root + n as f64 / root), round + 1);
    }
    (1.0 / root) as f32
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_scale_of_the_query_is_correctly_rounded() {
        for n in 1..=super::DeltaShape::MAX_KEY_DIM {
            assert_eq!(super::inverse_root(n), (1.0 / libm::sqrt(n as f64)) as f32);
        }
    }
}
