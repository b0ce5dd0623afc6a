//! Functions of one element, or of two.

use deltastep::{Activation, Buffer, Builder, Dtype};
use deltastep_reference::rows::Activation as Exact;

use crate::{Case, DTYPES, Rows, Twin};

/// More than two passes, and no multiple of four.
const WIDTH: usize = 301;

const ACTIVATIONS: [(&str, Activation, Exact); 7] = [
    ("silu", Activation::Silu, Exact::Silu),
    ("sigmoid", Activation::Sigmoid, Exact::Sigmoid),
    ("relu", Activation::Relu, Exact::Relu),
    ("elu", Activation::Elu(0.75), Exact::Elu(0.75)),
    ("gelu", Activation::Gelu, Exact::Gelu),
    ("gelu, tanh form", Activation::GeluTanh, Exact::GeluTanh),
    ("tanh", Activation::Tanh, Exact::Tanh),
];

/// An op of two operands, and its meaning.
type Binary = (fn(&mut Builder<'_>, Buffer, Buffer, Buffer), fn(f64, f64) -> f64);

const ADD: Binary = (|builder, a, b, out| builder.add(a, b, out), |a, b| a + b);
const MULTIPLY: Binary = (|builder, a, b, out| builder.multiply(a, b, out), |a, b| a * b);

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        Case::new("clamp", |t, _, dtype| {
            let (x, y) = (t.input(WIDTH, dtype), t.output(WIDTH, dtype));
            unary(t, x, y, |b, x, y| b.clamp(-0.5, 1.25, x, y), |x| x.clamp(-0.5, 1.25));
        }),
        Case::new("copy, to each type and between slices", |t, _, dtype| {
            let x = t.input(WIDTH + 1, dtype);
            for target in DTYPES {
                let y = t.output(WIDTH, target);
                copy(t, x.slice(1, WIDTH - 130), y.slice(130, WIDTH - 130));
                copy(t, x.slice(0, 130), y.slice(0, 130));
            }
        }),
        Case::new("add, multiply and tanh in place", |t, _, dtype| {
            let (x, y) = (t.input(256, dtype), t.output(256, Dtype::F32));
            copy(t, x, y);
            binary(t, MULTIPLY, y, y, y);
            binary(t, ADD, x, y, y);
            unary(t, y, y, |b, x, y| b.activation(Activation::Tanh, x, y), f64::tanh);
        }),
        Case::new("multiply by a weight", |t, rng, dtype| {
            let (x, y) = (t.input(WIDTH, dtype), t.output(WIDTH, dtype));
            let w = t.vector(rng.uniform(WIDTH, -2.0, 2.0));
            t.op(
                move |b, h| b.multiply(h.get(x), h.get(w).as_buffer(), h.get(y)),
                move |r| r.set(y, &zipped(&r.get(x), r.weights(w), MULTIPLY.1)),
            );
        }),
    ];
    for (name, op) in [("add", ADD), ("multiply", MULTIPLY)] {
        cases.push(Case::new(format!("{name}, whole and broadcast"), move |t, _, dtype| {
            let a = t.input(WIDTH, dtype);
            for width in [WIDTH, 1] {
                let (b, y) = (t.input(width, dtype), t.output(WIDTH, dtype));
                binary(t, op, a, b, y);
            }
        }));
    }
    for (name, activation, exact) in ACTIVATIONS {
        cases.push(Case::new(format!("activation: {name}"), move |t, _, dtype| {
            // Each range has its own output, so that large values cannot hide the small ones' error.
            for (width, low, high) in [(WIDTH, -6.0, 6.0), (32, -1e-5, 1e-5), (8, -8.0, -7.0)] {
                let x = t.input_with(width, dtype, move |rng| rng.uniform(width, low, high));
                let y = t.output(width, dtype);
                unary(t, x, y, move |b, x, y| b.activation(activation, x, y), move |x| exact.at(x));
            }
        }));
    }
    cases
}

pub(super) fn copy(t: &mut Twin, x: Rows, y: Rows) {
    unary(t, x, y, |b, x, y| b.copy(x, y), |x| x);
}

fn unary(
    t: &mut Twin,
    x: Rows,
    y: Rows,
    build: impl Fn(&mut Builder<'_>, Buffer, Buffer) + 'static,
    exact: impl Fn(f64) -> f64 + 'static,
) {
    t.op(
        move |b, h| build(b, h.get(x), h.get(y)),
        move |r| r.set(y, &r.get(x).into_iter().map(&exact).collect::<Vec<_>>()),
    );
}

fn binary(t: &mut Twin, (build, exact): Binary, a: Rows, b: Rows, y: Rows) {
    t.op(
        move |builder, h| build(builder, h.get(a), h.get(b), h.get(y)),
        move |r| r.set(y, &zipped(&r.get(a), &r.get(b), exact)),
    );
}

/// A `b` of one element meets all of `a`.
fn zipped(a: &[f64], b: &[f64], exact: fn(f64, f64) -> f64) -> Vec<f64> {
    a.iter().zip(b.iter().cycle()).map(|(&a, &b)| exact(a, b)).collect()
}
