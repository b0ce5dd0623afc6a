//! Config files as people save them.

use deltastep_image::Layer;
use serde_json::json;

use crate::checkpoint::{CONFIG, FIXTURES, fixture};

#[test]
fn a_byte_order_mark_and_crlf_in_every_file_change_nothing() {
    for name in FIXTURES {
        let original = fixture(name).with_file("chat_template.jinja", "one\ntwo\n");
        let mut saved = original.clone();
        for bytes in saved.files.values_mut() {
            *bytes =
                format!("\u{feff}{}", str::from_utf8(bytes).unwrap().replace('\n', "\r\n")).into();
        }
        saved.packs_as(&original);
    }
}

#[test]
fn extra_keys_change_nothing() {
    let extra =
        json!({"_name_or_path": "NaN \"Infinity\"", "torch_dtype": "float16", "mine": [{}]});
    for name in FIXTURES {
        fixture(name).configured(extra.clone()).packs_as(&fixture(name));
    }
}

#[test]
fn older_and_other_names_of_keys_give_the_same_image() {
    let scaling = json!({
        "type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 64,
    });
    let cases = [
        ("llama", json!({"rope_parameters": null, "rope_theta": 200, "rope_scaling": scaling})),
        ("llama", json!({"hidden_size": 64.0, "hidden_act": "swish", "mlp_bias": null})),
        ("llama", json!({"sliding_window": 8, "use_sliding_window": false})),
        ("qwen3_next", json!({"rope_parameters": null, "rope_theta": 300})),
        (
            "qwen3_next",
            json!({"rope_parameters": {"partial_rotary_factor": null}, "partial_rotary_factor": null}),
        ),
        ("qwen3_next", json!({"layer_types": null, "full_attention_interval": 2})),
        ("qwen3_next", json!({"layer_types": ["mamba", "attention", "mamba"]})),
        ("qwen3_5", json!({"text_config": {"tie_word_embeddings": null}})),
        ("qwen3_5", json!({"tie_word_embeddings": null})),
        ("kimi_linear", json!({"linear_attn_config": null})),
        (
            "kimi_linear",
            json!({"layer_types": null, "mlp_layer_types": null, "linear_head_dim": null}),
        ),
        ("kimi_linear", json!({"num_experts": null, "num_local_experts": 8})),
        ("kimi_linear", json!({"num_experts_per_token": null, "num_experts_per_tok": 3})),
        ("kimi_linear", json!({"num_expert_group": null, "n_group": 4})),
        ("kimi_linear", json!({"num_shared_experts": null, "n_shared_experts": 2})),
        ("kimi_linear", json!({"model_max_length": null, "max_position_embeddings": 512})),
    ];
    for (name, patch) in cases {
        println!("{name}: {patch}");
        fixture(name).configured(patch).packs_as(&fixture(name));
    }
}

#[test]
fn a_text_model_gives_the_image_of_the_one_that_wraps_it() {
    for name in ["qwen3_5", "qwen3_5_moe"] {
        let wrapped = fixture(name);
        let config = wrapped.json(CONFIG)["text_config"].to_string();
        assert!(config.contains(&format!("{name}_text")));
        fixture(name).with_file(CONFIG, config).renamed("language_model.", "").packs_as(&wrapped);
    }
}

#[test]
fn a_time_step_limit_may_be_infinite_in_either_spelling() {
    for (spelling, expected) in [
        ("[0.0, Infinity]", (0.0, None)),
        (r#"[0.0, {"__float__": "Infinity"}]"#, (0.0, None)),
        ("[-Infinity, 1e300]", (0.0, None)),
        ("[0.25, 2]", (0.25, Some(2.0))),
    ] {
        let checkpoint = fixture("mamba2").configured(json!({"time_step_limit": "LIMIT"}));
        let config = checkpoint.json(CONFIG).to_string().replace("\"LIMIT\"", spelling);
        let layer = checkpoint.with_file(CONFIG, config).pack().layer("layers.0.mixer");
        let Layer::Mamba2(mixer) = layer else { panic!("{layer:?}") };
        assert_eq!((mixer.min_time_step, mixer.max_time_step), expected, "{spelling}");
    }
}
