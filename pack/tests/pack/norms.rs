//! Norm weights that MLX has already added 1 to, and sizes beyond the library, through a `Model`.

use deltastep::{Capacity, Device, Feed, Image, Model, ModelOptions, Results};
use serde_json::json;

use crate::checkpoint::{CONFIG, Checkpoint, Tensor};

/// A Qwen3.5 whose one layer adds nothing, so that token 0 gives the norm of [3, 4] as its logits.
fn tiny_qwen(norm_weight: f32, conv_shape: [usize; 3]) -> Checkpoint {
    let key_dim = (conv_shape[0] - 2) / 2;
    let config = json!({
        "model_type": "qwen3_5_text", "vocab_size": 2, "hidden_size": 2, "num_hidden_layers": 1,
        "intermediate_size": 2, "linear_num_key_heads": 1, "linear_num_value_heads": 1,
        "linear_key_head_dim": key_dim, "linear_value_head_dim": 2,
    });
    let mut qwen = Checkpoint::default()
        .with_file(CONFIG, config.to_string())
        .with_tensor("model.embed_tokens.weight", Tensor::f32(&[2, 2], &[3.0, 4.0, 0.0, 0.0]))
        .with_tensor("model.norm.weight", Tensor::f32(&[2], &[norm_weight; 2]))
        .with_tensor("lm_head.weight", Tensor::f32(&[2, 2], &[1.0, 0.0, 0.0, 1.0]));
    let zeros: [(&str, &[usize]); 14] = [
        ("input_layernorm.weight", &[2]),
        ("post_attention_layernorm.weight", &[2]),
        ("linear_attn.in_proj_qkv.weight", &[conv_shape[0], 2]),
        ("linear_attn.in_proj_z.weight", &[2, 2]),
        ("linear_attn.in_proj_a.weight", &[1, 2]),
        ("linear_attn.in_proj_b.weight", &[1, 2]),
        ("linear_attn.conv1d.weight", &conv_shape),
        ("linear_attn.A_log", &[1]),
        ("linear_attn.dt_bias", &[1]),
        ("linear_attn.norm.weight", &[2]),
        ("linear_attn.out_proj.weight", &[2, 2]),
        ("mlp.gate_proj.weight", &[2, 2]),
        ("mlp.up_proj.weight", &[2, 2]),
        ("mlp.down_proj.weight", &[2, 2]),
    ];
    for (name, shape) in zeros {
        let tensor = Tensor::f32(shape, &vec![0.0; shape.iter().product()]);
        qwen = qwen.with_tensor(&format!("model.layers.0.{name}"), tensor);
    }
    qwen
}

#[test]
fn a_converted_norm_does_not_get_its_one_twice() {
    for checkpoint in [tiny_qwen(0.25, [6, 1, 4]), tiny_qwen(1.25, [6, 4, 1])] {
        let bytes = checkpoint.pack().bytes;
        let (image, options) = (Image::open(&bytes[..]).unwrap(), ModelOptions::new(Capacity::ONE));
        let footprint = image.footprint(options, &mut vec![0; image.planning_bytes()]).unwrap();
        let (device, mut arena) = (Device::cpu(), vec![0; footprint.host_bytes]);
        let mut model = Model::new(&device, &mut arena[..], &image, options).unwrap();
        let mut logits = [f32::NAN; 2];
        model.decode(0, Feed::tokens(&[0]), Results::new().with_logits(&mut logits)).unwrap();
        let is_near = |logit: f32, expected: f32| (logit - expected).abs() < 1e-6;
        assert!(is_near(logits[0], 1.060_66) && is_near(logits[1], 2f32.sqrt()), "{logits:?}");
    }
}

#[test]
fn a_model_beyond_the_limits_of_the_library_leaves_no_image() {
    tiny_qwen(0.25, [2 * 512 + 2, 1, 4]).is_refused(&["cannot be run", "256"]);
}
