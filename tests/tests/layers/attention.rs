//! The attention layers that `fixtures/layers/make.py` recorded.

use deltastep::layers::{Frame, Gqa, GqaProjection, GqaShape, Mla, MlaProjection, MlaShape};
use deltastep::{CacheShape, Dtype, Rope};

use crate::checkpoint::Checkpoint;
use crate::recorded::{F32, INNER_NORM_EPS, fixture, frame, qwen_frame};
use crate::subject::{Subject, TOKENS};

pub fn qwen() -> Subject {
    gqa("qwen_attention", fixture!("qwen_attention"), qwen_frame(32), [4, 2, 24], qwen_options)
}

pub fn qwen_next() -> Subject {
    let file = fixture!("qwen_next_attention");
    gqa("qwen_next_attention", file, qwen_frame(20), [5, 1, 12], |it| {
        qwen_options(it).with_biases()
    })
}

pub fn qwen_options(shape: GqaShape) -> GqaShape {
    shape.with_rope(Rope::new(6, 50.0)).with_shifted_head_norms(INNER_NORM_EPS).with_gate()
}

pub fn llama() -> Subject {
    gqa("llama_attention", fixture!("llama_attention"), frame(18), [6, 2, 16], |shape| {
        shape.with_rope(Rope::new(16, 200.0).with_llama3_scaling(8.0, 1.0, 4.0, 64)).with_biases()
    })
}

pub fn latent() -> Subject {
    let (name, file) = ("latent_attention", fixture!("latent_attention"));
    mla(name, file, frame(32), [2, 32, 16], [64, 6], |shape| shape)
}

pub fn low_rank_latent() -> Subject {
    let (name, file) = ("low_rank_latent_attention", fixture!("low_rank_latent_attention"));
    mla(name, file, frame(20), [9, 5, 7], [11, 3], |it| it.with_query_rank(14).with_biases())
}

fn gqa(
    name: &'static str,
    file: Checkpoint,
    frame: Frame,
    [heads, kv_heads, head_dim]: [usize; 3],
    options: fn(GqaShape) -> GqaShape,
) -> Subject {
    Subject::new(name, file, frame, move |b, file, frame, [x, out]| {
        let cache = CacheShape::new(kv_heads, head_dim, TOKENS, Dtype::F32);
        let shape = GqaShape::new(frame, heads, cache, F32)
            .with_format(GqaProjection::Q, file.format("q_proj.weight"))
            .with_format(GqaProjection::K, file.format("k_proj.weight"))
            .with_format(GqaProjection::V, file.format("v_proj.weight"))
            .with_format(GqaProjection::Out, file.format("o_proj.weight"));
        let layer = Gqa::new(b, options(shape));
        let cache = layer.cache(b);
        layer.apply(b, cache, x, out);

        let w = layer.weights();
        Box::new(move |load, file| {
            file.load_vector(load, w.input_norm, "input_norm.weight")?;
            file.load_vector(load, w.q_norm, "q_norm.weight")?;
            file.load_vector(load, w.k_norm, "k_norm.weight")?;
            let maps = [
                ("q", w.q, w.q_bias),
                ("k", w.k, w.k_bias),
                ("v", w.v, w.v_bias),
                ("o", w.out, w.out_bias),
            ];
            maps.into_iter().try_for_each(|(name, matrix, bias)| {
                file.load_vector(load, bias, &format!("{name}_proj.bias"))?;
                file.load_matrix(load, matrix, &format!("{name}_proj.weight"))
            })
        })
    })
}

fn mla(
    name: &'static str,
    mut file: Checkpoint,
    frame: Frame,
    [heads, nope_dim, value_dim]: [usize; 3],
    [rank, shared_dim]: [usize; 2],
    options: fn(MlaShape) -> MlaShape,
) -> Subject {
    let (mut key_up, mut value_up) = (Vec::new(), Vec::new());
    for head in file.take("kv_b_proj.weight").chunks((nope_dim + value_dim) * rank) {
        let (keys, values) = head.split_at(nope_dim * rank);
        key_up.extend((0..keys.len()).map(|at| keys[at % nope_dim * rank + at / nope_dim]));
        value_up.extend(values);
    }
    file.set("key_up_proj", key_up);
    file.set("value_up_proj", value_up);
    let q = if file.get("q_proj.weight").is_some() { "q_proj.weight" } else { "q_b_proj.weight" };

    Subject::new(name, file, frame, move |b, file, frame, [x, out]| {
        let cache = CacheShape::latent(rank, shared_dim, TOKENS, Dtype::F32);
        let shape = MlaShape::new(frame, heads, nope_dim, value_dim, cache, F32)
            .with_format(MlaProjection::QueryDown, file.format("q_a_proj.weight"))
            .with_format(MlaProjection::Q, file.format(q))
            .with_format(MlaProjection::KvDown, file.format("kv_a_proj_with_mqa.weight"))
            .with_format(MlaProjection::KeyUp, file.format("key_up_proj"))
            .with_format(MlaProjection::ValueUp, file.format("value_up_proj"))
            .with_format(MlaProjection::Out, file.format("o_proj.weight"));
        let layer = Mla::new(b, options(shape));
        let cache = layer.cache(b);
        layer.apply(b, cache, x, out);

        let w = layer.weights();
        Box::new(move |load, file| {
            file.load_vector(load, w.input_norm, "input_norm.weight")?;
            file.load_matrix(load, w.q_down, "q_a_proj.weight")?;
            file.load_vector(load, w.q_down_bias, "q_a_proj.bias")?;
            file.load_vector(load, w.q_norm, "q_a_layernorm.weight")?;
            file.load_matrix(load, w.q, q)?;
            file.load_matrix(load, w.kv_down, "kv_a_proj_with_mqa.weight")?;
            file.load_vector(load, w.kv_down_bias, "kv_a_proj_with_mqa.bias")?;
            file.load_vector(load, w.kv_norm, "kv_a_layernorm.weight")?;
            file.load_matrix(load, w.key_up, "key_up_proj")?;
            file.load_matrix(load, w.value_up, "value_up_proj")?;
            file.load_matrix(load, w.out, "o_proj.weight")?;
            file.load_vector(load, w.out_bias, "o_proj.bias")
        })
    })
}
