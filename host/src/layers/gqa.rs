//! Attention with grouped heads.

use super::Frame;
use super::projection::{added_to, biased, matrix, project, vector_if};
use crate::{
    Attention, AttentionOperands, Buffer, Builder, Cache, CacheShape, Dtype, Format, Linear,
    Matrix, Norm, Rope, Vector,
};

/// One of the matrices in [`GqaWeights`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GqaProjection {
    /// To the queries, and the gate.
    Q,
    /// To the keys.
    K,
    /// To the values.
    V,
    /// From the heads to the output.
    Out,
}

/// The sizes and options of a [`Gqa`].
#[derive(Clone, Copy, Debug)]
pub struct GqaShape {
    frame: Frame,
    heads: usize,
    cache: CacheShape,
    rope: Option<Rope>,
    norm_eps: Option<f32>,
    is_shifted: bool,
    has_gate: bool,
    has_biases: bool,
    formats: [Format; 4],
}

impl GqaShape {
    /// `heads` heads of queries over a [`CacheShape::new`], with every matrix in `format`.
    pub const fn new(frame: Frame, heads: usize, cache: CacheShape, format: Format) -> Self {
        Self {
            frame,
            heads,
            cache,
            rope: None,
            norm_eps: None,
            is_shifted: false,
            has_gate: false,
            has_biases: false,
            formats: [format; _],
        }
    }

    /// Rotates queries and keys.
    #[must_use]
    pub const fn with_rope(self, rope: Rope) -> Self {
        Self { rope: Some(rope), ..self }
    }

    /// Puts an RMSNorm on each head's query and key.
    #[must_use]
    pub const fn with_head_norms(self, eps: f32) -> Self {
        Self { norm_eps: Some(eps), is_shifted: false, ..self }
    }

    /// The same with norms that multiply by 1 + their weight, as Qwen3.5's do.
    #[must_use]
    pub const fn with_shifted_head_norms(self, eps: f32) -> Self {
        Self { is_shifted: true, ..self.with_head_norms(eps) }
    }

    /// Multiplies each head's output by the sigmoid of a gate, which follows its query in `q`.
    #[must_use]
    pub const fn with_gate(self) -> Self {
        Self { has_gate: true, ..self }
    }

    /// Gives each of the four maps a bias.
    #[must_use]
    pub const fn with_biases(self) -> Self {
        Self { has_biases: true, ..self }
    }

    /// Gives one matrix a format of its own.
    #[must_use]
    pub const fn with_format(mut self, projection: GqaProjection, format: Format) -> Self {
        self.formats[projection as usize] = format;
        self
    }

    /// The widths of the queries with their gates, of the keys or values, and of the heads' outputs.
    const fn widths(&self) -> [usize; 3] {
        let head_dim = self.cache.parts[0];
        let outputs = self.heads.saturating_mul(head_dim);
        let queries = if self.has_gate { outputs.saturating_mul(2) } else { outputs };
        [queries, self.cache.kv_heads.saturating_mul(head_dim), outputs]
    }

    const fn head_norm(&self, weight: Vector, eps: f32) -> Norm {
        let norm = Norm::new(weight, eps);
        if self.is_shifted { norm.with_shift() } else { norm }
    }
}

/// The weights of a [`Gqa`], with their names in Llama and Qwen. D is the size of a head.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GqaWeights {
    /// `[hidden]`, if the frame has a norm.
    pub input_norm: Option<Vector>,
    /// `[heads·D, hidden]`, or with the gate `[heads·2·D, hidden]`: `q_proj`.
    pub q: Matrix,
    /// `[kv_heads·D, hidden]`: `k_proj`.
    pub k: Matrix,
    /// `[kv_heads·D, hidden]`: `v_proj`.
    pub v: Matrix,
    /// `[hidden, heads·D]`: `o_proj`.
    pub out: Matrix,
    /// `[D]`, with head norms: `q_norm`.
    pub q_norm: Option<Vector>,
    /// `[D]`, with head norms: `k_norm`.
    pub k_norm: Option<Vector>,
    /// One for each row of `q`, with biases.
    pub q_bias: Option<Vector>,
    /// Likewise for `k`.
    pub k_bias: Option<Vector>,
    /// Likewise for `v`.
    pub v_bias: Option<Vector>,
    /// Likewise for `out`.
    pub out_bias: Option<Vector>,
}

/// A layer of grouped-query attention: out(attention(q(x), k(x), v(x))).
#[derive(Clone, Copy, Debug)]
pub struct Gqa {
    shape: GqaShape,
    weights: GqaWeights,
}

impl Gqa {
    /// The most nodes that `new`, `cache` and `apply` take together.
    pub const NODES: usize = 21 + Attention::NODES;

    /// Declares the weights.
    pub const fn new(b: &mut Builder, shape: GqaShape) -> Self {
        let GqaShape { frame, cache, has_biases, formats: [q, k, v, out], .. } = shape;
        let ([queries, keys, outputs], hidden) = (shape.widths(), frame.hidden());
        // First, so that bad heads are reported as such, and not as a matrix of a bad size.
        b.check_heads("gqa", shape.heads, &cache, false);
        let weights = GqaWeights {
            input_norm: frame.declare_norm(b, "gqa.input_norm"),
            q: matrix(b, "gqa.q", queries, hidden, q),
            k: matrix(b, "gqa.k", keys, hidden, k),
            v: matrix(b, "gqa.v", keys, hidden, v),
            out: matrix(b, "gqa.out", hidden, outputs, out),
            q_norm: vector_if(b, shape.norm_eps.is_some(), "gqa.q_norm", cache.parts[0]),
            k_norm: vector_if(b, shape.norm_eps.is_some(), "gqa.k_norm", cache.parts[0]),
            q_bias: vector_if(b, has_biases, "gqa.q_bias", queries),
            k_bias: vector_if(b, has_biases, "gqa.k_bias", keys),
            v_bias: vector_if(b, has_biases, "gqa.v_bias", keys),
            out_bias: vector_if(b, has_biases, "gqa.out_bias", hidden),
        };
        Self { shape, weights }
    }

    /// What there is to load.
    pub const fn weights(&self) -> GqaWeights {
        self.weights
    }

    /// Declares a cache for one [`apply`](Self::apply).
    pub const fn cache(&self, b: &mut Builder) -> Cache {
        b.cache(self.shape.cache)
    }

    /// Adds the layer's ops. `out` may be `x`. A cache with other heads is refused.
    pub const fn apply(&self, b: &mut Builder, cache: Cache, x: Buffer, out: Buffer) {
        let (shape, w) = (self.shape, self.weights);
        let ([queries, keys, outputs], entry) = (shape.widths(), shape.frame.entry(w.input_norm));

        let [q, k, v] = if shape.has_biases {
            [
                project(b, biased(entry.linear(w.q), w.q_bias), x, queries),
                project(b, biased(entry.linear(w.k), w.k_bias), x, keys),
                project(b, biased(entry.linear(w.v), w.v_bias), x, keys),
            ]
        } else {
            entry.project_all(b, "gqa.inputs", [Some(w.q), Some(w.k), Some(w.v)], x)
        };

        let (mut attention, mut operands) =
            (Attention::new(shape.heads), AttentionOperands::new(q, k, v));
        if let (Some(q_norm), Some(k_norm), Some(eps)) = (w.q_norm, w.k_norm, shape.norm_eps) {
            attention = attention
                .with_query_norm(shape.head_norm(q_norm, eps))
                .with_key_norm(shape.head_norm(k_norm, eps));
        }
        if let Some(rope) = shape.rope {
            attention = attention.with_rope(rope);
        }
        if shape.has_gate {
            operands = operands.with_gate_in_query();
        }
        let mixed = b.scratch(outputs, Dtype::F32);
        b.attention(attention, cache, operands, mixed);

        let last = biased(Linear::new(w.out), w.out_bias);
        b.linear(added_to(last, shape.frame.residual(x)), mixed, out);
    }
}
