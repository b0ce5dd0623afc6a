//! The barriers and the nodes that each layer takes, as its documentation states them.

use deltastep::layers::{
    Experts, ExpertsProjection, ExpertsShape, Frame, Gdn, GdnProjection, GdnShape, Gqa, GqaShape,
    Kda, KdaProjection, KdaShape, Mamba2, Mamba2Shape, Mla, MlaShape, Mlp, MlpProjection, MlpShape,
};
use deltastep::{Buffer, Builder, CacheShape, Capacity, Device, Dtype, Format, Node, Router};

use crate::attention;
use crate::recorded::{self, F32, GDN_STEP, KDA_STEP};
use crate::subject::{NODES, Subject};

const SEVERAL: Capacity = Capacity::ONE.with_tokens(2);

fn barriers(subject: &Subject) -> [usize; 2] {
    [Capacity::ONE, SEVERAL]
        .map(|capacity| subject.with_program(&Device::cpu(), capacity, |it| it.barriers()))
}

#[test]
fn the_norm_the_residual_and_a_shared_expert_take_no_barrier() {
    for (mut subject, expected) in [
        (recorded::gdn(), [2, 2]),
        (recorded::kda(), [3, 3]),
        (recorded::mamba2(), [4, 4]),
        (attention::qwen(), [3, 4]),
        (attention::latent(), [5, 5]),
        (attention::low_rank_latent(), [6, 6]),
        (recorded::mlp(), [1, 1]),
        (recorded::qwen_experts(), [4, 5]),
        (recorded::kimi_experts(), [4, 5]),
        (recorded::gpt_oss_experts(), [4, 5]),
    ] {
        assert_eq!(barriers(&subject), expected, "{} in its frame", subject.name);
        subject.frame = Frame::new(subject.frame.hidden());
        assert_eq!(barriers(&subject), expected, "{}", subject.name);
    }
}

#[test]
fn a_gate_and_an_up_in_different_formats_take_a_barrier_more() {
    let subject =
        recorded::mlp_with(|shape| shape.with_format(MlpProjection::Up, Format::Float(Dtype::F16)));
    assert_eq!(barriers(&subject), [2, 2]);
}

/// The nodes that `layer` takes, in a frame of 32 with a norm and a residual. Some ops are there once for
/// steps of one row, and once for pieces.
fn nodes(layer: impl FnOnce(&mut Builder, Frame, Buffer, Buffer)) -> usize {
    let mut nodes = [Node::EMPTY; NODES];
    let mut b = Builder::new(&mut nodes, Capacity::ONE.with_prefill(2));
    let (x, out) = (b.input("x", 32, Dtype::F32), b.output("out", 32, Dtype::F32));
    let before = b.nodes_used();
    layer(&mut b, Frame::new(32).with_norm(1e-5).with_residual(), x, out);
    b.try_footprint().unwrap();
    b.nodes_used() - before
}

#[test]
fn a_layer_with_every_option_takes_exactly_its_nodes() {
    const F16: Format = Format::Float(Dtype::F16);
    let mlp = nodes(|b, frame, x, out| {
        let shape = MlpShape::new(frame, 8, F32).with_biases().with_format(MlpProjection::Up, F16);
        Mlp::new(b, shape).apply(b, x, out);
    });
    let experts = nodes(|b, frame, x, out| {
        let shape = ExpertsShape::new(frame, 4, 2, 8, F32)
            .with_router(Router::sigmoid())
            .with_logit_bias()
            .with_selection_bias()
            .with_biases()
            .with_scaled_shared_expert(8)
            .with_format(ExpertsProjection::Up, F16)
            .with_format(ExpertsProjection::SharedUp, F16);
        Experts::new(b, shape).apply(b, x, out);
    });
    // So wide that its norm is two ops.
    let mamba2 = nodes(|b, frame, x, out| {
        let layer = Mamba2::new(b, Mamba2Shape::new(frame, 256, 64, 8, F32).with_biases());
        let state = layer.state(b);
        layer.apply(b, state, x, out);
    });
    // Neighbours of different formats are not joined.
    let gdn = nodes(|b, frame, x, out| {
        let shape = GdnShape::new(frame, GDN_STEP, F32).with_format(GdnProjection::Z, F16);
        let layer = Gdn::new(b, shape.with_format(GdnProjection::B, F16));
        let state = layer.state(b);
        layer.apply(b, state, x, out);
    });
    let kda = nodes(|b, frame, x, out| {
        let apart = [KdaProjection::K, KdaProjection::B, KdaProjection::Ga];
        let shape = KdaShape::new(frame, KDA_STEP, F32);
        let layer = Kda::new(b, apart.into_iter().fold(shape, |it, own| it.with_format(own, F16)));
        let state = layer.state(b);
        layer.apply(b, state, x, out);
    });
    let gqa = nodes(|b, frame, x, out| {
        let shape = GqaShape::new(frame, 2, CacheShape::new(1, 8, 4, Dtype::F16), F32);
        let layer = Gqa::new(b, attention::qwen_options(shape).with_biases());
        let cache = layer.cache(b);
        layer.apply(b, cache, x, out);
    });
    let mla = nodes(|b, frame, x, out| {
        let shape = MlaShape::new(frame, 2, 3, 4, CacheShape::latent(5, 6, 7, Dtype::F16), F32);
        let layer = Mla::new(b, shape.with_query_rank(8).with_biases());
        let cache = layer.cache(b);
        layer.apply(b, cache, x, out);
    });
    assert_eq!([gqa, mla], [Gqa::NODES, Mla::NODES]);
    assert_eq!(
        [mlp, experts, mamba2, gdn, kda],
        [Mlp::NODES, Experts::NODES, Mamba2::NODES, Gdn::NODES, Kda::NODES]
    );
}
