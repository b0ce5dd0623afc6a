//! Mixers with a cache.

use deltastep_image::layer::{self, RopeScaling};
use deltastep_image::{Record, Role};

use super::{Build, Optionally, UNSET, frame, size_if_any, with_formats};
use crate::layers::{Gqa, GqaProjection, GqaShape, Mla, MlaProjection, MlaShape};
use crate::{Buffer, CacheShape, Rope};

impl Build<'_, '_> {
    pub(super) fn attention(
        &mut self,
        record: &Record,
        settings: layer::Attention,
        x: Buffer,
        out: Buffer,
    ) {
        use GqaProjection::{K, Out, Q, V};
        let (kv_heads, head_dim) = (settings.kv_heads as usize, settings.head_dim as usize);
        let cache = CacheShape::new(kv_heads, head_dim, self.context, self.cache_dtype);
        let with_norms = if settings.qk_norm_shift {
            GqaShape::with_shifted_head_norms
        } else {
            GqaShape::with_head_norms
        };
        let shape = GqaShape::new(frame(settings.frame), settings.heads as usize, cache, UNSET)
            .given(rope(settings.rope), GqaShape::with_rope)
            .given(settings.qk_norm_eps, with_norms)
            .when(settings.gated, GqaShape::with_gate)
            .when(settings.biases, GqaShape::with_biases);
        let maps = [(Role::Q, Q), (Role::K, K), (Role::V, V), (Role::Out, Out)];
        let gqa = Gqa::new(self.b, with_formats(record, shape, GqaShape::with_format, &maps));
        let (cache, w) = (gqa.cache(self.b), gqa.weights());
        gqa.apply(self.b, cache, x, out);
        self.cache = Some(cache);

        self.load_maps(record, maps, [w.q, w.k, w.v, w.out].map(Some));
        let vectors = [
            (Role::InputNorm, w.input_norm),
            (Role::QNorm, w.q_norm),
            (Role::KNorm, w.k_norm),
            (Role::QBias, w.q_bias),
            (Role::KBias, w.k_bias),
            (Role::VBias, w.v_bias),
            (Role::OutBias, w.out_bias),
        ];
        self.load_vectors(record, &vectors);
    }

    pub(super) fn latent(
        &mut self,
        record: &Record,
        settings: layer::Latent,
        x: Buffer,
        out: Buffer,
    ) {
        let [heads, key_dim, value_dim] =
            [settings.heads, settings.key_dim, settings.value_dim].map(|size| size as usize);
        let (rank, shared_dim) = (settings.rank as usize, settings.shared_key_dim as usize);
        let cache = CacheShape::latent(rank, shared_dim, self.context, self.cache_dtype);
        let shape = MlaShape::new(frame(settings.frame), heads, key_dim, value_dim, cache, UNSET)
            .with_inner_norm_eps(settings.inner_norm_eps)
            .given(size_if_any(settings.query_rank), MlaShape::with_query_rank)
            .when(settings.biases, MlaShape::with_biases);
        let maps = [
            (Role::QDown, MlaProjection::QueryDown),
            (Role::Q, MlaProjection::Q),
            (Role::KvDown, MlaProjection::KvDown),
            (Role::KeyUp, MlaProjection::KeyUp),
            (Role::ValueUp, MlaProjection::ValueUp),
            (Role::Out, MlaProjection::Out),
        ];
        let mla = Mla::new(self.b, with_formats(record, shape, MlaShape::with_format, &maps));
        let (cache, w) = (mla.cache(self.b), mla.weights());
        mla.apply(self.b, cache, x, out);
        self.cache = Some(cache);

        let [q, kv_down, key_up, value_up, out] =
            [w.q, w.kv_down, w.key_up, w.value_up, w.out].map(Some);
        self.load_maps(record, maps, [w.q_down, q, kv_down, key_up, value_up, out]);
        let vectors = [
            (Role::InputNorm, w.input_norm),
            (Role::QNorm, w.q_norm),
            (Role::KvNorm, Some(w.kv_norm)),
            (Role::QDownBias, w.q_down_bias),
            (Role::KvDownBias, w.kv_down_bias),
            (Role::OutBias, w.out_bias),
        ];
        self.load_vectors(record, &vectors);
    }
}

fn rope(settings: layer::Rope) -> Option<Rope> {
    let rope = Rope::new(size_if_any(settings.rope_dims)?, settings.rope_theta);
    Some(match settings.rope_scaling {
        RopeScaling::None => rope,
        RopeScaling::Llama3 => rope.with_llama3_scaling(
            settings.rope_factor,
            settings.rope_low_factor,
            settings.rope_high_factor,
            settings.rope_context as usize,
        ),
    })
}
