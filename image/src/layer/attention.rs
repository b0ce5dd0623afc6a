//! Mixers with a cache.

use super::needs::{sum, times};
use super::{Frame, Needs};
use crate::Role;
use crate::settings::{settings, words};

words! {
    /// How RoPE's frequencies are changed.
    enum RopeScaling as "RoPE scaling" {
        None = "none",
        /// As in Llama 3.
        Llama3 = "llama3",
    }
}

settings! {
    /// Rotary positions. Element i of a head pairs with element i + `rope_dims`/2, and turns by
    /// `rope_theta`^(−2i/`rope_dims`) for each token.
    struct Rope {
        /// The first so many elements of each head turn. With 0 none does.
        rope_dims: u32,
        /// The base.
        rope_theta: f32,
        /// The scaling, to which the remaining settings belong.
        rope_scaling: RopeScaling,
        /// transformers' `factor`.
        rope_factor: f32,
        /// Its `low_freq_factor`.
        rope_low_factor: f32,
        /// Its `high_freq_factor`.
        rope_high_factor: f32,
        /// Its `original_max_position_embeddings`.
        rope_context: u32,
    }

    /// Causal attention of `q`·x over `k`·x and `v`·x, scaled by `head_dim`^−½, and then `out`.
    struct Attention {
        /// What stands around it.
        frame: Frame,
        /// Heads of q.
        heads: u32,
        /// Heads of k and v. Each serves a run of neighbouring heads of q.
        kv_heads: u32,
        /// The size of a head.
        head_dim: u32,
        /// Puts the RMSNorms `q_norm` and `k_norm` on each head, before RoPE.
        qk_norm_eps: Option<f32>,
        /// Those norms multiply by 1 + their weights.
        qk_norm_shift: bool,
        /// Each head's rows of `q` are followed by as many, whose sigmoid multiplies its output.
        gated: bool,
        /// All four maps have biases.
        biases: bool,
        /// Rotary positions.
        rope: Rope,
    }

    /// Latent attention without positions, as in Kimi-Linear. The rows of `kv_down` give the latent
    /// vector, which `kv_norm` norms, and then the part of the key that all heads share. A head's
    /// value is its `value_up` times that vector, and its own part of the key is the transpose of its
    /// `key_up` times it. Its rows of `q` match its own part and then the shared one.
    struct Latent {
        /// What stands around it.
        frame: Frame,
        /// The number of heads.
        heads: u32,
        /// The size of the latent vector: `kv_lora_rank`.
        rank: u32,
        /// The size of a head's own part of the key: `qk_nope_head_dim`.
        key_dim: u32,
        /// The size of the shared part: `qk_rope_head_dim`.
        shared_key_dim: u32,
        /// The size of a head's value.
        value_dim: u32,
        /// Unless it is 0, `q` takes `q_norm`(`q_down`·x), which is this wide: `q_lora_rank`.
        query_rank: u32,
        /// Of `kv_norm` and `q_norm`.
        inner_norm_eps: f32,
        /// `q_down`, `kv_down` and `out` have biases.
        biases: bool,
    }
}

impl Attention {
    pub(super) fn list_needs(&self, needs: &mut Needs) {
        let (inner, hidden) = (times(self.heads, self.head_dim), self.frame.hidden);
        let shared = times(self.kv_heads, self.head_dim);
        for (matrix, bias, rows, columns) in [
            (Role::Q, Role::QBias, times(inner, 1 + u32::from(self.gated)), hidden),
            (Role::K, Role::KBias, shared, hidden),
            (Role::V, Role::VBias, shared, hidden),
            (Role::Out, Role::OutBias, hidden, inner),
        ] {
            needs.matrix(matrix, rows, columns);
            needs.vector_if(self.biases, bias, rows);
        }
        for role in [Role::QNorm, Role::KNorm] {
            needs.vector_if(self.qk_norm_eps.is_some(), role, self.head_dim);
        }
    }
}

impl Latent {
    pub(super) fn list_needs(&self, needs: &mut Needs) {
        let Self { frame: Frame { hidden, .. }, heads, rank, key_dim, value_dim, .. } = *self;
        let (query_rank, entry) = (self.query_rank, sum([rank, self.shared_key_dim]));
        if query_rank > 0 {
            needs.matrix(Role::QDown, query_rank, hidden);
            needs.vector_if(self.biases, Role::QDownBias, query_rank);
            needs.vector(Role::QNorm, query_rank);
        }
        let queries = times(heads, sum([key_dim, self.shared_key_dim]));
        needs.matrix(Role::Q, queries, if query_rank > 0 { query_rank } else { hidden });
        needs.matrix(Role::KvDown, entry, hidden);
        needs.vector_if(self.biases, Role::KvDownBias, entry);
        needs.vector(Role::KvNorm, rank);
        needs.stack(Role::KeyUp, heads, rank, key_dim);
        needs.stack(Role::ValueUp, heads, value_dim, rank);
        needs.matrix(Role::Out, hidden, times(heads, value_dim));
        needs.vector_if(self.biases, Role::OutBias, hidden);
    }
}
