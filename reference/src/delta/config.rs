//! The sizes and options of a delta step.

/// How the state forgets.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Rule {
    /// Kimi Delta Attention: one decay for each key channel.
    Kda,
    /// KDA whose log-decay never falls below this negative bound.
    BoundedKda(f32),
    /// Gated DeltaNet: one decay for each value head.
    Gdn,
}

/// The activation of the output gate z.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gate {
    /// No gate, and no z.
    None,
    /// σ(z).
    Sigmoid,
    /// silu(z).
    Silu,
}

/// The sizes and options of a delta step.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The decay's formula.
    pub rule: Rule,
    /// Hk, the heads of q and k. It divides `value_heads`.
    pub key_heads: usize,
    /// H, the heads of v and of the output.
    pub value_heads: usize,
    /// K, the width of a key head.
    pub key_dim: usize,
    /// V, the width of a value head.
    pub value_dim: usize,
    /// W, the convolution's taps. With 0 there is no convolution, and SiLU stands alone.
    pub taps: usize,
    /// The output gate.
    pub gate: Gate,
    /// Whether β is 2·σ(beta) rather than σ(beta).
    pub negative_eigenvalues: bool,
    /// The epsilon of the output's RMSNorm.
    pub norm_eps: f32,
}

impl Config {
    /// KDA with square heads, four taps, a sigmoid gate and an epsilon of 1e-5.
    pub const fn kda(heads: usize, head_dim: usize) -> Self {
        Self {
            rule: Rule::Kda,
            key_heads: heads,
            value_heads: heads,
            key_dim: head_dim,
            value_dim: head_dim,
            taps: 4,
            gate: Gate::Sigmoid,
            negative_eigenvalues: false,
            norm_eps: 1e-5,
        }
    }

    /// GDN with square heads, four taps, a SiLU gate and an epsilon of 1e-5.
    pub const fn gdn(heads: usize, head_dim: usize) -> Self {
        Self { rule: Rule::Gdn, gate: Gate::Silu, ..Self::kda(heads, head_dim) }
    }

    /// Shares each of `key_heads` among several value heads.
    pub const fn with_key_heads(self, key_heads: usize) -> Self {
        Self { key_heads, ..self }
    }

    /// Gives value heads a width of their own.
    pub const fn with_value_dim(self, value_dim: usize) -> Self {
        Self { value_dim, ..self }
    }

    /// Sets the number of taps.
    pub const fn with_taps(self, taps: usize) -> Self {
        Self { taps, ..self }
    }

    /// Leaves SiLU alone in the convolution's place.
    pub const fn without_convolution(self) -> Self {
        self.with_taps(0)
    }

    /// Makes the rule [`Rule::BoundedKda`].
    pub const fn with_lower_bound(self, lower_bound: f32) -> Self {
        Self { rule: Rule::BoundedKda(lower_bound), ..self }
    }

    /// Sets the output gate.
    pub const fn with_gate(self, gate: Gate) -> Self {
        Self { gate, ..self }
    }

    /// Doubles β.
    pub const fn with_negative_eigenvalues(self) -> Self {
        Self { negative_eigenvalues: true, ..self }
    }

    /// Sets the epsilon of the output's RMSNorm.
    pub const fn with_norm_eps(self, norm_eps: f32) -> Self {
        Self { norm_eps, ..self }
    }

    /// Hk·K: the elements of q, and of k.
    pub const fn qk_len(&self) -> usize {
        self.key_heads * self.key_dim
    }

    /// H·V: the elements of v, of z and of the output.
    pub const fn value_len(&self) -> usize {
        self.value_heads * self.value_dim
    }

    /// The elements of g and of `dt_bias`: H·K, or H for GDN.
    pub const fn decay_len(&self) -> usize {
        match self.rule {
            Rule::Kda | Rule::BoundedKda(_) => self.value_heads * self.key_dim,
            Rule::Gdn => self.value_heads,
        }
    }

    /// C = 2·Hk·K + H·V: the channels of q, k and v, in that order.
    pub const fn channels(&self) -> usize {
        2 * self.qk_len() + self.value_len()
    }

    /// H·K·V: the elements of the recurrent state.
    pub const fn state_len(&self) -> usize {
        self.value_len() * self.key_dim
    }

    /// C·(W−1): the elements of the convolution's state.
    pub const fn conv_state_len(&self) -> usize {
        self.channels() * self.taps.saturating_sub(1)
    }
}
