//! Two small images that between them have every kind of record, with its options on. The fixtures of
//! format version 1 were written from them, so they must not change: add others beside them.

use deltastep_image::layer::*;
use deltastep_image::{About, Float, Label, Layer, Layout, Name, attachment};

use crate::sketch::Sketch;

pub const VOCABULARY: u32 = 37;
pub const HIDDEN: u32 = 32;
pub const CONTEXT: u32 = 6;

pub const FRAME: Frame =
    Frame { hidden: HIDDEN, norm_eps: Some(0.01), norm_shift: true, residual: true };

pub const HEAD: Head =
    Head { vocabulary: VOCABULARY, hidden: HIDDEN, norm_eps: 0.02, norm_shift: true, tied: true };

const STEP: Step = Step {
    key_heads: 1,
    value_heads: 2,
    key_dim: 5,
    value_dim: 3,
    taps: 3,
    conv_bias: true,
    gate: Gate::Silu,
    negative_eigenvalues: true,
    out_norm_eps: 0.003,
};

/// Every layout, at least for one group.
pub fn layouts() -> Vec<Layout> {
    let floats = [Float::Bf16, Float::F16];
    let affine = |bits| Layout::Affine { bits, group: 32, float: floats[usize::from(bits % 2)] };
    let all = [4, 2, 3, 5, 6, 8].map(affine).into_iter();
    all.chain([Float::F16, Float::F32, Float::Bf16].map(Layout::Float)).collect()
}

/// A language model of these layers.
pub fn language_model(layers: &[Layer], head: Head) -> Sketch {
    let has_cache = layers.iter().any(|it| matches!(it, Layer::Attention(_) | Layer::Latent(_)));
    let about = About {
        label: Label::clipped("a sample, déjà vu"),
        family: Name::clipped("sample"),
        context: if has_cache { CONTEXT } else { 0 },
        cache: Float::F16,
    };
    let mut sketch = Sketch { about, layouts: layouts(), ..Sketch::default() };
    let embedding = Embedding { vocabulary: head.vocabulary, hidden: head.hidden };
    sketch.add("table", Layer::Embedding(embedding), &[]);
    for &layer in layers.iter().chain(&[Layer::Head(head)]) {
        sketch.then(layer);
    }
    sketch.add(attachment::STOP_TOKENS, Layer::Attachment(Attachment { bytes: 8 }), &[]);
    sketch
}

pub fn framed_layers() -> [Layer; 7] {
    let rope = Rope {
        rope_dims: 4,
        rope_theta: 3.0,
        rope_scaling: RopeScaling::Llama3,
        rope_factor: 2.0,
        rope_low_factor: 1.0,
        rope_high_factor: 4.0,
        rope_context: 16,
    };
    [
        Layer::Gdn(Gdn { frame: FRAME, step: STEP }),
        Layer::Kda(Kda {
            frame: FRAME,
            step: Step { gate: Gate::Sigmoid, ..STEP },
            rank: 4,
            lower_bound: Some(-3.0),
            gate_bias: true,
        }),
        Layer::Mamba2(Mamba2 {
            frame: FRAME,
            heads: 4,
            head_dim: 3,
            state_size: 5,
            groups: 2,
            taps: 2,
            conv_bias: true,
            biases: true,
            min_time_step: 0.5,
            max_time_step: Some(0.9),
            out_norm_eps: 0.004,
        }),
        Layer::Attention(Attention {
            frame: FRAME,
            heads: 4,
            kv_heads: 2,
            head_dim: 6,
            qk_norm_eps: Some(0.005),
            qk_norm_shift: true,
            gated: true,
            biases: true,
            rope,
        }),
        Layer::Latent(Latent {
            frame: FRAME,
            heads: 2,
            rank: 7,
            key_dim: 4,
            shared_key_dim: 3,
            value_dim: 5,
            query_rank: 6,
            inner_norm_eps: 0.006,
            biases: true,
        }),
        Layer::Mlp(Mlp { frame: FRAME, width: 18, gating: Gating::GeluTanh, biases: true }),
        Layer::Experts(Experts {
            frame: FRAME,
            experts: 6,
            routes: 2,
            width: 3,
            gating: Gating::GeluTanh,
            scores: Scores::Sigmoid,
            score_bias: true,
            groups: 3,
            kept_groups: 1,
            renormalize: true,
            scale: Some(1.5),
            shared_width: 5,
            shared_scale: true,
        }),
    ]
}

pub fn language() -> Sketch {
    language_model(&framed_layers(), HEAD)
}

/// `records.rs` works its outputs out in f64.
pub fn policy() -> Sketch {
    let about = About { family: Name::clipped("policy"), ..About::default() };
    let mut sketch =
        Sketch { about, layouts: vec![Layout::Float(Float::F32)], ..Sketch::default() };
    let norm = Norm { width: 6, eps: 0.1, weight: true, bias: true };
    let (row, port) = (|width| Row { width }, |width, dtype| Port { width, dtype });

    sketch.add("joints", Layer::Input(port(3, Float::F32)), &[]);
    let joints = sketch.then(Layer::Normalize(row(3)));
    let camera = sketch.add("camera", Layer::Input(port(5, Float::F16)), &[]);
    sketch.add("both", Layer::Join(row(8)), &[camera, joints]);
    let x = sketch.then(Layer::Linear(Linear { inputs: 8, outputs: 6, bias: true }));
    sketch.then(Layer::RmsNorm(norm));
    let elu = Activation { width: 6, function: Function::Elu, alpha: 0.7 };
    let left = sketch.then(Layer::Activation(elu));
    let right = sketch.add("right", Layer::LayerNorm(norm), &[x]);
    let product = sketch.add("product", Layer::Multiply(row(6)), &[left, right]);
    let sum = sketch.add("sum", Layer::Add(row(6)), &[x, product]);
    sketch.then(Layer::Rescale(row(6)));
    let held = sketch.then(Layer::Clamp(Clamp { width: 6, min: Some(-0.5), max: Some(0.25) }));
    sketch.add("torques", Layer::Output(port(6, Float::F32)), &[held]);
    let part = sketch.add("part", Layer::Slice(Slice { start: 3, width: 2 }), &[sum]);
    sketch.add("value", Layer::Output(port(2, Float::Bf16)), &[part]);
    sketch.add("notes", Layer::Attachment(Attachment { bytes: 70 }), &[]);
    sketch
}
