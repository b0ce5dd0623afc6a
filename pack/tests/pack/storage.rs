//! The layouts that tensors get, and the report on them.

use std::iter::zip;
use std::num::NonZeroUsize;

use deltastep_image::{Float, Role};
use deltastep_pack::Options;
use half::f16;
use safetensors::Dtype;

use crate::checkpoint::{Checkpoint, Tensor, fixture};

fn bits(bits: u8) -> Options {
    Options::new().with_bits(bits)
}

fn converted(convert: impl Fn(&Tensor) -> Tensor) -> Checkpoint {
    let mut llama = fixture("llama");
    llama.tensors.values_mut().for_each(|tensor| *tensor = convert(tensor));
    llama
}

#[test]
fn floats_stay_as_stored_unless_other_bits_are_asked_for() {
    let half = converted(|tensor| Tensor {
        dtype: Dtype::F16,
        bytes: tensor.values().into_iter().flat_map(|x| f16::from_f32(x).to_le_bytes()).collect(),
        ..tensor.clone()
    });
    let wide = converted(Tensor::widened);
    for (source, options, layout, cache) in [
        (&fixture("llama"), Options::new(), "bf16", Float::F16),
        (&half, Options::new(), "f16", Float::F16),
        (&wide, Options::new(), "f32", Float::F32),
        (&half, bits(16), "f16", Float::F16),
        (&wide, bits(16), "bf16", Float::F16),
        (&half, bits(32), "f32", Float::F32),
    ] {
        let packed = source.pack_with(&options);
        assert_eq!(packed.layout("lm_head", Role::Weight), layout, "{options:?}");
        assert_eq!(
            (packed.image().about().cache, packed.report.error),
            (cache, 0.0),
            "{options:?}"
        );
    }
    let stored = &half.tensors["lm_head.weight"].bytes;
    assert!(half.pack().tensor("lm_head", Role::Weight).1 == stored);
}

#[test]
fn mlx_keeps_its_codes_and_each_tensor_its_own_format() {
    let mlx = fixture("mlx");
    let packed = mlx.pack();
    assert_eq!(packed.layout("layers.0.mlp", Role::Up), "affine-4-32-bf16");
    assert_eq!(packed.layout("layers.0.mlp", Role::Router), "affine-8-64-bf16");
    assert_eq!(packed.layout("layers.0.mlp", Role::SharedDown), "bf16");

    let rows = ["weight", "scales", "biases"].map(|array| {
        let bytes = &mlx.tensors[&format!("language_model.lm_head.{array}")].bytes;
        bytes.chunks(bytes.len() / 259).collect::<Vec<_>>()
    });
    let expected: Vec<_> =
        (0..259).flat_map(|row| rows.iter().map(move |rows| rows[row])).collect();
    assert!(packed.tensor("lm_head", Role::Weight).1 == expected.concat());
    assert_eq!((packed.report.error, &packed.report.worst), (0.0, &None));

    for asked in [2, 8, 16] {
        let again = mlx.pack_with(&bits(asked));
        assert!(again.tensor("lm_head", Role::Weight) == packed.tensor("lm_head", Role::Weight));
        again.notes("kept at 4 bits in groups of 32");
    }
}

#[test]
fn a_gate_of_one_row_in_bf16_stands_beside_quantised_matrices() {
    let gate = "language_model.model.layers.0.mlp.shared_expert_gate";
    let floats =
        fixture("qwen3_5_moe").take("model.language_model.layers.0.mlp.shared_expert_gate.weight");
    let mixed = fixture("mlx")
        .without_tensor(&format!("{gate}.scales"))
        .without_tensor(&format!("{gate}.biases"))
        .with_tensor(&format!("{gate}.weight"), floats)
        .pack();
    assert_eq!(mixed.layout("layers.0.mlp", Role::SharedScale), "bf16");
    assert_eq!(mixed.layout("layers.0.mlp", Role::SharedGate), "affine-4-32-bf16");
}

#[test]
fn f32_scales_are_not_narrowed() {
    let mut mlx = fixture("mlx");
    for name in ["language_model.lm_head.scales", "language_model.lm_head.biases"] {
        let wide = mlx.take(name).widened();
        mlx = mlx.with_tensor(name, wide);
    }
    let (packed, exact) = (mlx.pack_with(&bits(4)), fixture("mlx").pack_with(&bits(32)));
    assert_eq!(packed.floats("lm_head", Role::Weight), exact.floats("lm_head", Role::Weight));
    packed.notes("stored as f32");
}

#[test]
fn a_quantised_matrix_that_must_be_transposed_is_not_rounded_again() {
    let (name, rows) = ("model.layers.1.self_attn.kv_b_proj", 176);
    let codes = Tensor {
        dtype: Dtype::U32,
        shape: vec![rows, 8],
        bytes: (0..32).cycle().take(rows * 32).collect(),
    };
    let bf16 = |bits: u16| Tensor {
        dtype: Dtype::BF16,
        shape: vec![rows, 1],
        bytes: bits.to_le_bytes().repeat(rows),
    };
    let packed = fixture("kimi_linear")
        .with_tensor(&format!("{name}.weight"), codes)
        .with_tensor(&format!("{name}.scales"), bf16(0xbf00)) // -0.5
        .with_tensor(&format!("{name}.biases"), bf16(0x3f80)) // 1
        .pack_with(&bits(16));
    let expected: Vec<_> = (0..4 * 32 * 20).map(|i| 1.0 - 0.5 * (i / 20 % 32) as f32).collect();
    assert_eq!(packed.floats("layers.1.self_attn", Role::KeyUp), expected);
    assert_eq!(packed.layout("layers.1.self_attn", Role::ValueUp), "affine-8-32-bf16");
}

#[test]
fn a_matrix_takes_the_largest_group_that_fits_or_stays_unquantised() {
    let packed = fixture("qwen3_next").pack_with(&bits(4));
    let layout = |role| packed.layout("layers.0.mlp", role);
    assert!(layout(Role::Up).starts_with("affine-4-64"));
    assert!(layout(Role::SharedDown).starts_with("affine-4-32"));
    assert_eq!([Role::Down, Role::Router].map(layout), ["bf16", "bf16"]);
    packed.notes("groups of 32, to fit a width of 32");
    packed
        .notes("unquantised, since a width of 20 fits no group: model.layers.0.mlp.experts.0.down");
}

#[test]
fn the_reported_error_is_that_of_the_stored_weights() {
    let name = "model.layers.1.mlp.up_proj.weight";
    let values: Vec<_> =
        fixture("llama").tensors[name].values().iter().map(|x| x * 1.001).collect();
    let packed =
        fixture("llama").with_tensor(name, Tensor::f32(&[160, 64], &values)).pack_with(&bits(16));
    let bytes = packed.tensor("layers.1.mlp", Role::Up).1.to_vec();
    let rounded = Tensor { dtype: Dtype::BF16, shape: Vec::new(), bytes }.values();
    let norm = |values: &mut dyn Iterator<Item = f32>| {
        values.map(|x| f64::from(x).powi(2)).sum::<f64>().sqrt()
    };
    let error =
        norm(&mut zip(&values, rounded).map(|(a, b)| a - b)) / norm(&mut values.iter().copied());
    assert!(
        error > 1e-4 && (packed.report.error / error - 1.0).abs() < 1e-6,
        "{:?}",
        packed.report
    );
    assert_eq!(packed.report.worst.unwrap().0, name);
}

#[test]
fn the_image_and_the_report_do_not_depend_on_the_threads() {
    let report = |threads| {
        let options = bits(3).with_threads(NonZeroUsize::new(threads).unwrap());
        fixture("kimi_linear").pack_with(&options).report
    };
    assert_eq!(report(1), report(5));
}

#[test]
fn the_context_is_the_users_or_else_at_most_the_models() {
    let context = |name, options| fixture(name).pack_with(&options).image().about().context;
    assert_eq!(context("llama", Options::new()), 512);
    assert_eq!(context("llama", Options::new().with_context(7)), 7);
    assert_eq!(context("mamba2", Options::new().with_context(7)), 0);
    fixture("llama").pack_with(&Options::new().with_context(513)).notes("made for 512 tokens");
    let long = fixture("llama").configured(serde_json::json!({"max_position_embeddings": 1 << 20}));
    assert_eq!(long.pack().report.context, Some(2048));
}
