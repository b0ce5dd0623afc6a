//! Shorthand for linear maps whose parts are optional.

use crate::{Buffer, Builder, Dtype, Format, Linear, Matrix, MatrixShape, Vector};

/// Declares a matrix from `inputs` to `outputs`.
pub(super) const fn matrix(
    b: &mut Builder,
    name: &'static str,
    outputs: usize,
    inputs: usize,
    format: Format,
) -> Matrix {
    b.matrix(name, MatrixShape::new(outputs, inputs, format))
}

/// Declares a vector if it is `wanted`.
pub(super) const fn vector_if(
    b: &mut Builder,
    wanted: bool,
    name: &'static str,
    len: usize,
) -> Option<Vector> {
    if wanted { Some(b.vector(name, len)) } else { None }
}

pub(super) const fn biased(linear: Linear, bias: Option<Vector>) -> Linear {
    if let Some(bias) = bias { linear.with_bias(bias) } else { linear }
}

pub(super) const fn added_to(linear: Linear, residual: Option<Buffer>) -> Linear {
    if let Some(residual) = residual { linear.with_residual(residual) } else { linear }
}

/// Maps `x` into new scratch of `width`.
pub(super) const fn project(b: &mut Builder, linear: Linear, x: Buffer, width: usize) -> Buffer {
    let out = b.scratch(width, Dtype::F32);
    b.linear(linear, x, out);
    out
}

/// Cuts the rows of a projection into three neighbouring parts.
pub(super) const fn split(rows: Buffer, [first, second, third]: [usize; 3]) -> [Buffer; 3] {
    let last_start = first.saturating_add(second);
    [rows.slice(0, first), rows.slice(first, second), rows.slice(last_start, third)]
}
