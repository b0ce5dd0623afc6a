//! The layers that `fixtures/layers/make.py` recorded, each loaded by its tensors' own names.

use deltastep::layers::{
    Frame, GatedWeights, Gdn, GdnProjection, GdnShape, Kda, KdaProjection, KdaShape, Mlp,
    MlpProjection, MlpShape,
};
use deltastep::{DeltaShape, DeltaWeights, Dtype, Error, Format, Gating, Loader};

use crate::checkpoint::Checkpoint;
use crate::subject::Subject;

pub const INPUT_NORM_EPS: f32 = 0.05;
pub const INNER_NORM_EPS: f32 = 0.002;
pub const F32: Format = Format::Float(Dtype::F32);

pub const GDN_STEP: DeltaShape =
    DeltaShape::gdn(6, 20).with_key_heads(2).with_value_dim(16).with_norm_eps(INNER_NORM_EPS);
pub const KDA_STEP: DeltaShape = DeltaShape::kda(3, 32).with_taps(3).with_norm_eps(INNER_NORM_EPS);

macro_rules! fixture {
    ($name:literal) => {
        Checkpoint::read(include_bytes!(concat!("../../fixtures/layers/", $name, ".safetensors")))
    };
}

/// Every recorded layer.
pub fn all() -> Vec<Subject> {
    quantizable().into_iter().chain([mlp(), gelu_mlp()]).collect()
}

/// Those whose matrices all have whole groups of 32 inputs.
pub fn quantizable() -> Vec<Subject> {
    vec![gdn(), kda()]
}

const fn frame(hidden: usize) -> Frame {
    Frame::new(hidden).with_norm(INPUT_NORM_EPS).with_residual()
}

const fn qwen_frame(hidden: usize) -> Frame {
    frame(hidden).with_shifted_norm(INPUT_NORM_EPS)
}

pub fn gdn() -> Subject {
    gdn_with(GDN_STEP, |weights| weights)
}

pub fn gdn_with(step: DeltaShape, adjust: fn(DeltaWeights) -> DeltaWeights) -> Subject {
    Subject::new("gdn", fixture!("gdn"), qwen_frame(64), move |b, file, frame, [x, out]| {
        let shape = GdnShape::new(frame, step, F32)
            .with_format(GdnProjection::Qkv, file.format("in_proj_qkv.weight"))
            .with_format(GdnProjection::Z, file.format("in_proj_z.weight"))
            .with_format(GdnProjection::A, file.format("in_proj_a.weight"))
            .with_format(GdnProjection::B, file.format("in_proj_b.weight"))
            .with_format(GdnProjection::Out, file.format("out_proj.weight"));
        let gdn = Gdn::new(b, shape);
        let state = gdn.state(b);
        gdn.apply(b, state, x, out);

        let w = gdn.weights();
        Box::new(move |load, file| {
            let step = DeltaWeights::new(&file["A_log"], &file["norm.weight"])
                .with_conv_weight(&file["conv1d.weight"])
                .with_dt_bias(&file["dt_bias"]);
            load.step_weights(w.step, &adjust(step))?;
            file.load_vector(load, w.input_norm, "input_norm.weight")?;
            file.load_matrix(load, w.qkv, "in_proj_qkv.weight")?;
            file.load_matrix(load, w.z, "in_proj_z.weight")?;
            file.load_matrix(load, w.a, "in_proj_a.weight")?;
            file.load_matrix(load, w.b, "in_proj_b.weight")?;
            file.load_matrix(load, w.out, "out_proj.weight")
        })
    })
}

pub fn kda() -> Subject {
    kda_with(KDA_STEP, |shape| shape)
}

pub fn kda_with(step: DeltaShape, adjust: fn(KdaShape) -> KdaShape) -> Subject {
    Subject::new("kda", fixture!("kda"), frame(64), move |b, file, frame, [x, out]| {
        let shape = KdaShape::new(frame, step, F32)
            .with_format(KdaProjection::Q, file.format("q_proj.weight"))
            .with_format(KdaProjection::K, file.format("k_proj.weight"))
            .with_format(KdaProjection::V, file.format("v_proj.weight"))
            .with_format(KdaProjection::B, file.format("b_proj.weight"))
            .with_format(KdaProjection::Fa, file.format("forget_gate.f_a_proj.weight"))
            .with_format(KdaProjection::Fb, file.format("forget_gate.f_b_proj.weight"))
            .with_format(KdaProjection::Ga, file.format("g_a_proj.weight"))
            .with_format(KdaProjection::Gb, file.format("g_b_proj.weight"))
            .with_format(KdaProjection::Out, file.format("o_proj.weight"));
        let kda = Kda::new(b, adjust(shape));
        let state = kda.state(b);
        kda.apply(b, state, x, out);

        let w = kda.weights();
        Box::new(move |load, file| {
            let step = DeltaWeights::new(&file["forget_gate.A_log"], &file["o_norm.weight"])
                .with_conv_weight(&file["conv1d.weight"])
                .with_dt_bias(&file["forget_gate.dt_bias"]);
            let step = file.get("g_b_proj.bias").map_or(step, |bias| step.with_gate_bias(bias));
            load.step_weights(w.step, &step)?;
            file.load_vector(load, w.input_norm, "input_norm.weight")?;
            file.load_matrix(load, w.q, "q_proj.weight")?;
            file.load_matrix(load, w.k, "k_proj.weight")?;
            file.load_matrix(load, w.v, "v_proj.weight")?;
            file.load_matrix(load, w.b, "b_proj.weight")?;
            file.load_matrix(load, w.f_a, "forget_gate.f_a_proj.weight")?;
            file.load_matrix(load, w.f_b, "forget_gate.f_b_proj.weight")?;
            file.load_matrix(load, w.g_a, "g_a_proj.weight")?;
            file.load_matrix(load, w.g_b, "g_b_proj.weight")?;
            file.load_matrix(load, w.out, "o_proj.weight")
        })
    })
}

pub fn mlp() -> Subject {
    mlp_with(|shape| shape)
}

pub fn mlp_with(adjust: fn(MlpShape) -> MlpShape) -> Subject {
    any_mlp("mlp", fixture!("mlp"), 32, adjust)
}

fn gelu_mlp() -> Subject {
    any_mlp("gelu_mlp", fixture!("gelu_mlp"), 11, |shape| shape.with_gating(Gating::GELU))
}

fn any_mlp(
    name: &'static str,
    file: Checkpoint,
    hidden: usize,
    adjust: fn(MlpShape) -> MlpShape,
) -> Subject {
    Subject::new(name, file, qwen_frame(hidden), move |b, file, frame, [x, out]| {
        let shape = MlpShape::new(frame, hidden + 32, F32)
            .with_format(MlpProjection::Gate, file.format("gate_proj.weight"))
            .with_format(MlpProjection::Up, file.format("up_proj.weight"))
            .with_format(MlpProjection::Down, file.format("down_proj.weight"));
        let mlp = Mlp::new(b, adjust(shape));
        mlp.apply(b, x, out);

        let w = mlp.weights();
        Box::new(move |load, file| {
            file.load_vector(load, w.input_norm, "input_norm.weight")?;
            load_gated(load, file, w.gated, "")
        })
    })
}

fn load_gated(
    load: &mut Loader,
    file: &Checkpoint,
    w: GatedWeights,
    prefix: &str,
) -> Result<(), Error> {
    let maps =
        [("gate", w.gate, w.gate_bias), ("up", w.up, w.up_bias), ("down", w.down, w.down_bias)];
    maps.into_iter().try_for_each(|(name, matrix, bias)| {
        file.load_matrix(load, matrix, &format!("{prefix}{name}_proj.weight"))?;
        file.load_vector(load, bias, &format!("{prefix}{name}_proj.bias"))
    })
}
