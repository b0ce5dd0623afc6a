//! Attention over a cache.

mod operands;
mod rope;

use deltastep_gpu::ops::{Settings, attention as kernel};
pub use operands::AttentionOperands;
pub use rope::Rope;

use crate::program::Scope;
use crate::program::draft::Draft;
use crate::program::handles::Key;
use crate::{Buffer, Builder, Cache, CacheShape, Norm};

const NAME: &str = "attention";

/// The weights and options of [`Builder::attention`].
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    heads: usize,
    scale: Option<f32>,
    query_norm: Option<Norm>,
    key_norm: Option<Norm>,
    rope: Option<Rope>,
}

impl Attention {
    /// The most nodes that [`Builder::attention`] takes.
    pub const NODES: usize = 6;

    /// With `heads` heads of queries, a multiple of the cache's. Neighbours share a KV head.
    pub const fn new(heads: usize) -> Self {
        Self { heads, scale: None, query_norm: None, key_norm: None, rope: None }
    }

    /// Multiplies the scores by `scale`, and not by 1/√n for keys of n elements.
    #[must_use]
    pub const fn with_scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// The usual scale, for keys of `len` elements. Lengths that no op accepts give any scale.
    pub(crate) const fn scale_for(len: usize) -> f32 {
        rope::inverse_root(len as f64, 2) as f32
    }

    /// Norms each head's query. All share the weight.
    #[must_use]
    pub const fn with_query_norm(self, norm: Norm) -> Self {
        Self { query_norm: Some(norm), ..self }
    }

    /// Norms each head's key, or the latent, before it goes into the cache.
    #[must_use]
    pub const fn with_key_norm(self, norm: Norm) -> Self {
        Self { key_norm: Some(norm), ..self }
    }

    /// Rotates queries and keys after their norms. A token's position is the number of those before it
    /// in the cache. The latent form takes no rotation.
    #[must_use]
    pub const fn with_rope(self, rope: Rope) -> Self {
        Self { rope: Some(rope), ..self }
    }

    const fn check(&self, op: &mut Draft, shape: &CacheShape) {
        op.require(self.rope.is_none() || !shape.is_latent, "a latent cache", "used without RoPE");
        if let Some(scale) = self.scale {
            op.require(scale.is_finite(), "the scale", "finite");
        }
    }

    /// Names the operands that the op which appends has in common with the one which attends.
    const fn name_entry(
        &self,
        op: &mut Draft,
        cache: Cache,
        inputs: &AttentionOperands,
        frequencies: Option<Key>,
    ) {
        op.appends_to(cache);
        inputs.name_entry(op, &cache.shape);
        name_norm(op, "key_norm", self.key_norm, &cache.shape);
        if let Some(key) = frequencies { op.uses("frequencies", key) } else { op.skips() }
    }

    /// For the op that only appends, once all has been checked.
    const fn settings(&self, shape: &CacheShape, steps: [usize; 2]) -> kernel::Attention {
        let key_len = shape.parts[0] + if shape.is_latent { shape.parts[1] } else { 0 };
        kernel::Attention {
            layout: shape.layout(self.heads / shape.kv_heads),
            query_steps: [steps[0] as u32, steps[1] as u32],
            scale: if let Some(scale) = self.scale { scale } else { Self::scale_for(key_len) },
            query_norm: head_norm(self.query_norm),
            key_norm: head_norm(self.key_norm),
            attends: false,
        }
    }
}

const fn name_norm(op: &mut Draft, name: &'static str, norm: Option<Norm>, shape: &CacheShape) {
    let Some(norm) = norm else { return op.skips() };
    op.epsilon(norm.eps);
    op.reads(name, norm.weight.as_buffer(), shape.parts[0]);
}

const fn head_norm(norm: Option<Norm>) -> kernel::HeadNorm {
    let (eps, shift) = if let Some(norm) = norm { (norm.eps, norm.shift) } else { (0.0, 0.0) };
    kernel::HeadNorm { eps, shift }
}

impl Builder<'_> {
    /// Appends each token to `cache`, and attends to all that is in it up to that token:
    /// Σ softmax(scale·q·kᵢ)·vᵢ for each head. The output is `[heads, head_dim]`, or `[heads, rank]`.
    ///
    /// A token meets its own key and value as the cache rounds them. If the cache has no room for all
    /// tokens of a step, that fails with [`Error::CacheFull`](crate::Error::CacheFull).
    ///
    /// There is one barrier inside. There are two if the capacity has more than one token, or if more
    /// than eight heads share a KV head.
    pub const fn attention(
        &mut self,
        attention: Attention,
        cache: Cache,
        inputs: AttentionOperands,
        output: Buffer,
    ) {
        let (heads, shape, dim) = (attention.heads, &cache.shape, cache.shape.parts[0]);
        self.check_heads(NAME, heads, shape, inputs.is_latent());
        attention.check(&mut self.begin(NAME), shape);
        if self.has_failed() {
            return;
        }
        let steps = inputs.check(&mut self.begin(NAME), heads, shape);
        let frequencies = if let Some(rope) = attention.rope {
            Some(self.frequencies(NAME, rope, dim))
        } else {
            None
        };
        if self.has_failed() {
            return;
        }
        let settings = attention.settings(shape, steps);
        let layout = settings.layout;
        let steps_append_ahead = layout.appends_ahead(self.capacity.tokens as u32);
        if steps_append_ahead || self.prefills() {
            self.set_scope(if steps_append_ahead { Scope::All } else { Scope::Pieces });
            let mut op = self.begin(NAME);
            attention.name_entry(&mut op, cache, &inputs, frequencies);
            op.end(Settings::Attention(settings));
            self.set_scope(Scope::All);
        }

        let round_len = layout.round_len(self.capacity.prefill as u32);
        let sums = self.round_scratch(NAME, layout.sums_width() as usize, round_len);
        let peaks = self.round_scratch(NAME, layout.peaks_width() as usize, round_len);
        let mut op = self.begin(NAME);
        attention.name_entry(&mut op, cache, &inputs, frequencies);
        inputs.name_queries(&mut op, shape, steps);
        name_norm(&mut op, "query_norm", attention.query_norm, shape);
        op.writes("sums", sums, sums.width());
        op.writes("peaks", peaks, peaks.width());
        op.end(Settings::Attention(kernel::Attention { attends: true, ..settings }));

        let mut op = self.begin(NAME);
        op.extends(cache);
        op.reads("sums", sums, sums.width());
        op.reads("peaks", peaks, peaks.width());
        let gate_step = inputs.name_gate(&mut op, heads, dim);
        op.writes("output", output, heads * dim);
        op.end(Settings::Merge(kernel::Merge::new(layout, gate_step as u32)));
        if self.prefills() {
            // A piece writes the outputs of one round before it reads the queries of the next.
            inputs.keep_queries(self);
        }
    }

    /// Checks that `heads` heads of queries, latent or not, can use such a cache.
    pub(crate) const fn check_heads(
        &mut self,
        name: &'static str,
        heads: usize,
        shape: &CacheShape,
        is_latent: bool,
    ) {
        let mut op = self.begin(name);
        op.check(shape.check());
        op.require(
            shape.is_latent == is_latent,
            "the cache",
            if is_latent { "latent" } else { "of keys and values" },
        );
        op.range("the number of heads", heads, 1, CacheShape::MAX_HEADS);
        op.require(heads.is_multiple_of(shape.kv_heads), "the heads", "a multiple of the KV heads");
    }
}
