//! Latent attention, without rotation.

use super::Frame;
use super::projection::{added_to, biased, matrix, project, vector_if};
use crate::{
    Attention, AttentionOperands, Buffer, Builder, Cache, CacheShape, Dtype, Format, Linear,
    Matrix, MatrixShape, Norm, Vector,
};

/// One of the matrices in [`MlaWeights`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MlaProjection {
    /// To the queries' low rank.
    QueryDown,
    /// To the queries.
    Q,
    /// To the latent and the shared part of the key.
    KvDown,
    /// Between the latent and each head's key.
    KeyUp,
    /// From the latent to each head's value.
    ValueUp,
    /// From the heads to the output.
    Out,
}

/// The sizes and options of an [`Mla`].
#[derive(Clone, Copy, Debug)]
pub struct MlaShape {
    frame: Frame,
    heads: usize,
    nope_dim: usize,
    value_dim: usize,
    cache: CacheShape,
    query_rank: Option<usize>,
    inner_norm_eps: f32,
    has_biases: bool,
    formats: [Format; 6],
}

impl MlaShape {
    /// `heads` heads over a [`CacheShape::latent`], with every matrix in `format`. Each makes
    /// `nope_dim` elements of its key, and its `value_dim` of a value, from the latent.
    pub const fn new(
        frame: Frame,
        heads: usize,
        nope_dim: usize,
        value_dim: usize,
        cache: CacheShape,
        format: Format,
    ) -> Self {
        Self {
            frame,
            heads,
            nope_dim,
            value_dim,
            cache,
            query_rank: None,
            inner_norm_eps: 1e-6,
            has_biases: false,
            formats: [format; _],
        }
    }

    /// Makes the queries by way of `rank` elements, with an RMSNorm on those.
    #[must_use]
    pub const fn with_query_rank(self, rank: usize) -> Self {
        Self { query_rank: Some(rank), ..self }
    }

    /// Sets the epsilon of that norm and of the latent's. It starts at 1e-6.
    #[must_use]
    pub const fn with_inner_norm_eps(self, eps: f32) -> Self {
        Self { inner_norm_eps: eps, ..self }
    }

    /// Gives `q_down`, `kv_down` and `out` a bias.
    #[must_use]
    pub const fn with_biases(self) -> Self {
        Self { has_biases: true, ..self }
    }

    /// Gives one matrix a format of its own.
    #[must_use]
    pub const fn with_format(mut self, projection: MlaProjection, format: Format) -> Self {
        self.formats[projection as usize] = format;
        self
    }

    /// The elements in a head's query.
    const fn query_dim(&self) -> usize {
        self.nope_dim.saturating_add(self.cache.parts[1])
    }

    /// The width of `dim` elements for each head.
    const fn for_all_heads(&self, dim: usize) -> usize {
        self.heads.saturating_mul(dim)
    }
}

/// The weights of an [`Mla`], with their names in Kimi-Linear.
///
/// `kv_b_proj` there is `[heads, nope_dim + value_dim, rank]`, and gives two stacks here.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MlaWeights {
    /// `[hidden]`, if the frame has a norm.
    pub input_norm: Option<Vector>,
    /// `[query_rank, hidden]`, with a query rank: `q_a_proj`.
    pub q_down: Option<Matrix>,
    /// `[query_rank]`, with a query rank: `q_a_layernorm`.
    pub q_norm: Option<Vector>,
    /// `[heads·(nope_dim + shared_dim), hidden]`: `q_proj`. With a query rank it takes that many
    /// inputs: `q_b_proj`.
    pub q: Matrix,
    /// `[rank + shared_dim, hidden]`: `kv_a_proj_with_mqa`.
    pub kv_down: Matrix,
    /// `[rank]`: `kv_a_layernorm`.
    pub kv_norm: Vector,
    /// `[heads, rank, nope_dim]`: each head's first `nope_dim` rows of `kv_b_proj`, transposed.
    pub key_up: Matrix,
    /// `[heads, value_dim, rank]`: each head's other rows of `kv_b_proj`.
    pub value_up: Matrix,
    /// `[hidden, heads·value_dim]`: `o_proj`.
    pub out: Matrix,
    /// One for each row of `q_down`, with biases and a query rank.
    pub q_down_bias: Option<Vector>,
    /// One for each row of `kv_down`, with biases.
    pub kv_down_bias: Option<Vector>,
    /// Likewise for `out`.
    pub out_bias: Option<Vector>,
}

/// A layer of multi-head latent attention.
///
/// The heads' keys and values are linear in one latent, so they are never made: `key_up` takes each
/// query to the latent's space, attention runs there, and `value_up` takes its result back.
#[derive(Clone, Copy, Debug)]
pub struct Mla {
    shape: MlaShape,
    weights: MlaWeights,
}

impl Mla {
    /// The most nodes that `new`, `cache` and `apply` take together.
    pub const NODES: usize = 25 + Attention::NODES;

    /// Declares the weights.
    pub const fn new(b: &mut Builder, shape: MlaShape) -> Self {
        let MlaShape { frame, heads, nope_dim, value_dim, cache, has_biases, .. } = shape;
        let [q_down, q, kv_down, key_up, value_up, out] = shape.formats;
        let (hidden, rank, is_low_rank) =
            (frame.hidden(), cache.parts[0], shape.query_rank.is_some());
        let q_inputs = if let Some(rank) = shape.query_rank { rank } else { hidden };
        let key_up = MatrixShape::new(rank, nope_dim, key_up).with_experts(heads);
        let value_up = MatrixShape::new(value_dim, rank, value_up).with_experts(heads);
        // First, so that bad heads are reported as such, and not as a matrix of a bad size.
        b.check_heads("mla", heads, &cache, true);
        let weights = MlaWeights {
            input_norm: frame.declare_norm(b, "mla.input_norm"),
            q_down: if is_low_rank {
                Some(matrix(b, "mla.q_down", q_inputs, hidden, q_down))
            } else {
                None
            },
            q_norm: vector_if(b, is_low_rank, "mla.q_norm", q_inputs),
            q: matrix(b, "mla.q", shape.for_all_heads(shape.query_dim()), q_inputs, q),
            kv_down: matrix(b, "mla.kv_down", cache.entry_len(), hidden, kv_down),
            kv_norm: b.vector("mla.kv_norm", rank),
            key_up: b.matrix("mla.key_up", key_up),
            value_up: b.matrix("mla.value_up", value_up),
            out: matrix(b, "mla.out", hidden, shape.for_all_heads(value_dim), out),
            q_down_bias: vector_if(b, has_biases && is_low_rank, "mla.q_down_bias", q_inputs),
            kv_down_bias: vector_if(b, has_biases, "mla.kv_down_bias", cache.entry_len()),
            out_bias: vector_if(b, has_biases, "mla.out_bias", hidden),
        };
        Self { shape, weights }
    }

    /// What there is to load.
    pub const fn weights(&self) -> MlaWeights {
        self.weights
    }

    /// Declares a cache for one [`apply`](Self::apply).
    pub const fn cache(&self, b: &mut Builder) -> Cache {
        b.cache(self.shape.cache)
    }

    /// Adds the layer's ops. `out` may be `x`. A cache with other entries is refused.
    pub const fn apply(&self, b: &mut Builder, cache: Cache, x: Buffer, out: Buffer) {
        let (shape, w) = (self.shape, self.weights);
        let (entry, eps) = (shape.frame.entry(w.input_norm), shape.inner_norm_eps);
        let ([rank, shared_dim], queries) =
            (shape.cache.parts, shape.for_all_heads(shape.query_dim()));

        let kv_down = biased(entry.linear(w.kv_down), w.kv_down_bias);
        let kv = project(b, kv_down, x, shape.cache.entry_len());
        let q = if let (Some(q_down), Some(q_norm)) = (w.q_down, w.q_norm) {
            let low = project(b, biased(entry.linear(q_down), w.q_down_bias), x, q_norm.width());
            project(b, Linear::new(w.q).with_norm(Norm::new(q_norm, eps)), low, queries)
        } else {
            project(b, entry.linear(w.q), x, queries)
        };
        let absorbed = project(b, Linear::new(w.key_up).by_head(), q, shape.for_all_heads(rank));

        let attention = Attention::new(shape.heads)
            .with_scale(Attention::scale_for(shape.query_dim()))
            .with_key_norm(Norm::new(w.kv_norm, eps));
        let operands =
            AttentionOperands::latent(absorbed, q, kv.slice(0, rank), kv.slice(rank, shared_dim));
        let latents = b.scratch(shape.for_all_heads(rank), Dtype::F32);
        b.attention(attention, cache, operands, latents);

        let value_up = Linear::new(w.value_up).by_head();
        let mixed = project(b, value_up, latents, shape.for_all_heads(shape.value_dim));
        let last = biased(Linear::new(w.out), w.out_bias);
        b.linear(added_to(last, shape.frame.residual(x)), mixed, out);
    }
}
