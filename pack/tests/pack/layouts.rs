//! The same weights under other names and in other files.

use deltastep_image::{Layer, Role};
use deltastep_pack::Options;
use serde_json::json;

use crate::checkpoint::{Checkpoint, INDEX, Tensor, fixture, fixture_folder, pack, safetensors};

const EMBEDDING: &str = "model.language_model.embed_tokens.weight";

#[test]
fn shards_give_the_image_of_a_single_file() {
    let sharded = pack(fixture_folder("qwen3_next"), &Options::new()).unwrap();
    assert!(fixture_folder("qwen3_next").as_ref().join(INDEX).exists());
    assert_eq!(sharded.report.identity, fixture("qwen3_next").pack().report.identity);
}

#[test]
fn a_shard_of_skipped_tensors_may_be_absent() {
    let index = json!({"weight_map": {EMBEDDING: "text", "model.visual.w": "a", "mtp.w": "b"}});
    let whole = fixture("qwen3_5");
    let sharded = whole.clone().without_tensors().with_file("text", safetensors(&whole.tensors));
    sharded.with_file(INDEX, index.to_string()).packs_as(&whole);
}

#[test]
fn any_prefix_is_found() {
    for prefix in ["", "language_model.model.", "model.language_model.language_model."] {
        fixture("qwen3_5").renamed("model.language_model.", prefix).packs_as(&fixture("qwen3_5"));
    }
    fixture("mamba2").renamed("embeddings", "embedding").packs_as(&fixture("mamba2"));
}

/// Kimi's experts as transformers holds them, or else as MLX does.
fn with_stacked_experts(is_mlx: bool) -> Checkpoint {
    let mut kimi = fixture("kimi_linear").renamed("block_sparse_moe", "mlp");
    let stacks: &[(&str, &[&str], _)] = match is_mlx {
        false => &[
            ("experts.gate_up_proj", &["w1", "w3"], [8, 24, 64]),
            ("experts.down_proj", &["w2"], [8, 64, 12]),
        ],
        true => &[
            ("switch_mlp.gate_proj.weight", &["w1"], [8, 12, 64]),
            ("switch_mlp.up_proj.weight", &["w3"], [8, 12, 64]),
            ("switch_mlp.down_proj.weight", &["w2"], [8, 64, 12]),
        ],
    };
    for prefix in ["model.layers.1.mlp", "model.layers.2.mlp"] {
        for (name, maps, shape) in stacks {
            let parts = (0..8).flat_map(|expert| maps.iter().map(move |map| (expert, map)));
            let parts =
                parts.map(|(e, map)| kimi.take(&format!("{prefix}.experts.{e}.{map}.weight")));
            let stack = Tensor::joined(shape, parts);
            kimi.tensors.insert(format!("{prefix}.{name}"), stack);
        }
    }
    kimi
}

#[test]
fn kimi_as_transformers_holds_it_gives_the_published_image() {
    let mut kimi = with_stacked_experts(false);
    for name in ["f_a_proj", "f_b_proj", "dt_bias", "A_log"] {
        kimi = kimi.renamed(name, &format!("forget_gate.{name}"));
    }
    for prefix in ["model.layers.0.self_attn", "model.layers.2.self_attn"] {
        let parts =
            ["q", "k", "v"].map(|part| kimi.take(&format!("{prefix}.{part}_conv1d.weight")));
        kimi = kimi
            .with_tensor(&format!("{prefix}.conv1d.weight"), Tensor::joined(&[288, 1, 3], parts));
    }
    kimi.packs_as(&fixture("kimi_linear"));
}

#[test]
fn kimi_as_mlx_holds_it_gives_the_published_image() {
    let mut kimi = with_stacked_experts(true)
        .renamed("gate.e_score", "e_score")
        .renamed("_conv1d", "_conv.conv");
    let both = kimi.take("model.layers.1.self_attn.kv_b_proj.weight");
    let (heads, keys, values, rank) = (4, 20, 24, 32);
    let gather = |rows: usize, columns: usize, source: &dyn Fn(usize, usize) -> usize| {
        let bytes = (0..heads * rows * columns).flat_map(|i| {
            let head_start = i / (rows * columns) * (keys + values) * rank;
            both.bytes.as_chunks::<2>().0[head_start + source(i / columns % rows, i % columns)]
        });
        Tensor { shape: vec![heads, rows, columns], bytes: bytes.collect(), dtype: both.dtype }
    };
    let key_up = gather(rank, keys, &|row, column| column * rank + row);
    let value_up = gather(values, rank, &|row, column| (keys + row) * rank + column);
    kimi.with_tensor("model.layers.1.self_attn.embed_q.weight", key_up)
        .with_tensor("model.layers.1.self_attn.unembed_out.weight", value_up)
        .packs_as(&fixture("kimi_linear"));
}

#[test]
fn a_stack_of_mixed_types_keeps_every_value() {
    let name = "model.layers.0.mlp.experts.3.up_proj.weight";
    let original = fixture("qwen3_next");
    let mixed = original.clone().with_tensor(name, original.tensors[name].widened()).pack();
    let wide = original.pack_with(&Options::new().with_bits(32));
    assert_eq!(mixed.floats("layers.0.mlp", Role::Up), wide.floats("layers.0.mlp", Role::Up));
    assert_eq!(mixed.layout("layers.0.mlp", Role::Gate), "bf16");
}

#[test]
fn a_tied_pair_may_be_stored_under_either_name_or_both() {
    let tied = fixture("qwen3_5");
    tied.clone().renamed(EMBEDDING, "lm_head.weight").packs_as(&tied);
    tied.clone().with_tensor("lm_head.weight", tied.tensors[EMBEDDING].clone()).packs_as(&tied);
    assert!(matches!(tied.pack().layer("lm_head"), Layer::Head(head) if head.tied));
}

#[test]
fn a_head_that_differs_is_not_tied() {
    let mistaken = fixture("llama").configured(json!({"tie_word_embeddings": true}));
    mistaken.packs_as(&fixture("llama"));
    mistaken.pack().notes("not tied");
}

#[test]
fn a_tensor_outside_the_model_is_left_out_with_a_note() {
    let extra = Tensor::f32(&[1], &[1.0]);
    let llama = fixture("llama")
        .with_tensor("model.layers.0.self_attn.rotary_emb.inv_freq", extra.clone())
        .with_tensor("v_head.weight", extra);
    llama.packs_as(&fixture("llama"));
    assert_eq!(llama.pack().report.notes, ["left out, as no part of the model: v_head.weight"]);
}
