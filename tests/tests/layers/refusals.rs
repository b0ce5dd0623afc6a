//! Shapes, states and buffers that a layer refuses.

use deltastep::layers::{
    Experts, ExpertsShape, Frame, Gdn, GdnShape, Kda, KdaShape, Mamba2, Mamba2Shape, Mlp, MlpShape,
};
use deltastep::{Buffer, Builder, Capacity, DeltaShape, Dtype, Error, Format, Node};

use crate::recorded::F32;
use crate::subject::NODES;

const FRAME: Frame = Frame::new(32);
const OTHER_STATE: &str = "the state was made for another shape";

/// Builds a program from an input of 32 to an output of 32.
fn build(layer: impl FnOnce(&mut Builder, Buffer, Buffer)) -> Result<(), Error> {
    let mut nodes = [Node::EMPTY; NODES];
    let mut b = Builder::new(&mut nodes, Capacity::ONE.with_tokens(2));
    let (x, out) = (b.input("x", 32, Dtype::F32), b.output("out", 32, Dtype::F32));
    layer(&mut b, x, out);
    b.try_footprint().map(drop)
}

/// Applies a recurrent layer of one shape to the state of a layer of another, or of its own.
macro_rules! recurrent {
    ($layer:ident, $shape:expr) => {
        recurrent!($layer, $shape, $shape)
    };
    ($layer:ident, $shape:expr, $shape_of_state:expr) => {
        build(|b, x, out| {
            let layer = $layer::new(b, $shape);
            let state = $layer::new(b, $shape_of_state).state(b);
            layer.apply(b, state, x, out);
        })
    };
}

fn gdn(step: DeltaShape) -> GdnShape {
    GdnShape::new(FRAME, step, F32)
}

fn kda(step: DeltaShape) -> KdaShape {
    KdaShape::new(FRAME, step, F32)
}

fn mamba2(heads: usize, head_dim: usize, state_size: usize) -> Mamba2Shape {
    Mamba2Shape::new(FRAME, heads, head_dim, state_size, F32)
}

fn mlp(shape: MlpShape) -> Result<(), Error> {
    build(|b, x, out| Mlp::new(b, shape).apply(b, x, out))
}

fn experts(shape: ExpertsShape) -> Result<(), Error> {
    build(|b, x, out| Experts::new(b, shape).apply(b, x, out))
}

#[track_caller]
fn assert_refused(result: Result<(), Error>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn a_delta_layer_refuses_a_state_of_another_shape() {
    let step = DeltaShape::gdn(4, 8);
    recurrent!(Gdn, gdn(step)).unwrap();
    // The first has as many elements.
    for other in
        [DeltaShape::gdn(4, 4).with_value_dim(16), step.with_taps(3), step.with_key_heads(2)]
    {
        assert_refused(recurrent!(Gdn, gdn(step), gdn(other)), &[OTHER_STATE]);
    }
    let (step, other) = (DeltaShape::kda(4, 8), DeltaShape::kda(2, 16));
    assert_refused(recurrent!(Kda, kda(step), kda(other)), &[OTHER_STATE]);
}

#[test]
fn mamba2_refuses_a_state_of_another_shape() {
    let shape = mamba2(4, 8, 6).with_groups(2);
    recurrent!(Mamba2, shape).unwrap();
    // Each has as many channels.
    for other in [mamba2(4, 8, 12), mamba2(8, 4, 6).with_groups(2), shape.with_taps(3)] {
        assert_refused(recurrent!(Mamba2, shape, other), &[OTHER_STATE]);
    }
}

#[test]
fn a_layer_applied_twice_needs_two_states() {
    let twice = |shares_state| {
        build(|b, x, out| {
            let layer = Gdn::new(b, gdn(DeltaShape::gdn(4, 8)));
            let first = layer.state(b);
            let second = if shares_state { first } else { layer.state(b) };
            layer.apply(b, first, x, out);
            layer.apply(b, second, out, out);
        })
    };
    twice(false).unwrap();
    assert_refused(twice(true), &["exactly one op"]);
}

#[test]
fn a_buffer_of_another_width_is_refused() {
    assert_refused(mlp(MlpShape::new(Frame::new(16), 8, F32)), &["`x` has 32", "needs 16"]);
    let narrow_output = build(|b, x, out| {
        Experts::new(b, ExpertsShape::new(FRAME, 4, 2, 8, F32)).apply(b, x, out.slice(0, 16));
    });
    assert_refused(narrow_output, &["`out` has 16", "needs 32"]);
}

#[test]
fn a_bad_shape_is_refused_with_its_cause() {
    let step = DeltaShape::gdn(4, 8).with_key_heads(3);
    assert_refused(recurrent!(Gdn, gdn(step)), &["gdn.step", "multiple of the key heads"]);
    let step = DeltaShape::kda(4, 8);
    assert_refused(recurrent!(Kda, kda(step.with_lower_bound(1.0))), &["kda.step", "lower bound"]);
    assert_refused(recurrent!(Kda, kda(step).with_rank(0)), &["kda.f_a", "is 0"]);
    let quantized = KdaShape::new(FRAME, step, Format::affine(4, 32, Dtype::Bf16));
    assert_refused(recurrent!(Kda, quantized), &["kda.f_b", "group"]);

    assert_refused(recurrent!(Mamba2, mamba2(4, 8, 6).with_groups(3)), &["groups"]);
    assert_refused(recurrent!(Mamba2, mamba2(4, 8, 6).with_groups(0)), &["groups"]);
    let backwards = mamba2(4, 8, 6).with_time_step_limit(2.0, 1.0);
    assert_refused(recurrent!(Mamba2, backwards), &["time"]);

    assert_refused(mlp(MlpShape::new(FRAME.with_norm(0.0), 8, F32)), &["epsilon"]);
    assert_refused(experts(ExpertsShape::new(FRAME, 4, 0, 8, F32)), &["routes is 0"]);
    assert_refused(experts(ExpertsShape::new(FRAME, 4, 5, 8, F32)), &["routes is 5"]);
    let softmax = ExpertsShape::new(FRAME, 4, 2, 8, F32);
    assert_refused(experts(softmax.with_selection_bias()), &["router", "sigmoid"]);
}

#[test]
fn any_size_that_is_zero_or_huge_is_an_error_and_no_panic() {
    type Layer = fn([usize; 6]) -> Result<(), Error>;
    let layers: [(usize, Layer); 5] = [
        (2, |[hidden, width, ..]| mlp(MlpShape::new(Frame::new(hidden), width, F32))),
        (3, |[hidden, heads, head_dim, ..]| {
            let step = DeltaShape::gdn(heads, head_dim);
            recurrent!(Gdn, GdnShape::new(Frame::new(hidden), step, F32))
        }),
        (4, |[hidden, heads, head_dim, rank, ..]| {
            let step = DeltaShape::kda(heads, head_dim);
            recurrent!(Kda, KdaShape::new(Frame::new(hidden), step, F32).with_rank(rank))
        }),
        (5, |[hidden, count, routes, width, shared, _]| {
            let shape = ExpertsShape::new(Frame::new(hidden), count, routes, width, F32);
            experts(shape.with_biases().with_scaled_shared_expert(shared))
        }),
        (6, |[hidden, heads, head_dim, state_size, groups, taps]| {
            let shape = Mamba2Shape::new(Frame::new(hidden), heads, head_dim, state_size, F32);
            recurrent!(Mamba2, shape.with_groups(groups).with_taps(taps))
        }),
    ];
    let good = [32, 4, 4, 4, 4, 4];
    for (number, (size_count, layer)) in layers.into_iter().enumerate() {
        layer(good).unwrap();
        for which in 0..size_count {
            for bad in [0, 1 << 31, usize::MAX] {
                let mut sizes = good;
                sizes[which] = bad;
                assert!(layer(sizes).is_err(), "layer {number} takes {sizes:?}");
            }
        }
    }
}
