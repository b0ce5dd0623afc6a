//! Nothing is guessed: each fault is named, and leaves no file.

use std::fs;

use deltastep_pack::{Options, is_hub_id};
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::checkpoint::{
    CONFIG, FIXTURES, INDEX, Tensor, WEIGHTS, assert_refused, fixture, pack, safetensors,
};

const Q: &str = "model.layers.1.self_attn.q_proj.weight";

#[test]
fn a_missing_file_is_named() {
    fixture("llama").without_file(CONFIG).is_refused(&["no config.json"]);
    let bare = fixture("llama").without_tensors();
    bare.is_refused(&["no model.safetensors"]);
    let index = json!({"weight_map": {Q: "second.safetensors"}}).to_string();
    bare.with_file(INDEX, index).is_refused(&["second.safetensors is missing"]);
    assert_refused(pack("./no/such/folder", &Options::new()), &["./no/such/folder", "owner/model"]);
}

#[test]
fn every_missing_or_misshapen_tensor_is_named() {
    for name in FIXTURES {
        let whole = fixture(name);
        let is_sample = |name: &&String| {
            let is_skipped = name.contains("visual") || name.contains("mtp");
            let is_repeated =
                [".2.", ".3.", ".4.", ".5.", ".6.", ".7."].map(|it| name.contains(it));
            !is_skipped && !is_repeated.contains(&true)
        };
        for name in whole.tensors.keys().filter(is_sample) {
            // Without their scales, codes are a tensor of the wrong type.
            let blamed = name.replace(".scales", ".weight");
            whole.clone().without_tensor(name).is_refused(&[&blamed]);

            let mut doubled = whole.tensors[name].clone();
            doubled.shape[0] *= 2;
            doubled.bytes = doubled.bytes.repeat(2);
            let shape = format!("{:?}", doubled.shape);
            whole.clone().with_tensor(name, doubled).is_refused(&[name, &shape]);
        }
    }
}

#[test]
fn a_transposed_matrix_is_refused_though_its_size_is_right() {
    let transposed = Tensor { shape: vec![64, 128], ..fixture("llama").take(Q) };
    fixture("llama").with_tensor(Q, transposed).is_refused(&[Q, "[64, 128]", "[128, 64]"]);
}

#[test]
fn a_tensor_that_the_settings_have_no_place_for_is_named() {
    let bias = Q.replace("weight", "bias");
    fixture("llama").with_tensor(&bias, Tensor::f32(&[128], &[1.0; 128])).is_refused(&[&bias]);
    fixture("llama").configured(json!({"num_hidden_layers": 2})).is_refused(&["model.layers.2."]);
}

#[test]
fn a_weight_that_is_not_finite_is_named_with_its_place_at_every_width() {
    for (value, bits) in [(f32::NAN, 4), (f32::INFINITY, 16), (f32::NEG_INFINITY, 32)] {
        let mut values = fixture("llama").tensors[Q].values();
        values[100 * 64 + 7] = value;
        let source = fixture("llama").with_tensor(Q, Tensor::f32(&[128, 64], &values)).save();
        let place = format!("{value} in row 100, column 7");
        assert_refused(pack(source, &Options::new().with_bits(bits)), &[Q, "not finite", &place]);
    }
    let mut mlx = fixture("mlx");
    mlx.tensors.get_mut("language_model.lm_head.scales").unwrap().bytes[..2].fill(0xff);
    mlx.is_refused(&["lm_head", "not finite"]);
}

#[test]
fn a_weight_that_narrowing_would_make_infinite_is_refused() {
    let huge = Tensor::f32(&[128, 64], &[f32::MAX; 128 * 64]);
    let source = fixture("llama").with_tensor(Q, huge).save();
    assert_refused(pack(source, &Options::new().with_bits(16)), &[Q, "too large"]);
}

#[test]
fn a_setting_that_is_wrong_or_not_implemented_is_named() {
    let cases = [
        ("llama", json!({"model_type": "gpt2"}), "gpt2"),
        ("llama", json!({"model_type": "llama_text"}), "qwen3_next, kimi_linear"),
        ("llama", json!({"model_type": null}), "`model_type` is missing"),
        ("llama", json!({"hidden_size": null}), "`hidden_size` is missing"),
        ("llama", json!({"hidden_size": "64"}), "`hidden_size` is \"64\""),
        ("llama", json!({"hidden_size": 64.5}), "`hidden_size` is 64.5"),
        ("llama", json!({"num_attention_heads": 0}), "`num_attention_heads` is 0"),
        ("llama", json!({"num_key_value_heads": 3}), "a divisor of `num_attention_heads`"),
        ("llama", json!({"num_hidden_layers": 1_000_000_000}), "at most 500"),
        ("llama", json!({"rms_norm_eps": -1}), "`rms_norm_eps` is -1"),
        ("llama", json!({"hidden_act": "relu"}), "relu"),
        ("llama", json!({"sliding_window": 8}), "`sliding_window` is 8"),
        ("llama", json!({"rope_interleaved": true}), "rope_interleaved"),
        ("llama", json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        ("llama", json!({"rope_parameters": {"rope_type": "yarn"}}), "yarn"),
        ("llama", json!({"rope_parameters": {"factor": null}}), "`rope_parameters.factor`"),
        ("llama", json!({"rope_scaling": {"type": "linear", "factor": 2}}), "linear"),
        ("llama", json!({"quantization_config": {"quant_method": "gptq"}}), "GPTQ"),
        ("llama", json!({"quantization_config": {"quant_method": "awq"}}), "AWQ"),
        ("qwen3_5", json!({"quantization_config": {"quant_method": "fp8"}}), "FP8"),
        ("qwen3_5", json!({"text_config": {"hidden_act": "gelu"}}), "`text_config.hidden_act`"),
        ("qwen3_5", json!({"text_config": {"attn_output_gate": false}}), "attn_output_gate"),
        ("qwen3_next", json!({"layer_types": ["sliding_attention"]}), "sliding_attention"),
        ("qwen3_next", json!({"layer_types": ["full_attention"]}), "as long as"),
        ("qwen3_next", json!({"linear_num_key_heads": 4}), "a divisor"),
        ("qwen3_next", json!({"num_experts_per_tok": 7}), "num_experts_per_tok"),
        ("mlx", json!({"quantization": {"mode": "mxfp4"}}), "mxfp4"),
        ("kimi_linear", json!({"mla_use_nope": false}), "mla_use_nope"),
        ("kimi_linear", json!({"moe_router_activation_func": "softmax"}), "softmax"),
        ("kimi_linear", json!({"num_experts_per_tok": 2}), "its other name"),
        (
            "kimi_linear",
            json!({"layer_types": null, "linear_attn_config": {"kda_layers": [0, 2]}}),
            "1 to 3",
        ),
        ("mamba2", json!({"time_step_limit": [2, 1]}), "time_step_limit"),
        ("mamba2", json!({"rms_norm": false}), "rms_norm"),
    ];
    for (name, patch, words) in cases {
        fixture(name).configured(patch).is_refused(&[CONFIG, words]);
    }
}

#[test]
fn no_number_in_a_config_causes_a_panic() {
    for name in ["qwen3_next", "kimi_linear", "mamba2", "llama"] {
        let (config, source) = (fixture(name).json(CONFIG), fixture(name).save());
        let mut refusals = 0;
        for (key, _) in config.as_object().unwrap().iter().filter(|(_, value)| value.is_number()) {
            for extreme in [0, 1, 1 << 30] {
                let mut config = config.clone();
                config[key] = Value::from(extreme);
                fs::write(source.path().join(CONFIG), config.to_string()).unwrap();
                refusals += usize::from(pack(&source, &Options::new()).is_err());
            }
        }
        assert!(refusals > 20, "{name}: {refusals}");
    }
}

#[test]
fn a_config_that_is_no_json_object_is_named() {
    for (text, words) in [
        (&b"{\n\"a\": 1,\n}"[..], "line 3"),
        (b"", "not valid JSON"),
        (b"[]", "a JSON object"),
        (b"\xff\xfe{\0}\0", "not UTF-8"),
    ] {
        fixture("llama").with_file(CONFIG, text).is_refused(&[CONFIG, words]);
    }
}

#[test]
fn foreign_formats_are_named_with_what_to_do() {
    let bare = fixture("llama").without_tensors();
    for (name, contents, words) in [
        ("model-q4.gguf", &b"GGUF\x03\0\0\0"[..], ["GGUF", "--bits"]),
        ("pytorch_model.bin", b"PK\x03\x04", ["pickle", "save_pretrained"]),
        ("model.pt", b"\x80\x02", ["pickle", "save_pretrained"]),
    ] {
        let source = bare.clone().with_file(name, contents);
        source.is_refused(&[name, words[0], words[1]]);
        source.clone().without_file(CONFIG).is_refused(&words);
        assert_refused(pack(source.save().path().join(name), &Options::new()), &words);
        bare.clone().with_file(WEIGHTS, contents).is_refused(&words);
    }
    bare.with_file(WEIGHTS, "version https://git-lfs.github.com/spec/v1\n")
        .is_refused(&["git lfs"]);

    fixture("llama").renamed("q_proj.weight", "q_proj.qweight").is_refused(&["GPTQ", "AWQ"]);
    let fp8 = Tensor { dtype: Dtype::F8_E4M3, shape: vec![128, 64], bytes: vec![0; 128 * 64] };
    fixture("llama").with_tensor(Q, fp8.clone()).is_refused(&[Q, "FP8"]);
    fixture("llama").with_tensor(Q, Tensor { dtype: Dtype::I8, ..fp8 }).is_refused(&[Q, "I8"]);
}

#[test]
fn a_damaged_weights_file_is_named() {
    let (whole, bare) =
        (safetensors(&fixture("llama").tensors), fixture("llama").without_tensors());
    let garbled = [&whole[..20], b"\"\"\"", &whole[23..]].concat();
    for (bytes, words) in [
        (&whole[..0], "not a safetensors file"),
        (&whole[..100], "cut off"),
        (&whole[..whole.len() - 1], "cut off"),
        (&[&whole[..], &[0]].concat(), "too long"),
        (&[&[0xff; 8], &whole[8..]].concat(), "not a safetensors file"),
        (&garbled, "damaged"),
    ] {
        bare.clone().with_file(WEIGHTS, bytes).is_refused(&[WEIGHTS, words]);
    }
}

#[test]
fn a_shard_outside_the_folder_is_not_read() {
    let outside = fixture("llama").save();
    let neighbour = outside.path().file_name().unwrap().display();
    for name in [
        outside.path().join(WEIGHTS).display().to_string(),
        format!("../{neighbour}/{WEIGHTS}"),
        format!("./../{neighbour}/{WEIGHTS}"),
        format!("..\\{neighbour}\\{WEIGHTS}"),
    ] {
        let index = json!({"weight_map": {Q: name}}).to_string();
        fixture("llama").without_tensors().with_file(INDEX, index).is_refused(&[&name, "outside"]);
    }
}

#[test]
fn a_tensor_in_two_shards_is_refused() {
    let (whole, index) =
        (safetensors(&fixture("llama").tensors), json!({"weight_map": {"x": "a", "y": "b"}}));
    let twice = fixture("llama").without_tensors().with_file("a", &*whole).with_file("b", whole);
    twice.with_file(INDEX, index.to_string()).is_refused(&["keep one"]);
}

#[test]
fn only_an_owner_and_a_name_make_an_id() {
    assert!(["Qwen/Qwen3.5-0.8B", "a_b/c"].into_iter().all(is_hub_id));
    assert!(
        !["", "a", "a/", "/a", "./a", "../a", "a/..", "a/b/c", "a/b?c"].into_iter().any(is_hub_id)
    );
}

#[test]
fn options_out_of_range_are_named() {
    let source = fixture("llama").save();
    for (options, words) in [
        (Options::new().with_bits(7), "7 bits"),
        (Options::new().with_bits(4).with_group(48), "48"),
        (Options::new().with_context(0), "0 tokens"),
        (Options::new().with_label("x".repeat(256)), "256 bytes"),
    ] {
        assert_refused(pack(&source, &options), &[words]);
    }
}
