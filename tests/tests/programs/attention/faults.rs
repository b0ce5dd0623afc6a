//! Each mistake in attention is an error that names its cause.

use deltastep::Dtype::F32;
use deltastep::layers::{Frame, Gqa, GqaShape, Mla, MlaShape};
use deltastep::{
    Attention, AttentionOperands, Buffer, Builder, CacheShape, Capacity, Dtype, Error, Format,
    Linear, MatrixShape, Node, Norm, Rope,
};

const SHAPE: CacheShape = CacheShape::new(2, 4, 16, F32);
const LATENT: CacheShape = CacheShape::latent(4, 3, 16, F32);
const TWO_HEADS: Attention = Attention::new(2);

/// `build` gets an input and an output of 8.
#[track_caller]
fn assert_fault(message: &str, build: impl FnOnce(&mut Builder<'_>, Buffer, Buffer)) {
    let mut nodes = [Node::EMPTY; 64];
    let mut b = Builder::new(&mut nodes, Capacity::new(Capacity::MAX_SLOTS, 1));
    let (x, y) = (b.input("x", 8, F32), b.output("y", 8, F32));
    build(&mut b, x, y);
    match b.try_footprint() {
        Err(Error::Op { fault, .. }) => assert_eq!(fault.to_string(), message),
        other => panic!("{other:?}, and not: {message}"),
    }
}

fn attend(b: &mut Builder<'_>, attention: Attention, shape: CacheShape, x: Buffer, y: Buffer) {
    let cache = b.cache(shape);
    b.attention(attention, cache, AttentionOperands::new(x, x, x), y);
}

#[test]
fn a_cache_outside_its_limits() {
    for (shape, message) in [
        (CacheShape::new(0, 4, 16, F32), "the number of KV heads is 0, but must be from 1 to 1024"),
        (
            CacheShape::new(2, 1025, 16, F32),
            "the size of a head is 1025, but must be from 1 to 1024",
        ),
        (
            CacheShape::new(2, 4, 0, F32),
            "the cache's capacity is 0, but must be from 1 to 16777216",
        ),
        (CacheShape::new(2, 4, 16, Dtype::U32), "the cache's type must be F32, Bf16 or F16"),
        (
            CacheShape::latent(1000, 25, 16, F32),
            "the shared part's size is 25, but must be from 1 to 24",
        ),
        (CacheShape::new(1024, 1024, 1 << 24, F32), "all caches together must be at most 256 TiB"),
        (LATENT, "the cache must be of keys and values"),
    ] {
        assert_fault(message, |b, x, y| attend(b, TWO_HEADS, shape, x, y));
    }
}

#[test]
fn a_setting_that_makes_no_sense() {
    let rope = |rope| TWO_HEADS.with_rope(rope);
    let llama3 = |factor, high| rope(Rope::new(4, 1e4).with_llama3_scaling(factor, 1.0, high, 64));
    for (attention, message) in [
        (Attention::new(0), "the number of heads is 0, but must be from 1 to 1024"),
        (Attention::new(3), "the heads must be a multiple of the KV heads"),
        (Attention::new(4), "`q` has 8 elements, but needs 16"),
        (TWO_HEADS.with_scale(f32::NAN), "the scale must be finite"),
        (rope(Rope::new(6, 1e4)), "the rotated size is 6, but must be from 2 to 4"),
        (rope(Rope::new(3, 1e4)), "the rotated size must be even"),
        (rope(Rope::new(4, f32::NAN)), "theta must be finite and at least 1"),
        (llama3(0.0, 4.0), "RoPE's factor must be finite and at least 1"),
        (llama3(8.0, 1.0), "RoPE's low and high factors must be positive, finite and rising"),
    ] {
        assert_fault(message, |b, x, y| attend(b, attention, SHAPE, x, y));
    }
}

#[test]
fn an_operand_of_the_wrong_width() {
    assert_fault("`key_norm` has 8 elements, but needs 4", |b, x, y| {
        let norm = Norm::new(b.vector("weight", 8), 1e-6);
        attend(b, TWO_HEADS.with_key_norm(norm), SHAPE, x, y);
    });
    assert_fault("`q` has 8 elements, but needs 16", |b, x, y| {
        let cache = b.cache(SHAPE);
        b.attention(TWO_HEADS, cache, AttentionOperands::new(x, x, x).with_gate_in_query(), y);
    });
    for (width, message) in [
        (4, "`q_shared` has 4 elements, but needs 6"),
        (7, "`q_shared` has 7 elements, but needs 6"),
    ] {
        assert_fault(message, |b, x, y| {
            let cache = b.cache(LATENT);
            let operands =
                AttentionOperands::latent(x, x.slice(0, width), x.slice(0, 4), x.slice(0, 3));
            b.attention(TWO_HEADS, cache, operands, y);
        });
    }
    assert_fault("`x` has 8 elements, but needs 10", |b, x, y| {
        let stack = b.matrix("stack", MatrixShape::new(4, 5, Format::Float(F32)).with_experts(2));
        b.linear(Linear::new(stack).by_head(), x, y);
    });
    assert_fault("the width must be a whole number of heads", |b, x, y| {
        let positions = b.index_input("positions", 1);
        b.rope(Rope::new(2, 1e4), 3, positions, x, y);
    });
}

#[test]
fn a_cache_that_two_ops_use_or_none() {
    const MESSAGE: &str = "a state must be stepped by exactly one op";
    assert_fault(MESSAGE, |b, x, y| {
        let cache = b.cache(SHAPE);
        (0..2).for_each(|_| b.attention(TWO_HEADS, cache, AttentionOperands::new(x, x, x), y));
    });
    assert_fault(MESSAGE, |b, x, y| {
        b.cache(SHAPE);
        b.copy(x, y);
    });
}

#[test]
fn a_layer_with_the_other_kind_of_cache() {
    let (frame, format) = (Frame::new(8), Format::Float(F32));
    assert_fault("the cache must be of keys and values", |b, x, y| {
        let layer = Gqa::new(b, GqaShape::new(frame, 2, LATENT, format));
        let cache = layer.cache(b);
        layer.apply(b, cache, x, y);
    });
    assert_fault("the cache must be latent", |b, x, y| {
        let layer = Mla::new(b, MlaShape::new(frame, usize::MAX, usize::MAX, 0, SHAPE, format));
        let cache = layer.cache(b);
        layer.apply(b, cache, x, y);
    });
}
