//! The layers that `fixtures/layers/make.py` recorded, each loaded by its tensors' own names.

use deltastep::layers::{
    Experts, ExpertsProjection, ExpertsShape, Frame, GatedWeights, Gdn, GdnProjection, GdnShape,
    Kda, KdaProjection, KdaShape, Mamba2, Mamba2Projection, Mamba2Shape, Mlp, MlpProjection,
    MlpShape,
};
use deltastep::{DeltaShape, DeltaWeights, Dtype, Error, Format, GateUp, Gating, Loader, Router};

use crate::attention;
use crate::checkpoint::Checkpoint;
use crate::subject::Subject;

pub const INPUT_NORM_EPS: f32 = 0.05;
pub const INNER_NORM_EPS: f32 = 0.002;
pub const F32: Format = Format::Float(Dtype::F32);

pub const GDN_STEP: DeltaShape =
    DeltaShape::gdn(6, 20).with_key_heads(2).with_value_dim(16).with_norm_eps(INNER_NORM_EPS);
pub const KDA_STEP: DeltaShape = DeltaShape::kda(3, 32).with_taps(3).with_norm_eps(INNER_NORM_EPS);
pub const TIME_STEP_LIMIT: (f32, f32) = (0.3, 1.5);

macro_rules! fixture {
    ($name:literal) => {
        Checkpoint::read(include_bytes!(concat!("../../fixtures/layers/", $name, ".safetensors")))
    };
}
pub(crate) use fixture;

/// Every recorded layer.
pub fn all() -> Vec<Subject> {
    let odd_sizes = [gelu_mlp(), kimi_experts(), gpt_oss_experts()];
    let odd_attention = [attention::qwen_next(), attention::llama(), attention::low_rank_latent()];
    quantizable().into_iter().chain(odd_sizes).chain(odd_attention).collect()
}

/// Those whose matrices all have whole groups of 32 inputs.
pub fn quantizable() -> Vec<Subject> {
    let mixers = [gdn(), kda(), mamba2(), attention::qwen(), attention::latent()];
    mixers.into_iter().chain([mlp(), qwen_experts(), qwen_experts_one_by_one()]).collect()
}

pub const fn frame(hidden: usize) -> Frame {
    Frame::new(hidden).with_norm(INPUT_NORM_EPS).with_residual()
}

pub const fn qwen_frame(hidden: usize) -> Frame {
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

pub fn mamba2() -> Subject {
    mamba2_with(|frame| {
        let (min, max) = TIME_STEP_LIMIT;
        Mamba2Shape::new(frame, 6, 16, 10, F32).with_biases().with_time_step_limit(min, max)
    })
}

pub fn mamba2_with(shape: fn(Frame) -> Mamba2Shape) -> Subject {
    Subject::new("mamba2", fixture!("mamba2"), frame(32), move |b, file, frame, [x, out]| {
        let shape = shape(frame)
            .with_norm_eps(INNER_NORM_EPS)
            .with_format(Mamba2Projection::In, file.format("in_proj.weight"))
            .with_format(Mamba2Projection::Out, file.format("out_proj.weight"));
        let mamba2 = Mamba2::new(b, shape);
        let state = mamba2.state(b);
        mamba2.apply(b, state, x, out);

        let w = mamba2.weights();
        Box::new(move |load, file| {
            file.load_vector(load, w.input_norm, "input_norm.weight")?;
            file.load_matrix(load, w.in_proj, "in_proj.weight")?;
            file.load_vector(load, w.in_bias, "in_proj.bias")?;
            load.taps(w.conv, &file["conv1d.weight"])?;
            file.load_vector(load, w.conv_bias, "conv1d.bias")?;
            file.load_vector(load, w.a_log, "A_log")?;
            file.load_vector(load, w.d, "D")?;
            file.load_vector(load, w.dt_bias, "dt_bias")?;
            file.load_vector(load, w.norm, "norm.weight")?;
            file.load_matrix(load, w.out_proj, "out_proj.weight")?;
            file.load_vector(load, w.out_bias, "out_proj.bias")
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

/// How a checkpoint holds the gate and up of its routed experts.
#[derive(Clone, Copy)]
enum Routed {
    /// In one stack.
    Joined(GateUp),
    /// Apart, for each of so many experts.
    OneByOne(usize),
}

pub fn qwen_experts() -> Subject {
    let routed = Routed::Joined(GateUp::Halves);
    experts("qwen_experts", fixture!("qwen_experts"), qwen_frame(64), routed, qwen_shape)
}

/// The same weights as they are published.
pub fn qwen_experts_one_by_one() -> Subject {
    let mut file = fixture!("qwen_experts");
    let joined = file.take("experts.gate_up_proj");
    for (half, name) in ["experts.gate_proj", "experts.up_proj"].into_iter().enumerate() {
        file.set(name, joined.chunks(32 * 64).skip(half).step_by(2).flatten().copied().collect());
    }
    experts("qwen_experts_one_by_one", file, qwen_frame(64), Routed::OneByOne(5), qwen_shape)
}

fn qwen_shape(frame: Frame) -> ExpertsShape {
    ExpertsShape::new(frame, 5, 2, 32, F32).with_scaled_shared_expert(96)
}

pub fn kimi_experts() -> Subject {
    let mut file = fixture!("kimi_experts");
    for map in ["gate", "up", "down"] {
        let weights = file.take(&format!("shared_experts.{map}_proj.weight"));
        file.set(&format!("shared_expert.{map}_proj.weight"), weights);
    }
    experts("kimi_experts", file, frame(28), Routed::Joined(GateUp::Halves), |frame| {
        let router = Router::sigmoid().with_groups(4, 2).with_renormalization().with_scale(2.446);
        ExpertsShape::new(frame, 12, 3, 10, F32)
            .with_router(router)
            .with_selection_bias()
            .with_shared_expert(20)
    })
}

pub fn gpt_oss_experts() -> Subject {
    let mut file = fixture!("gpt_oss_experts");
    let router = file.take("router.weight");
    file.set("gate.weight", router);
    experts("gpt_oss_experts", file, frame(24), Routed::Joined(GateUp::Interleaved), |frame| {
        ExpertsShape::new(frame, 6, 4, 14, F32)
            .with_logit_bias()
            .with_gating(Gating::silu(1.702, 1.0).with_limit(1.5))
            .with_biases()
    })
}

fn experts(
    name: &'static str,
    file: Checkpoint,
    frame: Frame,
    routed: Routed,
    shape: fn(Frame) -> ExpertsShape,
) -> Subject {
    let [gate, up] = match routed {
        Routed::Joined(_) => ["experts.gate_up_proj"; 2],
        Routed::OneByOne(_) => ["experts.gate_proj", "experts.up_proj"],
    };
    let names = [
        (ExpertsProjection::Router, "gate.weight"),
        (ExpertsProjection::Gate, gate),
        (ExpertsProjection::Up, up),
        (ExpertsProjection::Down, "experts.down_proj"),
        (ExpertsProjection::SharedGate, "shared_expert.gate_proj.weight"),
        (ExpertsProjection::SharedUp, "shared_expert.up_proj.weight"),
        (ExpertsProjection::SharedDown, "shared_expert.down_proj.weight"),
        (ExpertsProjection::SharedScale, "shared_expert_gate.weight"),
    ];
    Subject::new(name, file, frame, move |b, file, frame, [x, out]| {
        let shape = names.into_iter().fold(shape(frame), |shape, (projection, name)| {
            shape.with_format(projection, file.format(name))
        });
        let experts = Experts::new(b, shape);
        experts.apply(b, x, out);

        let w = experts.weights();
        Box::new(move |load, file| {
            file.load_vector(load, w.input_norm, "input_norm.weight")?;
            file.load_matrix(load, w.router, "gate.weight")?;
            file.load_vector(load, w.logit_bias, "router.bias")?;
            file.load_vector(load, w.selection_bias, "gate.e_score_correction_bias")?;
            file.load_matrix(load, w.shared_scale, "shared_expert_gate.weight")?;
            if let Some(shared) = w.shared {
                load_gated(load, file, shared, "shared_expert.")?;
            }
            load_routed(load, file, w.routed, routed)
        })
    })
}

fn load_routed(
    load: &mut Loader,
    file: &Checkpoint,
    w: GatedWeights,
    routed: Routed,
) -> Result<(), Error> {
    match routed {
        Routed::Joined(layout) => {
            file.load_joined(load, [w.gate, w.up], layout, "experts.gate_up_proj")?;
            file.load_matrix(load, w.down, "experts.down_proj")?;
            if let (Some(gate), Some(up)) = (w.gate_bias, w.up_bias) {
                let (width, joined) =
                    (w.gate.shape().outputs(), &file["experts.gate_up_proj_bias"]);
                load.gate_and_up([gate, up], layout, width, joined)?;
            }
            file.load_vector(load, w.down_bias, "experts.down_proj_bias")
        }
        Routed::OneByOne(experts) => {
            file.load_one_by_one(load, w.gate, experts, "experts.gate_proj")?;
            file.load_one_by_one(load, w.up, experts, "experts.up_proj")?;
            file.load_one_by_one(load, w.down, experts, "experts.down_proj")
        }
    }
}
