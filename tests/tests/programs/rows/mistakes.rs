//! A mistake in a row op is an error that names the op and the cause.

use deltastep::Dtype::F32;
use deltastep::{
    Activation, Buffer, Builder, Capacity, Error, Gate, L2Norm, LayerNorm, Node, RmsNorm, Vector,
};

pub const NORM: RmsNorm = RmsNorm::new(1e-6);

/// An input, an output that is already written, and weights. All are 8 wide.
#[derive(Clone, Copy)]
pub struct Parts {
    pub x: Buffer,
    pub y: Buffer,
    pub w: Vector,
}

/// Adds a wrong op.
pub type Mistake = fn(&mut Builder<'_>, Parts);

/// Asserts that each mistake is blamed on `op`, for the cause that stands beside it.
#[track_caller]
pub fn assert_refused(op: &str, mistakes: &[(Mistake, &str)]) {
    for (mistake, cause) in mistakes {
        let mut nodes = [Node::EMPTY; 16];
        let mut b = Builder::new(&mut nodes, Capacity::ONE);
        let parts =
            Parts { x: b.input("x", 8, F32), y: b.output("y", 8, F32), w: b.vector("w", 8) };
        b.copy(parts.x, parts.y);
        mistake(&mut b, parts);
        match b.try_footprint() {
            Err(Error::Op { op: blamed, fault, .. }) => {
                assert_eq!((blamed, fault.to_string().as_str()), (op, *cause));
            }
            other => panic!("{other:?}, where {cause}"),
        }
    }
}

#[test]
fn of_elementwise_ops() {
    const NO_RANGE: &str = "`min` to `max` must be a range with a finite number in it";
    assert_refused(
        "add",
        &[
            (|b, p| b.add(p.x, p.x.slice(0, 2), p.y), "`b` has 2 elements, but needs 8"),
            (|b, p| b.add(p.x.slice(0, 1), p.x, p.y), "`b` has 8 elements, but needs 1"),
            (|b, p| b.add(p.y, p.y, p.x), "`output` can only be read"),
        ],
    );
    assert_refused(
        "multiply",
        &[(|b, p| b.multiply(p.y, p.y.slice(0, 1), p.y), "`output` overlaps `b`")],
    );
    assert_refused(
        "activation",
        &[(|b, p| b.activation(Activation::Elu(f32::NAN), p.x, p.y), "alpha must be finite")],
    );
    assert_refused(
        "clamp",
        &[
            (|b, p| b.clamp(1.0, 0.0, p.x, p.y), NO_RANGE),
            (|b, p| b.clamp(0.0, f32::NAN, p.x, p.y), NO_RANGE),
            (|b, p| b.clamp(f32::INFINITY, f32::INFINITY, p.x, p.y), NO_RANGE),
        ],
    );
    assert_refused(
        "copy",
        &[
            (|b, p| b.copy(p.y.slice(0, 4), p.y.slice(1, 4)), "`output` overlaps `x`"),
            (|b, p| b.copy(p.x.slice(1, 8), p.y), "`x` reaches past the end of its buffer"),
        ],
    );
}

#[test]
fn of_rms_norm() {
    assert_refused(
        "rms_norm",
        &[
            (
                |b, p| b.rms_norm(RmsNorm::new(0.0), p.x, p.y),
                "the norm's epsilon must be positive and finite",
            ),
            (
                |b, p| b.rms_norm(NORM.with_group(0), p.x, p.y),
                "the group's width is 0, but must be from 1 to 1048576",
            ),
            (
                |b, p| b.rms_norm(NORM.with_group(3), p.x, p.y),
                "the row's width must be a whole number of groups",
            ),
            (
                |b, p| b.rms_norm(NORM.with_weight(p.w), p.x.slice(0, 4), p.y.slice(0, 4)),
                "`weight` has 8 elements, but needs 4",
            ),
            (|b, p| b.rms_norm(NORM.with_shift(), p.x, p.y), "a shift must be given with a weight"),
            (
                |b, p| b.rms_norm(NORM.with_gate(Gate::None, p.x), p.x, p.y),
                "the gate must be Sigmoid or Silu",
            ),
            (
                |b, p| b.rms_norm(NORM.with_gate_before(p.x.slice(0, 4)), p.x, p.y),
                "`z` has 4 elements, but needs 8",
            ),
            (
                |b, p| b.rms_norm(NORM.with_group(4).with_inverse_rms(p.y), p.x, p.y),
                "`inverse_rms` has 8 elements, but needs 2",
            ),
            (
                |b, p| b.rms_norm(NORM.with_inverse_rms(p.y.slice(7, 1)), p.x, p.y),
                "`inverse_rms` overlaps `output`",
            ),
        ],
    );
}

#[test]
fn of_the_other_norms() {
    assert_refused(
        "l2_norm",
        &[
            (
                |b, p| b.l2_norm(L2Norm::new(0), p.x, p.y),
                "`head_dim` is 0, but must be from 1 to 1048576",
            ),
            (
                |b, p| b.l2_norm(L2Norm::new(4).with_scale(f32::INFINITY), p.x, p.y),
                "the scale must be finite",
            ),
        ],
    );
    assert_refused(
        "layer_norm",
        &[(
            |b, p| {
                b.layer_norm(LayerNorm::new(1.0).with_bias(p.w), p.x.slice(0, 4), p.y.slice(0, 4))
            },
            "`bias` has 8 elements, but needs 4",
        )],
    );
}

#[test]
fn of_softmax_and_top_k() {
    fn top(b: &mut Builder<'_>, k: usize, x: Buffer, values: Buffer) {
        let ids = b.indices(k);
        b.top_k(x, values, ids);
    }
    fn too_wide(b: &mut Builder<'_>) -> Buffer {
        b.input("wide", (1 << 20) + 1, F32)
    }
    assert_refused(
        "softmax",
        &[(
            |b, p| {
                let x = too_wide(b);
                b.softmax(x, p.y);
            },
            "the row's width is 1048577, but must be from 1 to 1048576",
        )],
    );
    assert_refused(
        "top_k",
        &[
            (|b, p| top(b, 9, p.x, p.y), "k is 9, but must be from 1 to 8"),
            (|b, p| top(b, 2, p.x, p.y), "`values` has 8 elements, but needs 2"),
            (|b, p| top(b, 8, p.y, p.y), "`values` overlaps `x`"),
            (
                |b, p| {
                    let x = too_wide(b);
                    top(b, 1025, x, p.y);
                },
                "k is 1025, but must be from 1 to 1024",
            ),
        ],
    );
}
