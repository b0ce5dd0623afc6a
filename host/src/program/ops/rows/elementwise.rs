//! Functions of one element, or of two.

use deltastep_gpu::ops::Settings;
use deltastep_gpu::ops::rows::{Elementwise, Function};

use crate::{Buffer, Builder};

/// The function of [`Builder::activation`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// x·σ(x).
    Silu,
    /// σ(x) = 1/(1 + e⁻ˣ).
    Sigmoid,
    /// max(x, 0).
    Relu,
    /// x above zero, and alpha·(eˣ − 1) below, with this alpha.
    Elu(f32),
    /// ½·x·(1 + erf(x/√2)), which is PyTorch's default.
    Gelu,
    /// ½·x·(1 + tanh(√(2/π)·(x + 0.044715·x³))).
    GeluTanh,
    /// tanh x.
    Tanh,
}

impl Builder<'_> {
    /// a + b. If `b` is 1 wide, it is added to the whole row. The output may be either input.
    pub const fn add(&mut self, a: Buffer, b: Buffer, output: Buffer) {
        self.elementwise("add", Function::Add, a, Some(b), output);
    }

    /// a·b. If `b` is 1 wide, it scales the whole row. The output may be either input.
    pub const fn multiply(&mut self, a: Buffer, b: Buffer, output: Buffer) {
        self.elementwise("multiply", Function::Multiply, a, Some(b), output);
    }

    /// A function of each element. The output may be `x`.
    pub const fn activation(&mut self, activation: Activation, x: Buffer, output: Buffer) {
        let function = match activation {
            Activation::Silu => Function::Silu,
            Activation::Sigmoid => Function::Sigmoid,
            Activation::Relu => Function::Clamp(0.0, f32::INFINITY),
            Activation::Elu(alpha) => {
                self.begin("activation").require(alpha.is_finite(), "alpha", "finite");
                Function::Elu(alpha)
            }
            Activation::Gelu => Function::Gelu,
            Activation::GeluTanh => Function::GeluTanh,
            Activation::Tanh => Function::Tanh,
        };
        self.elementwise("activation", function, x, None, output);
    }

    /// Holds each element between `min` and `max`, of which an infinite one leaves its side open. The
    /// output may be `x`.
    pub const fn clamp(&mut self, min: f32, max: f32, x: Buffer, output: Buffer) {
        let is_range = min <= max && min < f32::INFINITY && max > f32::NEG_INFINITY;
        self.begin("clamp").require(
            is_range,
            "`min` to `max`",
            "a range with a finite number in it",
        );
        self.elementwise("clamp", Function::Clamp(min, max), x, None, output);
    }

    /// Copies `x`, rounded to nearest even if the output's type is narrower. As in the other
    /// elementwise ops, a value that is not finite before or after fails the step.
    pub const fn copy(&mut self, x: Buffer, output: Buffer) {
        let unbounded = Function::Clamp(f32::NEG_INFINITY, f32::INFINITY);
        self.elementwise("copy", unbounded, x, None, output);
    }

    const fn elementwise(
        &mut self,
        name: &'static str,
        function: Function,
        a: Buffer,
        b: Option<Buffer>,
        output: Buffer,
    ) {
        let (mut op, width) = (self.begin(name), a.width());
        let is_broadcast = matches!(b, Some(b) if b.width() == 1);
        op.reads(if b.is_some() { "a" } else { "x" }, a, width);
        op.in_place();
        op.may_read("b", b, if is_broadcast { 1 } else { width });
        op.in_place();
        op.writes("output", output, width);
        if !op.has_failed() {
            op.end(Settings::Elementwise(Elementwise::new(function, width as u32, is_broadcast)));
        }
    }
}
